"""The files in `configs/` and `experiments/`: finding and running one, and the helpers that they call."""

import re
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tfx_jax import components, config, storage
from tfx_jax.errors import UserError, require
from tfx_jax.run_config import RunConfig, new_config, own_modules
from tfx_jax.storage import read_json


def size(layers: int, width: int, heads: int, feed_forward: int | None = None) -> dict[str, Any]:
    """A row of a paper's table of sizes, as dotted keys."""
    keys = ("model.num_layers", "model.width", "model.num_heads", "model.feed_forward.width")
    return dict(zip(keys, (layers, width, heads, feed_forward), strict=True))


def tiny(tokenizer: str) -> dict[str, Any]:
    """Dotted keys that make any pre-training config run offline in seconds."""
    return size(2, 64, 2) | {
        "data.train": "builtin:python-docs",
        "data.tokenizer": tokenizer,
        "data.length": 64,
        "data.source_length": None,
        "model.max_length": None,
        "train.steps": 200,
        "train.batch_size": 16,
        "train.accumulation": 1,
        "optimizer.learning_rate": 3e-3,
        "optimizer.warmup_steps": 20,
    }


def load_config(spec: str | Path) -> ConfigDict:
    """From `FILE[:VARIANT]`, where FILE is a path or the name of a bundled config; or from a run's config.json."""
    if str(spec).endswith(".json"):
        stored = read_json(storage.path_of(spec)).get("requested")
        require(isinstance(stored, dict), f"{spec}: is not a run's config.json. Give one, or a Python config file.")
        components.check_allowed(own_modules(stored), spec)  # type: ignore[arg-type]
        return config.to_config_dict(config.from_mapping(RunConfig, stored))  # type: ignore[arg-type]
    result = call_get_config(spec, "configs")
    require(
        isinstance(result, ConfigDict),
        f"{spec}: get_config must return a config, such as tfx_jax.new_config(). An experiment is run with `sweep`.",
    )
    return config.override(new_config(), config.flatten(result))


def call_get_config(spec: str | Path, bundled_in: str) -> Any:
    name, chosen = split_variant(str(spec))
    # A wheel has the bundled files inside the package; a checkout has them beside it.
    folder = next(path / bundled_in for path in Path(__file__).parents[:2] if (path / bundled_in).is_dir())
    bundled = {path.stem: path for path in sorted(folder.glob("*.py")) if b"def get_config" in path.read_bytes()}
    path = Path(name) if Path(name).is_file() else bundled.get(name.removeprefix(f"{bundled_in}/").removesuffix(".py"))
    if path is None:
        raise UserError(f"{name}: no such config. Give a file, or one of: {', '.join(bundled)}.")
    if (beside := str(path.parent.resolve())) not in (*sys.path, str(folder.with_name("configs"))):
        sys.path.append(beside)  # For the modules that it imports or names.
    try:
        return runpy.run_path(str(path))["get_config"](*[chosen] * bool(chosen))
    except Exception as error:  # The file is the user's input.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        if not lines and isinstance(error, KeyError | TypeError):
            cause = f"has no variants, so leave out :{chosen}" if isinstance(error, TypeError) and chosen else None
            raise UserError(
                f"{path}: {cause or 'must define get_config(variant), which returns the config'}."
            ) from None
        raise UserError(f"{path}:{lines[-1] if lines else getattr(error, 'lineno', 1)}: {error}") from error


def split_variant(spec: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+):([\w.-]+)", spec)
    return (match[1], match[2]) if match else (spec, "")
