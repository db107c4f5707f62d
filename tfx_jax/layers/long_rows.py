"""Attention on long rows in plain XLA, a block of queries at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from tfx_jax import runtime
from tfx_jax.layers.view import KeysValues, View

Mix = Callable[[Float[Array, "b h q c"], KeysValues, View], Float[Array, "b h q c"]]
_SHORTEST_BLOCK, _MOST_BLOCKS = 128, 4  # Each block is compiled apart.
_MANY_KEYS = 512


def recomputes_weights(memory: KeysValues) -> bool:
    """With many keys, they outweigh all else that the backward pass keeps. XLA's CPU compiler keeps them regardless."""
    return memory.key.shape[2] >= _MANY_KEYS and not runtime.on_cpu()


def in_blocks(mix: Mix, query: Float[Array, "b h q c"], memory: KeysValues, view: View) -> Float[Array, "b h q c"]:
    """Under a causal mask, a block is given no keys from after its last query, nor from before its window."""
    length = query.shape[2]
    if view.mask != "causal" or length != memory.key.shape[2] or length < 2 * _SHORTEST_BLOCK:
        return mix(query, memory, view)
    size, blocks = _SHORTEST_BLOCK * -(-length // (_SHORTEST_BLOCK * _MOST_BLOCKS)), []
    for start in range(0, length, size):
        queries, keys = slice(start, start + size), slice(max(start - (view.window or length), 0), start + size)
        seen = KeysValues(memory.key[:, :, keys], memory.value[:, :, keys])
        blocks.append(mix(query[:, :, queries], seen, _part(view, queries, keys)))
    return jnp.concatenate(blocks, 2)


def _part(view: View, queries: slice, keys: slice) -> View:
    return view.replace(
        queries=jax.tree.map(lambda array: array[:, queries], view.queries),
        keys=jax.tree.map(lambda array: array[:, keys], view.keys),
        bias=None if view.bias is None else view.bias[:, queries, keys],
    )
