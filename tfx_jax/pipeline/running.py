"""Running a network over many examples, packed into few shapes so that little is padded and little is compiled."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from tfx_jax import runtime, sharding
from tfx_jax.batch import Batch
from tfx_jax.data.examples import Example, Examples, RowShape
from tfx_jax.data.plan import Rows
from tfx_jax.objectives.base import Objective, Variables

# From the objective, its variables and a batch: totals to add up, and an output for each position, or None.
Forward = Callable[[Any, Variables, Batch], tuple[Any, Any]]
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2048, 32768  # In a batch, for each device.
_BLOCK = 256


def bucket(size: int, least: int = 16) -> int:
    """The next power of two or, from 128 on, the next half-way point between two."""
    power = max(least, 1 << (size - 1).bit_length())
    return power * 3 // 4 if power > 128 and size <= power * 3 // 4 else power


def run(
    forward: Forward, objective: Objective, variables: Variables, rows: Rows, at: str | None = None
) -> tuple[Any, list[np.ndarray]]:
    """The totals over all batches in float64, and each example's outputs in the examples' order.

    With `at`, only the outputs at that target's positions are kept.
    """
    mesh = sharding.mesh_of(variables)
    shape, devices = rows.examples.shape, sharding.row_shards(mesh)
    most = max((_CPU_TOKENS if runtime.on_cpu() else _ACCELERATOR_TOKENS) // max(shape.length, shape.source_length), 1)
    batch_size = devices * min(most, bucket(-(-len(rows) // devices), least=1))
    compiled = runtime.jit(forward, static_argnums=0)
    batches = rows.batches(batch_size)
    results = ((batch, compiled(objective, variables, sharding.split_rows(batch, mesh))) for batch in batches)
    totals, outputs = [], {}
    for number, (batch, result) in enumerate(_one_behind(results)):
        total, by_position = sharding.fetch(result)
        totals.append(total)
        for i in range(0 if by_position is None else min(batch_size, len(rows) - number * batch_size)):
            for segment, index in enumerate(rows.members(number * batch_size + i), 1):
                wanted = True if at is None else batch.targets[at].weights[i] > 0
                outputs[index] = by_position[i, (batch.sequence.segments[i] == segment) & wanted]
    return jax.tree.map(lambda *parts: np.sum(parts, dtype=float), *totals), [outputs[i] for i in sorted(outputs)]


def in_blocks(function: Callable[..., Any], objective: Objective, variables: Variables, *arrays: np.ndarray) -> Any:
    """A function of single positions, on blocks of them that all have one size."""
    count, compiled = len(arrays[0]), runtime.jit(function, static_argnums=0)
    size = min(bucket(count), _BLOCK)
    padded = [np.pad(array, [(0, size)] + [(0, 0)] * (array.ndim - 1)) for array in arrays]
    blocks = [compiled(objective, variables, *(a[i : i + size] for a in padded)) for i in range(0, count or 1, size)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *sharding.fetch(blocks))


def hidden_states(objective: Objective, variables: Variables, batch: Batch) -> tuple[Any, Any]:
    return (), objective.network.bind(variables).backbone(batch.sequence, batch.source).astype(np.float32)


def rows_of(examples: list[Example], targets: dict[str, type] | None = None) -> Rows:
    """Rows no longer than these examples need."""
    sizes = np.array([[len(side) for side in (e.tokens, e.source) if side is not None] for e in examples])
    # Rows of twice the usual example pack well; a few examples are better served by short ones.
    wanted = np.maximum(sizes.max(0), np.minimum(sizes.sum(0), 128))
    room = tuple(bucket(int(size), least=32) for size in wanted)
    shape = RowShape(room[0], sum(room[1:]), targets or {})
    return Rows(
        Examples(shape=shape, make=lambda index, *_: examples[index], sizes=sizes, room=room, records=len(sizes))
    )


def _one_behind(results: Iterator[Any]) -> Iterator[Any]:
    """Dispatches each batch before the one before it is read, so that the device never waits for the host."""
    previous = next(results)
    for result in results:
        yield previous
        previous = result
    yield previous
