"""A backbone with its heads: what an objective trains and a checkpoint holds.

Calling one gives logits for every position. Parts that mean the same have the same name in every network, which is
how fine-tuning finds them.
"""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from tfx_jax.batch import AllSum, Sequence, already_summed
from tfx_jax.layers.dense import Dense
from tfx_jax.layers.dropout import dropout
from tfx_jax.layers.vocabulary import Vocabulary
from tfx_jax.models.backbone import STACKS, Backbone
from tfx_jax.models.config import ModelConfig
from tfx_jax.models.heads import Pooler, VocabularyHead


class Network(nn.Module):
    cfg: ModelConfig

    def setup(self) -> None:
        self.backbone = Backbone(self.cfg)

    def __call__(self, sequence: Sequence, source: Sequence | None = None, all_sum: AllSum = already_summed) -> Any:
        return self.backbone(sequence, source, all_sum)


class LanguageModel(Network):
    """Predicts tokens: the next ones, or masked ones. BERT and ALBERT also judge how two texts relate."""

    def setup(self) -> None:
        super().setup()
        self.vocabulary = VocabularyHead(self.cfg)
        self.pooler = Pooler(self.cfg, self.cfg.head.pooler)
        self.relation = Dense(2, self.cfg.init)

    def __call__(
        self, sequence: Sequence, source: Sequence | None = None, all_sum: AllSum = already_summed
    ) -> Float[Array, "b t v"]:
        return self.logits(self.backbone(sequence, source, all_sum))

    def features(self, hidden: Float[Array, "... d"]) -> tuple[Float[Array, "... e"], Vocabulary]:
        return self.vocabulary(hidden, self.backbone.tokens.embedding)

    def logits(self, hidden: Float[Array, "... d"]) -> Float[Array, "... v"]:
        features, vocabulary = self.features(hidden)
        return vocabulary.logits(features)

    def relate(self, hidden: Float[Array, "... d"]) -> Float[Array, "... 2"]:
        return self.relation(self.pooler(hidden)).astype(jnp.float32)


class Classifier(Network):
    """Scores labels at every position. A task on whole texts is `pooled`, and reads one position of each."""

    num_labels: int
    pooled: bool

    def setup(self) -> None:
        super().setup()
        self.pooler = Pooler(self.cfg, self.cfg.head.pooler if self.pooled else "none")
        self.classifier = Dense(self.num_labels, self.cfg.init)

    def __call__(
        self, sequence: Sequence, source: Sequence | None = None, all_sum: AllSum = already_summed
    ) -> Float[Array, "b t labels"]:
        hidden = self.pooler(self.backbone(sequence, source, all_sum))
        return self.classifier(dropout(self, hidden, self.cfg.dropout).astype(jnp.float32))


class ReplacedTokenDetector(Network):
    """ELECTRA (Clark et al. 2020): the backbone is the discriminator, and a small generator borrows its embeddings."""

    generator_cfg: ModelConfig

    def setup(self) -> None:
        super().setup()
        self.generator = STACKS[self.cfg.kind](self.generator_cfg, self.generator_cfg.num_layers, "full")
        self.generator_head = VocabularyHead(self.generator_cfg)
        self.detector_hidden = Pooler(self.cfg, self.cfg.feed_forward.activation)
        self.detector = Dense(1, self.cfg.init)

    def __call__(
        self, sequence: Sequence, source: Sequence | None = None, all_sum: AllSum = already_summed
    ) -> Float[Array, "b t"]:
        """The logit that each token is a replacement."""
        return self.detector(self.detector_hidden(self.backbone.encode(sequence, all_sum)))[..., 0].astype(jnp.float32)

    def features(self, hidden: Float[Array, "... g"]) -> tuple[Float[Array, "... e"], Vocabulary]:
        return self.generator_head(hidden, self.backbone.tokens.embedding)
