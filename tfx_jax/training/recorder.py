"""What one run does between steps: log, validate, choose its model, and save."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfx_jax import hosts
from tfx_jax.errors import Diverged
from tfx_jax.metrics import lower_is_better
from tfx_jax.objectives.base import Variables
from tfx_jax.training.checkpoints import Checkpoints, Progress
from tfx_jax.training.clock import Clock
from tfx_jax.training.config import TrainConfig
from tfx_jax.training.logs import Logs
from tfx_jax.training.step import State
from tfx_jax.training.trainable import merged


@dataclass(kw_only=True)
class Recorder:
    cfg: TrainConfig
    steps: int
    steps_per_epoch: int
    validate: Callable[[Variables], dict[str, Any]]
    checkpoints: Checkpoints
    logs: Logs
    progress: Progress  # As of the last save.
    valid: dict[str, Any] | None = None  # The last validation.
    failure: Diverged | None = None

    def __post_init__(self) -> None:
        cfg, self._before = self.cfg, dataclasses.replace(self.progress)
        eval_every = cfg.eval_every or (1000 if cfg.steps else self.steps_per_epoch)
        self._periods = (cfg.log_every, eval_every, cfg.checkpoint_every, cfg.keep_every or self.steps)

    def next_due(self, step: int) -> int:
        """The first step after this one at which there is something to do."""
        return min(self.steps, *(step - step % period + period for period in self._periods))

    def record(
        self, step: int, tokens: float, metrics: dict[str, Any], state: Callable[[], State], clock: Clock, stop: bool
    ) -> None:
        """`tokens` counts since this process began the run, going by this host's rows."""
        if diverged := int(metrics.pop("diverged")):
            self.failure = Diverged(
                f"The loss or its gradient was not finite at step {diverged}, and nothing was saved since. Start a "
                "new run with a lower optimizer.learning_rate or more optimizer.warmup_steps."
            )
            return
        cfg, progress = self.cfg, self.progress
        log, evaluate, save, keep = (step % period == 0 or step == self.steps for period in self._periods)
        if log:
            speeds = (done / clock.other_seconds for done in (tokens, step - self._before.step))
            self.logs.train(step, {name: float(value) for name, value in metrics.items()}, *speeds)
        if save and cfg.average_last > 1:
            progress.chosen = [*progress.chosen, step][-cfg.average_last :]
        if evaluate:
            with clock.part("valid"):
                self.valid = self.validate(merged(state().variables))
                self.logs.valid(step, self.valid)
            if cfg.best_metric and _improves(cfg.best_metric, self.valid[cfg.best_metric], progress.best):
                progress.best, progress.chosen, keep = self.valid[cfg.best_metric], [step], True
        if save or keep or stop:
            counts = hosts.gather(tokens)
            progress.step, progress.tokens = step, self._before.tokens + round(sum(counts) / len(counts))
            with clock.part("save"):
                self.logs.publish()  # First, so that no checkpoint is ahead of the logs.
                self.checkpoints.save(state(), self.timed(clock))

    def timed(self, clock: Clock) -> Progress:
        before = self._before
        return dataclasses.replace(
            self.progress,
            train_seconds=before.train_seconds + clock.other_seconds,
            compile_seconds=before.compile_seconds + clock.compile_seconds,
            valid_seconds=before.valid_seconds + clock.parts["valid"],
            save_seconds=before.save_seconds + clock.parts["save"],
        )


def _improves(metric: str, value: float, best: float | None) -> bool:
    return best is None or (value < best if lower_is_better(metric) else value > best)
