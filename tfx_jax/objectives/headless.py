"""No objective: a checkpoint that is a backbone alone. It can embed texts, and be fine-tuned."""

import functools
from typing import Any

from tfx_jax.batch import AllSum, Batch
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Examples
from tfx_jax.errors import UserError
from tfx_jax.models.networks import Network
from tfx_jax.objectives.base import Objective, Sums


class Headless(Objective):
    architectures = ("encoder", "decoder", "prefix_lm", "encoder_decoder")

    @functools.cached_property
    def network(self) -> Network:
        return Network(self.setting.model)

    def prepare(self, corpus: Corpus) -> Examples:
        raise UserError("This model has no head, so it has no loss. Fine-tune it, or use predict --embed.")

    def loss(self, network: Any, batch: Batch, all_sum: AllSum) -> Sums:
        network(batch.sequence, batch.source)
        return {}
