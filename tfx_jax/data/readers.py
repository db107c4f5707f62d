"""From a spec to records, whatever the format. Training, `evaluate`, `predict` and `generate` all read through here."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfx_jax.console import say_once
from tfx_jax.data import files, tfds
from tfx_jax.data.annotated import read_conll
from tfx_jax.data.builtin import BUILTIN
from tfx_jax.data.columns import Layout
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.files import Record, format_of, lines_of, open_text
from tfx_jax.data.objects import read_json, read_json_lines, read_parquet
from tfx_jax.data.tables import read_table
from tfx_jax.data.text import read_document
from tfx_jax.errors import UserError, require

# What to take from a folder: the first group of formats that it holds.
_TABLES = ("tsv", "csv", "jsonl", "json", "parquet")
_FOLDER_FORMATS: dict[Layout, list[tuple[str, ...]]] = {
    "text": [("txt", "jsonl", "parquet"), _TABLES, ("bin",)],
    "pair": [_TABLES, ("txt",)],
    "labelled": [_TABLES, ("txt",)],
    "tagged": [("conll", "conllu"), ("jsonl", "json", "parquet")],
    "choice": [_TABLES],
    "question": [("json", "jsonl", "parquet")],
    "input": [("txt", "jsonl"), _TABLES],
}
_OBJECT_READERS = {"jsonl": read_json_lines, "ndjson": read_json_lines, "json": read_json, "parquet": read_parquet}


def is_aligned(spec: str) -> bool:
    return "," in spec and not spec.startswith("tfds:") and not Path(spec).expanduser().exists()


def locate(spec: str, layout: Layout) -> list[list[Path]]:
    """The files of a spec: one list, or two for `source,target`. Built-in data and TFDS have none."""
    if spec.startswith("tfds:"):
        return []
    if spec.startswith("builtin:"):
        require(spec in BUILTIN, f"There is no {spec}. Choose from: {', '.join(BUILTIN)}.")
        require(
            BUILTIN[spec].layout == layout, f"{spec} is {BUILTIN[spec].layout} data; this task reads {layout} data."
        )
        return []
    if is_aligned(spec):
        sides = spec.split(",")
        require(
            len(sides) == 2 and layout in ("pair", "labelled"),
            f"{spec}: a comma joins two line-aligned files, as source,target, and only for tasks on pairs or labels. "
            "For several files, give their folder or a glob.",
        )
        return [files.find(side.strip()) for side in sides]
    paths = files.find(spec)
    if not Path(spec).expanduser().is_dir():
        return [paths]
    for formats in _FOLDER_FORMATS[layout]:
        if usable := [path for path in paths if format_of(path) in formats]:
            if len(usable) < len(paths):
                say_once(
                    f"{spec}: reading {len(usable)} of {len(paths)} files, those that are .{' or .'.join(formats)}."
                )
            return [usable]
    raise UserError(f"{spec}: holds no .{' or .'.join(_FOLDER_FORMATS[layout][0])} file. For others, give a glob.")


def content_of(spec: str, layout: Layout) -> list[Any]:
    """What changes if and only if the data does."""
    if spec.startswith("tfds:"):
        return tfds.content_of(spec)
    sides = [[(format_of(path), files.digest(path)) for path in paths] for paths in locate(spec, layout)]
    return sides or [record.values for record in BUILTIN[spec].read()]


def read(spec: str, cfg: ReadingConfig, layout: Layout) -> Iterator[Record]:
    sides = locate(spec, layout)
    if not sides:
        yield from tfds.read(spec, cfg.columns, layout) if spec.startswith("tfds:") else BUILTIN[spec].read()
    elif len(sides) == 2:
        yield from _read_aligned(spec, sides, cfg.encoding)
    else:
        for path in sides[0]:
            yield from _read_file(path, cfg, layout)


def _read_file(path: Path, cfg: ReadingConfig, layout: Layout) -> Iterator[Record]:
    kind = format_of(path)
    if kind in _OBJECT_READERS:
        return _OBJECT_READERS[kind](path, cfg, layout)
    require(
        kind != "bin", f"{path}: holds token ids, not text. Set data.tokenizer to the one that made them, as hf:ID."
    )
    require(
        kind not in ("xlsx", "zip", "pdf", "docx") and layout != "question",
        f"{path}: this task does not read .{kind} files. Save the data as .{' or .'.join(_FOLDER_FORMATS[layout][0])}.",
    )
    if layout == "tagged":
        return read_conll(path, cfg)
    if kind in ("tsv", "csv") or layout in ("pair", "labelled", "choice") or cfg.columns:
        return read_table(path, cfg, layout)
    if layout == "input":
        return _lines([path], cfg.encoding)
    return iter([Record((read_document(path, cfg.encoding),), str(path))])


def _lines(paths: list[Path], encoding: str) -> Iterator[Record]:
    for path in paths:
        with open_text(path, encoding) as file:
            for number, line in enumerate(lines_of(file, path), 1):
                yield Record((line.removesuffix("\n"),), f"{path}:{number}")


def _read_aligned(spec: str, sides: list[list[Path]], encoding: str) -> Iterator[Record]:
    # Counted first, so that no work is done on pairs that are out of step. Blank lines at the end do not count.
    counts = []
    for paths in sides:
        lines = filled = 0
        for lines, record in enumerate(_lines(paths, encoding), 1):
            filled = lines if record.values[0].strip() else filled
        counts.append((lines, filled))
    (source_lines, source_filled), (target_lines, target_filled) = counts
    require(
        source_lines == target_lines or source_filled == target_filled,
        f"{spec}: the source has {source_lines} lines and the target has {target_lines}. Line N of one must be the "
        "translation of line N of the other.",
    )
    pairs = zip(*(_lines(paths, encoding) for paths in sides), strict=False)
    for source, target in itertools.islice(pairs, max(source_filled, target_filled)):
        yield Record((source.values[0].strip(), target.values[0].strip()), source.place)
