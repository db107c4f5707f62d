"""TensorFlow Datasets, read without TensorFlow: `tfds:NAME[/CONFIG][:VERSION][:SPLIT]`."""

import contextlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfx_jax.config import suggest
from tfx_jax.console import say
from tfx_jax.data import files, objects
from tfx_jax.data.columns import Layout
from tfx_jax.data.files import Record
from tfx_jax.errors import UserError, first_line, require

_SPEC = re.compile(r"tfds:([^:]*(?::[\d*][\d.*]*)?)(?::(.+))?")
_HASHED_BYTES = 2**32  # A larger set is known by its name, version and shard sizes alone.


def with_split(spec: str, split: str) -> str:
    """The spec, with `split` if it is TFDS's and names none."""
    return f"{spec}:{split}" if (match := _SPEC.fullmatch(spec)) and not match[2] else spec


def read(spec: str, asked: tuple[str, ...], layout: Layout) -> Iterator[Record]:
    builder, split = _prepared(spec)
    require(  # An old TFDS recorded no format.
        {form.value for form in builder.info.available_file_formats()} & {"array_record", "parquet"},
        f"{spec}: {builder.data_dir} is in a format that only TensorFlow reads. Move it away and repeat this "
        f"command, or prepare it anew with: {_build_command(builder)}",
    )
    try:
        source = builder.as_data_source(split=split)
    except (ValueError, KeyError, AssertionError):
        splits = ", ".join(map(str, builder.info.splits))
        raise UserError(f"{spec}: has no split {split!r}. It has: {splits}. A slice reads train[:10%].") from None
    features = builder.info.features
    examples = ((f"{spec} (example {n})", _plain(example, features, spec)) for n, example in enumerate(source, 1))
    return objects.records(examples, asked or default_columns(builder.info, layout), layout)


def default_columns(info: Any, layout: Layout) -> tuple[str, ...]:
    """A pair, such as two languages, goes in the order of the builder's supervised keys."""
    keys = info.supervised_keys
    two_names = keys and all(isinstance(key, str) for key in keys) and len(set(keys)) == 2
    return keys if layout == "pair" and two_names else ()


def content_of(spec: str) -> list[Any]:
    builder, split = _prepared(spec)
    paths = sorted(Path(builder.data_dir).glob("*.array_record*"))
    digests = [files.digest(path) for path in paths] if builder.info.dataset_size < _HASHED_BYTES else []
    return [builder.info.full_name, split, digests, [list(s.shard_lengths) for s in builder.info.splits.values()]]


def find_builder(name: str) -> Any:
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # If TensorFlow does load, the GPU's memory stays ours.
    import tensorflow_datasets as tfds

    for group in ("text", "translate", "summarization"):  # Their builders register on import.
        importlib.import_module(f"tensorflow_datasets.{group}")
    try:
        return tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"))  # TFDS reads it only on import.
    except tfds.core.registered.DatasetNotFoundError:
        known = tfds.list_builders(with_community_datasets=False)
        raise UserError(f"tfds:{name}: there is no such data set. {suggest(name, known)}") from None
    except (ValueError, AssertionError) as error:
        raise UserError(f"tfds:{name}: {first_line(error)}") from None


def _prepared(spec: str) -> tuple[Any, str]:
    match = _SPEC.fullmatch(spec)
    require(match, f"{spec}: write tfds:NAME or tfds:NAME:SPLIT.")
    assert match
    builder, split = find_builder(match[1]), match[2] or "train"
    if builder.is_prepared():
        return builder, split

    def needs(what: str, package: str) -> UserError:
        return UserError(
            f"{spec}: needs {what} to be prepared, once. Run: pip install {package} && {_build_command(builder)}"
        )

    if "beam." in inspect.getsource(type(builder)):  # Asked first, as these download terabytes before they fail.
        raise needs("Apache Beam", "apache-beam tensorflow-cpu")
    say(f"Downloading and preparing {builder.info.full_name} in {builder.data_dir}.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare(file_format="array_record")
    except Exception as error:  # A builder may raise anything.
        if missing := re.search(r"No module named '(\w+)", str(error)):
            raise needs(missing[1], missing[1]) from None
        if builder.MANUAL_DOWNLOAD_INSTRUCTIONS and "manual" in str(error).lower():
            raise UserError(f"{spec}: needs a manual download. {error} Then run: {_build_command(builder)}") from None
        raise UserError(f"{spec}: could not be prepared ({error!r}). Check the network, and try again.") from error
    return builder, split


def _build_command(builder: Any) -> str:
    return f"tfds build {builder.info.full_name.rpartition('/')[0]} --file_format=array_record"


def _plain(value: Any, feature: Any, spec: str) -> Any:
    """Python values, with class labels by name."""
    if isinstance(value, dict):
        return {name: _plain(part, feature[name], spec) for name, part in value.items()}
    if isinstance(value, list | np.ndarray) and np.ndim(value):
        return [_plain(part, feature, spec) for part in value]
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    if names := getattr(feature, "names", None):
        return names[value] if value >= 0 else ""  # Test splits hide their labels as -1.
    return value
