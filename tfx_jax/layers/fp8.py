"""Matrix products in 8-bit floats (Micikevicius et al. 2022), each operand scaled by its own largest value."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

Scaled = tuple[Array, Float[Array, ""]]


@jax.custom_vjp
def matmul(x: Float[Array, "n i"], kernel: Float[Array, "i o"]) -> Float[Array, "n o"]:
    return _forward(x, kernel)[0]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Scaled, Scaled]]:
    operands = _scaled(x, jnp.float8_e4m3fn), _scaled(kernel, jnp.float8_e4m3fn)
    return _product("ni,io->no", *operands, x.dtype), operands


def _backward(operands: tuple[Scaled, Scaled], gradient: Array) -> tuple[Array, Array]:
    (x, kernel), wide = operands, _scaled(gradient, jnp.float8_e5m2)  # Gradients need range more than precision.
    return _product("no,io->ni", wide, kernel, gradient.dtype), _product("ni,no->io", x, wide, gradient.dtype)


def _scaled(x: Array, dtype: Any) -> Scaled:
    largest = float(jnp.finfo(dtype).max)
    scale = jnp.maximum(jnp.abs(x).max().astype(jnp.float32), 1e-20) / largest
    return jnp.clip(x / scale, -largest, largest).astype(dtype), scale


def _product(spec: str, first: Scaled, second: Scaled, dtype: Any) -> Array:
    """XLA turns a product of operands that are widened and scaled like this into one fp8 call."""
    return jnp.einsum(spec, *(values.astype(dtype) * scale.astype(dtype) for values, scale in (first, second)))


matmul.defvjp(_forward, _backward)
