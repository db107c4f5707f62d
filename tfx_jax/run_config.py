"""The root config."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ml_collections import ConfigDict

from tfx_jax import config
from tfx_jax.config import Seed
from tfx_jax.data.config import DataConfig
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.errors import require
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


def variant(choices: Mapping[str, T], name: str, what: str = "variant") -> T:
    """`choices[name]`, or a message that lists them."""
    require(name in choices, f"There is no {what} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]


def with_overrides(settings: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A copy, in which what a new value makes stale is unset."""
    stale = {"train.epochs": "train.steps", "data.train": "sample_prompt"}
    unset = {stale[key]: None for key in overrides if key in stale}
    return new_config(None, config.flatten(settings), unset, overrides)
