"""The small layers between a backbone's hidden states and a prediction."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from tfx_jax.layers.dense import Dense
from tfx_jax.layers.feed_forward import ACTIVATIONS
from tfx_jax.layers.norms import Norm
from tfx_jax.layers.vocabulary import Vocabulary
from tfx_jax.models.config import ModelConfig


class VocabularyHead(nn.Module):
    """Returns features and the projection unapplied, so that a loss need not hold every logit."""

    cfg: ModelConfig

    @nn.compact
    def __call__(
        self, x: Float[Array, "... d"], token_table: Float[Array, "v e"]
    ) -> tuple[Float[Array, "... e"], Vocabulary]:
        cfg, head = self.cfg, self.cfg.head
        size, width = token_table.shape
        if head.transform or (head.tied and width != x.shape[-1]):
            x = Dense(width, cfg.init, cfg.bias, name="transform")(x)
        if head.transform:
            x = Norm(cfg.norm.per_token, cfg.bias, name="norm")(ACTIVATIONS[cfg.feed_forward.activation](x))
        if head.rescale:
            x *= x.shape[-1] ** -0.5
        table = token_table
        if not head.tied:
            std = 0.0 if cfg.init.outputs == "zero" else cfg.init.std
            table = self.param("embedding", nn.initializers.normal(std), (size, x.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, (size,)) if head.bias else None
        return x, Vocabulary(jnp.asarray(table), bias, head.logit_cap, rounded=self.has_rng("dropout"))


class Pooler(nn.Module):
    """A dense layer and an activation; with tanh, BERT's pooler."""

    cfg: ModelConfig
    activation: str

    @nn.compact
    def __call__(self, x: Float[Array, "... d"]) -> Float[Array, "... d"]:
        if self.activation == "none":
            return x
        return ACTIVATIONS[self.activation](Dense(x.shape[-1], self.cfg.init, name="dense")(x))
