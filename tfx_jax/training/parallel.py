"""The one step, wrapped: several steps to a dispatch, on all devices, for one run or for several at once."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Int, PRNGKeyArray

from tfx_jax import runtime, sharding
from tfx_jax.batch import AllSum, Batch, already_summed
from tfx_jax.config import Count
from tfx_jax.errors import require
from tfx_jax.training.step import State, Step


@dataclass(frozen=True, kw_only=True)
class ParallelConfig:
    mode: Literal["jit", "pmap"] = "jit"  # They give the same losses. `pmap` is data-parallel, on one host.
    fsdp: Count = 1  # Splits parameters and optimizer state over this many devices, which get different rows.
    tensor: Count = 1  # Splits heads and hidden units over this many devices, which get the same rows.
    steps_per_dispatch: Count | None = None  # None is up to 10 for a small model on an accelerator, and otherwise 1.

    def __post_init__(self) -> None:
        require(
            self.mode == "jit" or self.fsdp == self.tensor == 1,
            "parallel.mode=pmap is data-parallel only. Use jit with parallel.fsdp and parallel.tensor.",
        )

    @property
    def mesh(self) -> Mesh:
        return sharding.make_mesh(self.fsdp, self.tensor)


def take_steps(
    step: Step, all_sum: AllSum, state: State, batches: Batch, key: PRNGKeyArray, count: Int[Array, ""]
) -> tuple[State, dict[str, Array]]:
    """A step on each of the first `count` of some stacked batches, and the last one's metrics.

    One program serves every count, so a run's bits do not depend on where its dispatches end.
    """

    def one(i: Any, state: State) -> tuple[State, dict[str, Array]]:
        return step(state, jax.tree.map(lambda array: array[i], batches), key, all_sum)

    if len(batches.sequence.tokens) == 1:
        return one(0, state)
    one = jax.jit(one)  # Traced once, for its shapes and for the loop.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, count, state)[1])
    return jax.lax.fori_loop(0, count, lambda i, carried: one(i, carried[0]), (state, zeros))


class Jitted:
    """One run under `jit`. The compiler derives all communication from where the arrays are."""

    def __init__(self, step: Step, shapes: State, mesh: Any) -> None:
        self.mesh, self._rows = mesh, NamedSharding(mesh, P(None, sharding.ROWS))
        placed = (sharding.partition(shapes, mesh), NamedSharding(mesh, P()))
        self.run = runtime.compiled(
            functools.partial(take_steps, step, already_summed), donate_argnums=0, out_shardings=placed
        )

    def own_rows(self, batch_size: int) -> list[int]:
        """Those of a batch that this host's devices compute."""
        parts = self._rows.addressable_devices_indices_map((1, batch_size)).values()
        return sorted({row for part in parts if part for row in range(batch_size)[part[1]]})

    def place(self, chunks: list[Batch], batch_size: int) -> Batch:
        """From each run's stacked batches of this host's rows. It is safe to call from another thread."""
        (chunk,) = chunks
        if self.mesh.size == 1:
            return chunk

        def spread(own: Any) -> Array:
            return jax.make_array_from_process_local_data(self._rows, own, (len(own), batch_size, *own.shape[2:]))

        # Every device knows every row's number, so that keying dropout by the first takes no communication.
        numbers = np.tile(np.arange(batch_size, dtype=np.int32), (len(chunk.sequence.tokens), 1))
        return jax.tree.map(spread, chunk.replace(rows=None)).replace(rows=numbers)

    def join(self, trees: list[Any]) -> Any:
        """What `run` takes, from each run's state or key."""
        return trees[0]

    def pick(self, tree: Any, run: int) -> Any:
        """One run's part of what `run` gave."""
        return tree


class Pmapped(Jitted):
    """One run under `pmap`, where each replica sees its own rows and `psum` adds them up."""

    def __init__(self, step: Step, shapes: State, mesh: Any) -> None:
        super().__init__(step, shapes, mesh)
        require(jax.process_count() == 1, "parallel.mode=pmap works on one host. Use jit, which gives the same losses.")
        replica = functools.partial(take_steps, step, lambda tree: jax.lax.psum(tree, "replicas"))
        self.run = jax.pmap(replica, "replicas", in_axes=(None, 0, None, None), out_axes=None, donate_argnums=0)

    def place(self, chunks: list[Batch], batch_size: int) -> Batch:
        return jax.tree.map(lambda array: np.stack(np.split(array, jax.device_count(), axis=1)), chunks[0])


class Vmapped(Jitted):
    """Several runs under `vmap`. Each stays on one device, and copies of the last fill the devices evenly."""

    def __init__(self, step: Step, shapes: State, mesh: Any) -> None:
        super().__init__(step, shapes, mesh)
        by_run, each = jax.make_mesh((jax.device_count(),), ("runs",), axis_types=(AxisType.Auto,)), P("runs")
        runs = jax.vmap(functools.partial(take_steps, step, already_summed), (0, 0, 0, None))
        spread = jax.shard_map(runs, mesh=by_run, in_specs=(each, each, each, P()), out_specs=each, check_vma=False)
        self.run, self._runs = runtime.compiled(spread, donate_argnums=0), NamedSharding(by_run, each)

    def own_rows(self, batch_size: int) -> list[int]:
        return list(range(batch_size))

    def place(self, chunks: list[Batch], batch_size: int) -> Batch:
        return self.join(chunks)

    def join(self, trees: list[Any]) -> Any:
        trees = trees + trees[-1:] * (-len(trees) % jax.device_count())
        return jax.device_put(jax.tree.map(lambda *arrays: np.stack(arrays), *trees), self._runs)

    def pick(self, tree: Any, run: int) -> Any:
        return jax.tree.map(lambda array: np.asarray(array)[run], tree)
