"""Recurrent baselines: Elman's network (1990) and the LSTM (Hochreiter and Schmidhuber 1997), in a stack's place."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from tfx_jax.batch import AllSum, AnyArray, Sequence, already_summed, visible
from tfx_jax.layers.block import Source, as_queries_of
from tfx_jax.layers.dense import Dense, InitConfig
from tfx_jax.layers.dropout import dropout
from tfx_jax.layers.stack import Cache, Stack
from tfx_jax.layers.view import KeysValues
from tfx_jax.models.config import ModelConfig


class Memory(NamedTuple):
    hidden: Float[Array, "b d"]
    cell: Float[Array, "b d"]
    segment: Int[Array, "b 1"]  # Of the last token read. A new example starts from nothing, and padding is passed over.


class Recurrence(nn.Module):
    """One layer in one direction."""

    lstm: bool
    width: int
    start: InitConfig
    reverse: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "b t i"], segments: Int[AnyArray, "b t"], memory: Memory | None = None
    ) -> tuple[Float[Array, "b t d"], Memory]:
        size = self.width * (4 if self.lstm else 1)
        recurrent = self.param("kernel", nn.initializers.orthogonal(), (self.width, size)).astype(x.dtype)
        zeros = jnp.zeros((len(x), self.width), jnp.float32)

        def step(before: Memory, token: tuple[Array, Array]) -> tuple[Memory, Array]:
            driven, segment = token
            hidden, cell = (jnp.where(segment == before.segment, old, 0) for old in before[:2])
            z = (driven + hidden.astype(x.dtype) @ recurrent).astype(jnp.float32)
            if self.lstm:
                write, forget, new, show = jnp.split(z, 4, axis=-1)
                cell = nn.sigmoid(forget + 1) * cell + nn.sigmoid(write) * jnp.tanh(new)
                hidden = nn.sigmoid(show) * jnp.tanh(cell)
            else:
                hidden = jnp.tanh(z)
            after = Memory(hidden, cell, segment)
            return jax.tree.map(lambda new, old: jnp.where(segment > 0, new, old), after, before), hidden

        tokens = (Dense(size, self.start, name="input")(x).swapaxes(0, 1), jnp.asarray(segments).T[..., None])
        first = memory or Memory(zeros, zeros, jnp.zeros((len(x), 1), jnp.int32))
        memory, outputs = jax.lax.scan(step, first, tokens, reverse=self.reverse)
        return outputs.swapaxes(0, 1).astype(x.dtype), memory


class Recurrent(Stack):
    """An encoder reads in both directions, with half the width each. A decoder is given the encoder's two last states
    at every step (Cho et al. 2014) and, with `cross_attention`, its top layer attends too (Luong et al. 2015).
    """

    cfg: ModelConfig

    def setup(self) -> None:
        super().setup()
        cfg, directions = self.cfg, [False] if self.mask == "causal" else [False, True]
        self.recurrence = [
            [Recurrence(cfg.kind == "lstm", cfg.width // len(directions), cfg.init, reverse) for reverse in directions]
            for _ in range(self.num_layers)
        ]

    def __call__(
        self,
        x: Float[Array, "b t e"],
        sequence: Sequence,
        sources: list[Source] | None = None,
        cache: Cache | None = None,
        all_sum: AllSum = already_summed,
    ) -> tuple[Float[Array, "b t d"], Cache]:
        x = self.at_width(x)
        self.sow("trace", "hidden", x)
        if sources:
            x = jnp.concatenate([x, _summary(sequence, sources[0])], -1)
        memories = []
        for i, directions in enumerate(self.recurrence):
            results = [read(x, sequence.segments, cache.layers[i] if cache else None) for read in directions]
            x = dropout(self, jnp.concatenate([outputs for outputs, _ in results], -1), self.cfg.dropout)
            memories.append(results[0][1])
            self.sow("trace", "hidden", x)
        if sources and self.cfg.cross_attention:
            x = self.layer[0].consult(x, sequence, sources[1], all_sum)
        return x, Cache(sequence, memories, jnp.zeros(len(x), int))

    def read_source(self, encoded: Float[Array, "b s d"], source: Sequence) -> list[Source]:
        """The states themselves, and then what attention reads."""
        attended = [Source(self.layer[0].read_source(encoded), source)] if self.cfg.cross_attention else []
        return [Source(KeysValues(*jnp.split(encoded[:, None], 2, axis=-1)), source), *attended]

    def with_room(self, cache: Cache, new_tokens: int) -> Cache:
        return cache._replace(sequence=jax.tree.map(lambda array: array[:, -1:], cache.sequence))


def _summary(sequence: Sequence, source: Source) -> Float[Array, "b t d"]:
    """For each token: its source's last forward state, and its first backward one."""
    (forward, backward), segments = source.keys_values, source.sequence.segments
    own = visible(as_queries_of(source, sequence), source.sequence, "full")
    ends = (segments != jnp.pad(segments[:, 1:], ((0, 0), (0, 1))), source.sequence.positions == 0)
    halves = [(own & at[:, None]).astype(h.dtype) @ h[:, 0] for at, h in zip(ends, (forward, backward), strict=True)]
    return jnp.concatenate(halves, -1).reshape(*sequence.tokens.shape, -1)
