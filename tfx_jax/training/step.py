"""The one training step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from tfx_jax.batch import AllSum, Batch
from tfx_jax.objectives.base import Objective, Variables
from tfx_jax.training.trainable import joined


class State(struct.PyTreeNode):
    step: Int[Array, ""]  # How many have been taken.
    variables: Variables
    optimizer: optax.OptState
    diverged: Int[Array, ""]  # The first step whose loss or gradient was not finite, or 0.
    rates: dict[str, Float[Array, ""]]  # The optimizer's settings that can change without compiling again.

    @classmethod
    def create(
        cls, variables: Variables, optimizer: optax.GradientTransformation, rates: dict[str, float] | None = None
    ) -> "State":
        moments = optimizer.init(variables["params"])
        return cls(jnp.int32(0), variables, moments, jnp.int32(0), jax.tree.map(jnp.float32, rates or {}))


Step = Callable[[State, Batch, PRNGKeyArray, AllSum], tuple[State, dict[str, Array]]]


def make_step(objective: Objective, optimizer: optax.GradientTransformation, accumulation: int = 1) -> Step:
    """Every loss is a sum over a count of the whole batch, so no way of splitting the batch changes the gradient."""

    def step(state: State, batch: Batch, key: PRNGKeyArray, all_sum: AllSum) -> tuple[State, dict[str, Array]]:
        counts = all_sum(batch.counts())
        noise_key, dropout_key = jax.random.split(jax.random.fold_in(key, state.step))

        def share_of_loss(params: Any, part: Batch) -> tuple[Array, Any]:
            assert part.rows is not None
            # No two replicas or micro-batches start with the same row, so none share a dropout mask.
            keys = {"noise": noise_key, "dropout": jax.random.fold_in(dropout_key, part.rows[0])}
            sums, changed = objective.apply(joined(state.variables | {"params": params}), part, keys, all_sum)
            means = objective.means(sums, counts)
            return means["loss"], (means, changed)

        def gradient_of(part: Batch) -> Any:
            return jax.grad(share_of_loss, has_aux=True)(state.variables["params"], part)

        gradients, (metrics, changed) = _sum_over_parts(gradient_of, batch, accumulation)
        gradients, metrics = all_sum((gradients, metrics))  # Outside `grad`, where it would count each replica twice.
        updates, moments = optimizer.update(gradients, state.optimizer, state.variables["params"], **state.rates)
        variables = state.variables | changed | {"params": optax.apply_updates(state.variables["params"], updates)}

        metrics["gradient_norm"] = optax.tree.norm(gradients)
        healthy = (state.diverged > 0) | jnp.isfinite(metrics["loss"] + metrics["gradient_norm"])
        diverged = jnp.where(healthy, state.diverged, state.step + 1)
        return State(state.step + 1, variables, moments, diverged, state.rates), metrics

    return step


def _sum_over_parts(function: Callable[[Batch], Any], batch: Batch, count: int) -> Any:
    if count == 1:
        return function(batch)
    # Every part takes each count-th row, so that its rows stay on the devices that they are on.
    parts = jax.tree.map(lambda array: array.reshape(-1, count, *array.shape[1:]).swapaxes(0, 1), batch)
    function = jax.jit(function)  # Traced once, for its shapes and for the loop.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, jax.tree.map(lambda array: array[0], parts)))
    return jax.lax.scan(lambda total, part: (jax.tree.map(jnp.add, total, function(part)), None), zeros, parts)[0]
