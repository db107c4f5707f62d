"""The position-wise network (Vaswani et al. 2017, eq. 2) and its gated forms (Shazeer 2020)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from tfx_jax.config import Count, Rate
from tfx_jax.layers.dense import Dense
from tfx_jax.layers.dropout import dropout

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": functools.partial(nn.gelu, approximate=True),
    "squared_relu": lambda x: jnp.square(nn.relu(x)),
    "swiglu": nn.silu,
    "geglu": functools.partial(nn.gelu, approximate=True),
    "tanh": jnp.tanh,
}


@dataclass(frozen=True, kw_only=True)
class FeedForwardConfig:
    activation: Literal["relu", "gelu", "gelu_tanh", "squared_relu", "swiglu", "geglu"] = "gelu_tanh"
    width: Count | None = None  # None is 4 x model.width, or about 8/3 x if gated, for the same parameter count.
    dropout: Rate | None = 0.0  # On the hidden layer. None follows model.dropout, as in T5.

    @property
    def gated(self) -> bool:
        return self.activation in ("swiglu", "geglu")

    def hidden_size(self, model_width: int) -> int:
        return self.width or (32 * -(-model_width // 12) if self.gated else 4 * model_width)


class FeedForward(nn.Module):
    cfg: FeedForwardConfig
    dense: Callable[..., Dense]
    output_gain: float
    dropout: float

    @nn.compact
    def __call__(self, x: Float[Array, "b t d"]) -> Float[Array, "b t d"]:
        size, activation = self.cfg.hidden_size(x.shape[-1]), ACTIVATIONS[self.cfg.activation]
        hidden = self.dense(size, name="up")(x)
        hidden = activation(self.dense(size, name="gate")(x)) * hidden if self.cfg.gated else activation(hidden)
        return self.dense(x.shape[-1], gain=self.output_gain, name="down")(dropout(self, hidden, self.dropout))
