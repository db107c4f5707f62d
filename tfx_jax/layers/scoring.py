"""How well a query matches a key. Shapes: h query heads share g key heads, and each head has c channels."""

from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

ScoreKind = Literal["scaled_dot", "dot", "bilinear", "additive"]


class Score(nn.Module):
    """`scaled_dot` is q.k / sqrt(c) (Vaswani et al. 2017) and `dot` is q.k. `bilinear` is q W k (Luong et al. 2015),
    starting as the scaled dot. `additive` is v . tanh(q + k) (Bahdanau et al. 2015), and needs c times the memory.
    """

    kind: ScoreKind

    @nn.compact
    def __call__(self, query: Float[Array, "b h q c"], key: Float[Array, "b g k c"]) -> Float[Array, "b h q k"]:
        rows, heads, length, size = query.shape
        if self.kind == "additive":
            vector = self.param("vector", nn.initializers.normal(size**-0.5), (heads, size))
            key = jnp.repeat(key, heads // key.shape[1], axis=1)
            return jnp.einsum("bhqkc,hc->bhqk", jnp.tanh(query[:, :, :, None] + key[:, :, None]), vector)
        if self.kind == "bilinear":
            form = self.param("form", lambda _: jnp.tile(jnp.eye(size), (heads, 1, 1)))
            query = jnp.einsum("bhqc,hce->bhqe", query, form.astype(query.dtype))
        if self.kind != "dot":
            query *= size**-0.5
        scores = jnp.einsum("bgqc,bgkc->bgqk", by_group(query, key), key, preferred_element_type=jnp.float32)
        return scores.reshape(rows, heads, length, -1)


def by_group(x: Float[Array, "b h q n"], shared: Float[Array, "b g k c"]) -> Float[Array, "b g hq n"]:
    """Lines up the heads that share keys and values as further queries, so that nothing is repeated."""
    return x.reshape(*shared.shape[:2], -1, x.shape[-1])
