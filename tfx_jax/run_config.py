"""The root config, and the files in `configs/` that fill it in."""

import re
import runpy
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ml_collections import ConfigDict

from tfx_jax import components, config, storage
from tfx_jax.config import Seed
from tfx_jax.data.config import DataConfig
from tfx_jax.data.hub import read_json
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.errors import UserError, require
from tfx_jax.evaluation.evaluator import metric_names
from tfx_jax.models.config import ModelConfig
from tfx_jax.models.presets import PRESETS
from tfx_jax.objectives.catalog import ObjectiveConfig
from tfx_jax.training.config import TrainConfig
from tfx_jax.training.optimizers import OptimizerConfig
from tfx_jax.training.parallel import ParallelConfig

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    seed: Seed = 0  # The one source of randomness.
    init: str | None = None  # A model to start from. Its architecture and tokenizer replace this config's.
    sample_prompt: str | None = None  # For the sample shown after training. None takes one from the data.
    model: ModelConfig = ModelConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    data: DataConfig = DataConfig()
    train: TrainConfig = TrainConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    parallel: ParallelConfig = ParallelConfig()
    decoding: DecodingConfig = DecodingConfig()

    def __post_init__(self) -> None:
        if not self.init:
            self.objective.check_architecture(self.model.architecture)
        require(self.init or not self.train.lora_rank, "train.lora_rank adapts a trained model. Give one as init.")
        names = metric_names(self.objective.kind)
        require(
            self.train.best_metric in (None, *names),
            f"train.best_metric is {self.train.best_metric!r}. The {self.objective.name} objective has: "
            f"{', '.join(names)}.",
        )
        require(
            self.model.norm.kind != "batch" or self.train.accumulation == 1,
            "Batch norm takes statistics over the whole batch, so it cannot go with train.accumulation. Set that to 1.",
        )


def own_modules(stored: dict[str, Any]) -> list[str]:
    """The user's modules that a config names, read from plain values so that none is imported."""
    model, splits = stored["model"], [stored["data"][split] for split in ("train", "valid", "test")]
    mixed = [entry.get("objective") for split in splits if isinstance(split, dict) for entry in split.values()]
    names = [model["positions"]["kind"], model["attention"].get("kind"), stored["objective"]["name"], *mixed]
    return sorted({match[1] for name in names if (match := config.OWN_NAME.fullmatch(str(name)))})


def new_config(preset: str | None = None, *overrides: Mapping[str, Any]) -> ConfigDict:
    """The defaults, with a published model's switches and then some dotted keys set."""
    result = config.to_config_dict(RunConfig())
    for values in (variant(PRESETS, preset, "preset") if preset else {}, *overrides):
        config.override(result, values)
    return result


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


def variant(choices: Mapping[str, T], name: str, what: str = "variant") -> T:
    """`choices[name]`, or a message that lists them."""
    require(name in choices, f"There is no {what} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]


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


def with_overrides(settings: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A copy, in which what a new value makes stale is unset."""
    stale = {"train.epochs": "train.steps", "data.train": "sample_prompt"}
    unset = {stale[key]: None for key in overrides if key in stale}
    return new_config(None, config.flatten(settings), unset, overrides)


def split_variant(spec: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+):([\w.-]+)", spec)
    return (match[1], match[2]) if match else (spec, "")
