"""How long a run is, and how often it reports and saves."""

import math
from dataclasses import dataclass

from tfx_jax.config import Count, Positive
from tfx_jax.errors import require
from tfx_jax.training.trainable import TrainableConfig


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
