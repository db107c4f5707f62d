"""Each arm's configs: validated, matched to the baseline, and known to be comparable, before anything trains."""

import bisect
import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from tfx_jax import config
from tfx_jax.console import say_once
from tfx_jax.data.cache import fingerprint_of
from tfx_jax.errors import UserError, require
from tfx_jax.evaluation.evaluator import metric_names
from tfx_jax.loading import make_objective
from tfx_jax.metrics import lower_is_better
from tfx_jax.objectives.causal import Causal
from tfx_jax.preparing import Prepared, prepare
from tfx_jax.run_config import RunConfig, with_overrides
from tfx_jax.splits import find_splits, fingerprints_of
from tfx_jax.sweeps.experiment import Experiment
from tfx_jax.training.program import count_parameters
from tfx_jax.warm_start import refuse_inherited
from tfx_jax.workdir import LENGTH_KEYS

# An objective's keys that leave its validation loss the same quantity.
_ONLY_IN_TRAINING = ("label_smoothing", "sampled_softmax", "masked.copies")


@dataclass(frozen=True)
class Arm:
    name: str
    stages: list[RunConfig]
    data: list[dict[str, list[str]]]  # Each stage's fingerprints, by split.
    own_length: bool  # It sets its own steps or epochs, so no budget applies.
    parameters: int  # This and the rest are of the first stage.
    steps: int
    per_step: dict[str, float]  # Tokens and FLOPs.
    tokenizer: str

    @property
    def cost(self) -> dict[str, Any]:
        return {"steps": self.steps} | {name: round(self.steps * amount) for name, amount in self.per_step.items()}

    def lasting(self, steps: float) -> "Arm":
        if self.own_length or (steps := max(round(steps), 1)) == self.steps:
            return self
        first = config.replace(self.stages[0], {"train.steps": steps})
        return dataclasses.replace(self, stages=[first, *self.stages[1:]], steps=int(steps))


def make_arms(experiment: Experiment, data: str) -> list[Arm]:
    """`data` stands for `{data}` in specs. A budget of seconds is left for the runner, which must time each arm."""
    configs = {}
    for name in experiment.arms:  # The cheap checks come first, for all.
        with blamed_on(name):
            configs[name] = stages_of(experiment, name, data)
    arms: list[Arm] = []
    for name, stages in configs.items():
        with blamed_on(name):
            arms.append(_measured(experiment, name, stages, arms[0].parameters if arms else None))
    if (budget := experiment.budget) in ("tokens", "flops"):
        amount = experiment.amount or arms[0].steps * arms[0].per_step[budget]
        arms = [arm.lasting(amount / arm.per_step[budget]) for arm in arms]
    return arms


def fair_metric(metric: str, arms: list[Arm]) -> str:
    """The metric itself, or the form of it that all the arms share."""
    baseline = arms[0].stages[-1].objective
    for arm in arms:
        objective = arm.stages[-1].objective
        names = metric_names(objective.kind)
        require(metric in names, f"Arm {arm.name!r} has no metric {metric!r}. It has: {', '.join(names)}.")
        require(
            arm.data[-1]["test"] == arms[0].data[-1]["test"],
            f"Arms {arm.name!r} and {arms[0].name!r} are tested on different data. Give them one data.test.",
        )
        ours, theirs = config.flatten(objective), config.flatten(baseline)
        differ = [f"objective.{key}" for key in ours if ours[key] != theirs[key] and key not in _ONLY_IN_TRAINING]
        require(
            not (differ and lower_is_better(metric)),
            f"Arms {arm.name!r} and {arms[0].name!r} differ in {', '.join(differ)}, so their losses measure different "
            "things. Add a fine-tuning stage with `then`, and judge them on its task.",
        )
    if metric not in ("loss", "perplexity") or len({arm.tokenizer for arm in arms}) == 1:
        return metric
    require(
        issubclass(baseline.kind, Causal),
        f"The arms' tokenizers differ, so their {metric} is per different tokens. Judge them on a task's metric.",
    )
    say_once(f"The arms' tokenizers differ, so they are compared in bits_per_byte, not {metric}.")
    return "bits_per_byte"


@contextlib.contextmanager
def blamed_on(arm: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Arm {arm!r}: {error}") from None


def _changes(experiment: Experiment, name: str) -> list[Mapping[str, Any]]:
    given = experiment.arms[name]
    changes = [given] if isinstance(given, Mapping) else list(given)
    return changes + [{}] * (1 + len(experiment.then) - len(changes))


def stages_of(experiment: Experiment, name: str, data: str) -> list[RunConfig]:
    def located(spec: Any) -> Any:
        if isinstance(spec, Mapping):
            return {located(inner): entry for inner, entry in spec.items()}
        return spec.replace("{data}", data) if isinstance(spec, str) else spec

    stages: list[RunConfig] = []
    bases = [experiment.base, *experiment.then]
    for i, changes in enumerate(_changes(experiment, name)):
        require("seed" not in changes, "sets `seed`, but all arms share their seeds. Set it in the base.")
        settings = with_overrides(bases[min(i, len(bases) - 1)], changes)
        values = {f"data.{split}": located(settings.data[split]) for split in ("train", "valid", "test")}
        values |= {"data.split_valid": True} | ({"init": "the stage before"} if stages else {})
        cfg = config.from_mapping(RunConfig, config.override(settings, values))
        refuse_inherited(cfg, changes)
        if stages and not stages[0].init:
            cfg.objective.check_architecture(stages[0].model.architecture)
        stages.append(cfg)
    return stages


def _measured(experiment: Experiment, name: str, stages: list[RunConfig], wanted_size: int | None) -> Arm:
    run = prepare(stages[0])
    if (key := experiment.match_parameters) and wanted_size and wanted_size != run.program.parameters:
        stages = [config.replace(stages[0], {key: _value_that_gives(wanted_size, key, run)}), *stages[1:]]
        run = prepare(stages[0])
    return Arm(
        name=name,
        stages=stages,
        data=[fingerprints_of(find_splits(stage)) for stage in stages],
        own_length=any(key in _changes(experiment, name)[0] for key in LENGTH_KEYS),
        parameters=run.program.parameters,
        steps=run.program.steps,
        per_step={"tokens": run.plan.tokens_per_step(), "flops": run.program.flops_per_step},
        tokenizer=fingerprint_of(run.program.objective.tokenizer.json),
    )


def _value_that_gives(parameters: int, key: str, run: Prepared) -> int:
    model, sizes = run.cfg.model, {0: 0}
    unit = {"model.width": math.lcm(4, 2 * model.num_heads), "model.feed_forward.width": 4}.get(key, 1)

    def size(count: int) -> int:
        if count not in sizes:
            objective = make_objective(config.replace(run.cfg, {key: count * unit}), run.program.objective.tokenizer)
            sizes[count] = count_parameters(jax.eval_shape(objective.init, jax.random.key(0)))
        return sizes[count]

    most = 8
    while size(most // 8) < size(most) < parameters:
        most *= 8
    above = bisect.bisect_left(range(most), parameters, lo=1, key=size)
    best = min((above - 1, above), key=lambda count: abs(size(count) - parameters))
    require(
        abs(size(best) / parameters - 1) < 0.1,
        f"no {key} comes within 10% of the baseline's {parameters:,} parameters. Match them through another key.",
    )
    return best * unit
