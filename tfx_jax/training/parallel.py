"""The step on all devices at once."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
from jax import Array
from jaxtyping import PRNGKeyArray

from tfx_jax import runtime
from tfx_jax.batch import Batch, already_summed
from tfx_jax.training.step import State, Step


@dataclass(frozen=True, kw_only=True)
class ParallelConfig:
    mode: Literal["jit", "pmap"] = "jit"  # Both are data-parallel over all devices, and give the same losses.


class ParallelStep(NamedTuple):
    place: Callable[[Batch], Batch]  # Moves a batch to the devices. It is safe to call from another thread.
    run: Callable[[State, Batch, PRNGKeyArray], tuple[State, dict[str, Array]]]  # Consumes the state.


def parallelize(step: Step, cfg: ParallelConfig) -> ParallelStep:
    if cfg.mode == "jit":
        whole = functools.partial(step, all_sum=already_summed)  # type: ignore[call-arg]
        return ParallelStep(runtime.split_rows, runtime.jit(whole, donate_argnums=0, out_shardings=runtime.sharding()))

    def by_device(array: Any) -> Any:
        return array.reshape(jax.device_count(), -1, *array.shape[1:])

    replica = functools.partial(step, all_sum=lambda tree: jax.lax.psum(tree, "data"))  # type: ignore[call-arg]
    mapped = jax.pmap(replica, "data", in_axes=(None, 0, None), out_axes=None, donate_argnums=0)
    return ParallelStep(functools.partial(jax.tree.map, by_device), mapped)
