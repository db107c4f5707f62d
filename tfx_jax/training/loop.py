"""The one training loop."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from tfx_jax.batch import Batch
from tfx_jax.config import Count, Positive
from tfx_jax.data.plan import Plan, prefetched
from tfx_jax.errors import UserError, require
from tfx_jax.objectives.base import Variables
from tfx_jax.training.checkpoints import Checkpoints, Progress
from tfx_jax.training.clock import Clock
from tfx_jax.training.logs import Logs
from tfx_jax.training.parallel import ParallelStep
from tfx_jax.training.step import State
from tfx_jax.training.trainable import TrainableConfig, merged

_LOWER_IS_BETTER = ("loss", "perplexity", "bits_per_byte")


@dataclass(frozen=True, kw_only=True)
class TrainConfig(TrainableConfig):
    steps: Count | None = None  # Wins over `epochs`, except that setting only `epochs` on the command line unsets it.
    epochs: Positive | None = None  # With neither, the run is one epoch.
    batch_size: Count = 32  # Rows in an optimizer step, over all devices. A row may hold several short examples.
    accumulation: Count = 1  # Takes each step in this many parts, to save memory.
    log_every: Count = 10
    eval_every: Count | None = None  # None is each epoch, if the run is given in epochs, and otherwise 1000.
    checkpoint_every: Count = 1000
    keep_every: Count | None = None  # Checkpoints at multiples of this are never deleted.
    best_metric: str | None = None  # The run's model is the checkpoint with the best of this validation metric.
    average_last: Count = 1  # The run's model is the mean of this many last checkpoints.

    def __post_init__(self) -> None:
        require(
            self.batch_size % self.accumulation == 0,
            f"train.batch_size ({self.batch_size}) is not divisible by train.accumulation ({self.accumulation}). "
            "Change one of them.",
        )
        require(
            not self.best_metric or self.average_last == 1,
            "train.best_metric and train.average_last both choose the run's model. Set train.average_last=1, or "
            "train.best_metric=None.",
        )

    def num_steps(self, steps_per_epoch: int) -> int:
        return self.steps or math.ceil((self.epochs or 1) * steps_per_epoch)


@dataclass(frozen=True, kw_only=True)
class Loop:
    cfg: TrainConfig
    plan: Plan
    step: ParallelStep
    key: PRNGKeyArray
    validate: Callable[[Variables], dict[str, Any]]
    checkpoints: Checkpoints
    logs: Logs

    def run(self, state: State, before: Progress) -> tuple[State, Progress, dict[str, Any] | None]:
        """Trains to the end; returns the last validation too. The host waits for the devices only to report or save."""
        cfg, steps, progress, valid = self.cfg, self.cfg.num_steps(self.plan.steps_per_epoch), before, None
        eval_every = cfg.eval_every or (1000 if cfg.steps else self.plan.steps_per_epoch)
        with Clock() as clock:
            for batch, tokens in prefetched(self._load, range(before.step, steps)):
                state, metrics = self.step.run(state, batch, self.key)
                progress = dataclasses.replace(progress, step=progress.step + 1, tokens=progress.tokens + tokens)
                step = progress.step
                log, evaluate, save, keep = (
                    bool(every) and (step % (every or 1) == 0 or step == steps)
                    for every in (cfg.log_every, eval_every, cfg.checkpoint_every, cfg.keep_every)
                )
                if log or evaluate or save or keep:
                    _stop_if_diverged(state)
                if log:
                    seconds = clock.other_seconds
                    speeds = (progress.tokens - before.tokens) / seconds, (step - before.step) / seconds
                    self.logs.train(
                        step, {name: float(value) for name, value in jax.device_get(metrics).items()}, *speeds
                    )
                if save and cfg.average_last > 1:
                    progress.chosen = [*progress.chosen, step][-cfg.average_last :]
                if evaluate:
                    with clock.part("valid"):
                        self.logs.valid(step, valid := self.validate(merged(state.variables)))
                    if cfg.best_metric and _improves(cfg.best_metric, valid[cfg.best_metric], progress.best):
                        progress.best, progress.chosen, keep = valid[cfg.best_metric], [step], True
                if save or keep:  # After the logs, so that no checkpoint is ahead of them.
                    with clock.part("save"):
                        self.checkpoints.save(state, _timed(progress, before, clock))
            with clock.part("save"):
                self.checkpoints.wait()
            return state, _timed(progress, before, clock), valid

    def _load(self, step: int) -> tuple[Batch, int]:
        batch = self.plan.batch(step)
        return self.step.place(batch), batch.num_tokens()


def _timed(progress: Progress, before: Progress, clock: Clock) -> Progress:
    return dataclasses.replace(
        progress,
        train_seconds=before.train_seconds + clock.other_seconds,
        compile_seconds=before.compile_seconds + clock.compile_seconds,
        valid_seconds=before.valid_seconds + clock.parts["valid"],
        save_seconds=before.save_seconds + clock.parts["save"],
    )


def _improves(metric: str, value: float, best: float | None) -> bool:
    return best is None or (value < best if metric in _LOWER_IS_BETTER else value > best)


def _stop_if_diverged(state: State) -> None:
    if step := int(state.diverged):
        raise UserError(
            f"The loss or its gradient was not finite at step {step}, and nothing was saved since. Start a new run "
            "with a lower optimizer.learning_rate or more optimizer.warmup_steps."
        )
