"""What an experiment's file says, and the arms of a grid or a random search."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from ml_collections import ConfigDict

from tfx_jax import config
from tfx_jax.config import Count, Positive
from tfx_jax.config_files import call_get_config
from tfx_jax.errors import require
from tfx_jax.run_config import with_overrides

Changes = Mapping[str, Any]  # Dotted keys.


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How arms are run and judged."""

    seeds: Count = 5  # Every arm runs this many, counted from the base's `seed`.
    metric: str = "loss"  # Of the last stage, on its test data.
    also: tuple[str, ...] = ()  # Further columns: a test metric, `valid/NAME`, or a key of summary.json.
    budget: Literal["tokens", "flops", "seconds"] | None = "tokens"  # What the first stage of every arm spends alike.
    amount: Positive | None = None  # Of the budget. None is what the baseline's config spends.
    match_parameters: str | None = None  # A key, such as model.width, to adjust until the baseline's size is met.
    rate_factors: tuple[float, ...] = (1.0,)  # Each stage takes the multiple of its rate that does best on validation.
    together: Count | None = None  # Runs in one program. None is as many as fit an accelerator, and 1 on a CPU.

    def __post_init__(self) -> None:
        require(self.budget != "seconds" or self.amount, "A budget of seconds needs an amount.")
        require(self.rate_factors and min(self.rate_factors) > 0, "rate_factors must hold numbers above 0.")


@dataclass(frozen=True, kw_only=True)
class Experiment(Protocol):
    base: ConfigDict
    arms: Mapping[str, Changes | Sequence[Changes]]  # The first is the baseline. A list has changes for each stage.
    then: Sequence[ConfigDict] = ()  # Later stages, each of which starts from the model of the one before.
    question: str = ""
    analysis: Callable[[list[dict[str, Any]]], str] | None = None  # From the table's rows to a note below it.

    def __post_init__(self) -> None:
        config.from_mapping(Protocol, _protocol_of(self))
        require(self.arms, "An experiment needs at least one arm, the first of which is its baseline.")

    def overridden(self, overrides: Changes) -> "Experiment":
        """Keys are the protocol's, the base's or, after `then.`, those of the later stages."""
        own = _protocol_of(self)
        protocol = config.from_mapping(Protocol, own | {key: overrides[key] for key in overrides if key in own})
        later = {key.removeprefix("then."): value for key, value in overrides.items() if key.startswith("then.")}
        require(self.then or not later, "This experiment has one stage, so no key can start with `then.`.")
        first = {key: value for key, value in overrides.items() if key not in own and not key.startswith("then.")}
        stages = [with_overrides(stage, later) for stage in self.then]
        return dataclasses.replace(self, **_protocol_of(protocol), base=with_overrides(self.base, first), then=stages)


def load_experiment(spec: str | os.PathLike[str]) -> Experiment:
    """From `FILE[:VARIANT]`, where FILE is a path or the name of a bundled experiment."""
    result = call_get_config(os.fspath(spec), "experiments")
    require(isinstance(result, Experiment), f"{spec}: get_config must return a tfx_jax.Experiment to be swept.")
    return result


def grid(choices: Mapping[str, Sequence[Any]]) -> dict[str, Changes]:
    """An arm for every combination. That of the first values is the baseline."""
    return _named([dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())])


def random_search(choices: Mapping[str, Any], count: int, seed: int = 0) -> dict[str, Changes]:
    """The base and `count` draws, each key from a list or a `scipy.stats` distribution. More draws keep the first."""
    rng = np.random.default_rng(seed)

    def draw(source: Any) -> Any:
        if not hasattr(source, "rvs"):
            return source[rng.integers(len(source))]
        value = np.asarray(source.rvs(random_state=rng)).item()
        return float(f"{value:.3g}") if isinstance(value, float) else value

    return {"base": {}} | _named([{key: draw(source) for key, source in choices.items()} for _ in range(count)])


def _named(arms: list[Changes]) -> dict[str, Changes]:
    return {", ".join(f"{key.split('.', 1)[-1]}={value}" for key, value in arm.items()): arm for arm in arms}


def _protocol_of(protocol: Protocol) -> dict[str, Any]:
    return {field.name: getattr(protocol, field.name) for field in dataclasses.fields(Protocol)}
