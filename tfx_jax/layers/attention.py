"""Multi-head attention (Vaswani et al. 2017, section 3.2) and its grouped-query form (Ainslie et al. 2023)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jaxtyping import Float

from tfx_jax import runtime
from tfx_jax.batch import Mask, Sequence, visible
from tfx_jax.config import Count, Natural, Rate
from tfx_jax.layers.dense import Dense
from tfx_jax.layers.dropout import dropout
from tfx_jax.layers.norms import Norm, NormConfig
from tfx_jax.layers.positions import rotate
from tfx_jax.layers.scoring import Score, ScoreKind, by_group


@dataclass(frozen=True, kw_only=True)
class AttentionConfig:
    score: ScoreKind = "scaled_dot"
    kv_heads: Count | None = None  # Fewer than model.num_heads gives grouped-query attention.
    window: Count | None = None  # A token sees those fewer than this many positions away.
    dense_every: Natural = 0  # Layers 0, n, 2n... ignore the window; GPT-3 has 2. With 0, none does.
    qk_norm: bool = False  # RMSNorm on each head's queries and keys.
    dropout: Rate | None = None  # On the attention weights. None follows model.dropout.

    def window_of(self, layer: int) -> int | None:
        return None if self.dense_every and layer % self.dense_every == 0 else self.window


class KeysValues(NamedTuple):
    key: Float[Array, "b g k c"]
    value: Float[Array, "b g k c"]


class View(struct.PyTreeNode):
    """How queries stand to keys: who is visible, and where they are."""

    queries: Sequence
    keys: Sequence
    mask: Mask = struct.field(pytree_node=False)
    window: int | None = struct.field(pytree_node=False, default=None)
    angles: Float[Array, "b q half"] | None = None
    bias: Float[Array, "h q k"] | None = None


class Attention(nn.Module):
    """Keys and values are made apart from attending, so that decoding can keep them."""

    cfg: AttentionConfig
    width: int
    num_heads: int
    head_size: int
    dense: Callable[..., Dense]
    query_gain: float
    output_gain: float
    dropout: float

    def setup(self) -> None:
        kv_width = (self.cfg.kv_heads or self.num_heads) * self.head_size
        self.query = self.dense(self.num_heads * self.head_size, gain=self.query_gain)
        self.key, self.value = self.dense(kv_width), self.dense(kv_width)
        self.out = self.dense(self.width, gain=self.output_gain)
        self.query_norm, self.key_norm = (Norm(NormConfig(kind="rms", epsilon=1e-6)) for _ in range(2))
        self.score = Score(self.cfg.score)

    def keys_values(self, x: Float[Array, "b k d"], angles: Float[Array, "b k half"] | None = None) -> KeysValues:
        return KeysValues(self._heads(self.key(x), self.key_norm, angles), self._heads(self.value(x)))

    def __call__(self, x: Float[Array, "b q d"], memory: KeysValues, view: View) -> Float[Array, "b q d"]:
        query = self._heads(self.query(x), self.query_norm, view.angles)
        if self._can_fuse(query, view):
            mixed = fused_causal_attention(query, memory, "cudnn")
        else:
            scores = self.score(query, memory.key)
            if view.bias is not None:
                scores += view.bias
            allowed = visible(view.queries, view.keys, view.mask, view.window)[:, None]
            # The floor is finite because -inf would turn a row of padding into NaN.
            weights = nn.softmax(jnp.where(allowed, scores, -1e30))
            self.sow("trace", "weights", weights)
            weights = dropout(self, weights, self.dropout).astype(x.dtype)
            mixed = jnp.einsum("bgqk,bgkc->bgqc", by_group(weights, memory.value), memory.value).reshape(query.shape)
        return self.out(mixed.swapaxes(1, 2).reshape(*x.shape[:2], -1))

    def _heads(
        self, x: Float[Array, "b t hc"], norm: Norm | None = None, angles: Float[Array, "b t half"] | None = None
    ) -> Float[Array, "b h t c"]:
        x = x.reshape(*x.shape[:2], -1, self.head_size).swapaxes(1, 2)
        if norm is not None and self.cfg.qk_norm:
            x = norm(x)
        return x if angles is None else rotate(x, angles)

    def _can_fuse(self, query: Float[Array, "b h q c"], view: View) -> bool:
        """cuDNN's kernel is chosen only where it computes exactly this layer."""
        plain_mask = view.mask == "causal" and not view.keys.packed and view.window is None
        plain_scores = self.cfg.score == "scaled_dot" and view.bias is None
        needs_weights = (self.dropout and self.has_rng("dropout")) or self.is_mutable_collection("trace")
        fits = query.dtype == jnp.bfloat16 and self.head_size in range(8, 129, 8) and query.shape[2] % 2 == 0
        return plain_mask and plain_scores and not needs_weights and fits and runtime.has_cudnn_attention()


def fused_causal_attention(
    query: Float[Array, "b h t c"], memory: KeysValues, implementation: str
) -> Float[Array, "b h t c"]:
    by_position = (x.swapaxes(1, 2) for x in (query, *memory))  # XLA cancels these against the layer's own.
    mixed = jax.nn.dot_product_attention(*by_position, is_causal=True, implementation=implementation)  # type: ignore[call-overload]
    return mixed.swapaxes(1, 2)
