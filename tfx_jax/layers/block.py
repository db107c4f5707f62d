"""The one block (Vaswani et al. 2017, figure 1): self-attention, cross-attention if there is a source, feed-forward."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
from jax import Array
from jaxtyping import Float, Int

from tfx_jax import sharding
from tfx_jax.batch import AllSum, Sequence
from tfx_jax.config import Count, Rate
from tfx_jax.layers.attention import AttentionConfig
from tfx_jax.layers.dense import Dense, InitConfig
from tfx_jax.layers.dropout import dropout
from tfx_jax.layers.feed_forward import FeedForward, FeedForwardConfig
from tfx_jax.layers.norms import Norm, NormConfig
from tfx_jax.layers.view import KeysValues, View


@dataclass(frozen=True, kw_only=True)
class BlockConfig:
    width: Count = 128
    num_heads: Count = 4
    head_size: Count | None = None  # None is width / num_heads.
    dropout: Rate = 0.0  # On each sublayer's output.
    bias: bool = True  # In linear layers and norms.
    fp8: bool = False  # Trains the blocks' linear layers with 8-bit products, for GPUs that have them.
    attention: AttentionConfig = AttentionConfig()
    feed_forward: FeedForwardConfig = FeedForwardConfig()
    norm: NormConfig = NormConfig()
    init: InitConfig = InitConfig()

    @property
    def channels_per_head(self) -> int:
        return self.head_size or self.width // self.num_heads

    def dropout_or(self, rate: float | None) -> float:
        return self.dropout if rate is None else rate


class Past(NamedTuple):
    """A layer's cache while decoding, and the slot at which new keys and values go."""

    keys_values: KeysValues
    slot: Int[Array, ""]


class Source(NamedTuple):
    """What a layer's cross-attention reads."""

    keys_values: KeysValues
    sequence: Sequence


def as_queries_of(source: Source, tree: Any) -> Any:
    """The beams of one source become one row of queries, so that its keys and values are never copied."""
    return jax.tree.map(lambda array: array.reshape(len(source.sequence.tokens), -1, *array.shape[2:]), tree)


class Block(nn.Module):
    """Its halves are separate methods so that a stack can share either between layers."""

    cfg: BlockConfig
    output_gain: float

    def setup(self) -> None:
        cfg = self.cfg
        dense = functools.partial(Dense, start=cfg.init, bias=cfg.bias, fp8=cfg.fp8)
        self.attention, self.cross_attention = (
            cfg.attention.module(
                cfg.attention,
                cfg.width,
                cfg.num_heads,
                cfg.channels_per_head,
                dense,
                query_gain=cfg.channels_per_head**-0.5 if cfg.init.small_queries else 1.0,
                output_gain=self.output_gain,
                dropout=cfg.dropout_or(cfg.attention.dropout),
            )
            for _ in range(2)
        )
        hidden_dropout = cfg.dropout_or(cfg.feed_forward.dropout)
        self.feed_forward = FeedForward(cfg.feed_forward, dense, self.output_gain, hidden_dropout)
        self.attention_norm, self.cross_attention_norm, self.feed_forward_norm = (
            Norm(cfg.norm, cfg.bias) for _ in range(3)
        )

    def attend(
        self, x: Float[Array, "b t d"], view: View, past: Past | None, source: Source | None, all_sum: AllSum
    ) -> tuple[Float[Array, "b t d"], KeysValues]:
        h, add = self._residual(x, self.attention_norm, view.queries, all_sum)
        own = self.attention.keys_values(h, view.angles)
        if past is not None:
            write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=past.slot, axis=2)
            own = jax.tree.map(write, past.keys_values, own)
        x = add(self.attention(h, own, view))
        return x if source is None else self.consult(x, view.queries, source, all_sum), own

    def consult(
        self, x: Float[Array, "b t d"], sequence: Sequence, source: Source, all_sum: AllSum
    ) -> Float[Array, "b t d"]:
        h, add = self._residual(x, self.cross_attention_norm, sequence, all_sum)
        view = View(as_queries_of(source, sequence), source.sequence, "full")
        return add(self.cross_attention(as_queries_of(source, h), source.keys_values, view).reshape(x.shape))

    def feed(self, x: Float[Array, "b t d"], sequence: Sequence, all_sum: AllSum) -> Float[Array, "b t d"]:
        h, add = self._residual(x, self.feed_forward_norm, sequence, all_sum)
        return add(self.feed_forward(h))

    def read_source(self, encoded: Float[Array, "b s d"]) -> KeysValues:
        return self.cross_attention.keys_values(encoded)

    def _residual(
        self, x: Float[Array, "b t d"], norm: Norm, sequence: Sequence, all_sum: AllSum
    ) -> tuple[Float[Array, "b t d"], Callable[[Array], Array]]:
        """A sublayer's input, and the function that adds its output: x + f(norm(x)), or norm(x + f(x))."""
        x = sharding.keep_rows_split(x)
        if self.cfg.norm.placement == "pre":
            return norm(x, sequence.real, all_sum), lambda y: x + dropout(self, y, self.cfg.dropout)
        return x, lambda y: norm(x + dropout(self, y, self.cfg.dropout), sequence.real, all_sum)
