"""Dropout whose random bits cost almost nothing."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def dropout(module: nn.Module, x: Float[Array, "..."], rate: float) -> Float[Array, "..."]:
    """Inverted dropout (Srivastava et al. 2014), active only when `apply` was given a "dropout" key.

    The bits are MurmurHash3's finaliser of each element's index, keyed at both rounds. XLA fuses that into the
    neighbouring arithmetic, where Threefry would cost more than the layer.
    """
    if rate == 0 or not module.has_rng("dropout"):
        return x
    key = jax.random.key_data(module.make_rng("dropout"))
    bits = key[0]
    for axis in range(x.ndim):  # Axis by axis, as an array that is spread over devices may have over 2**32 elements.
        stride = math.prod(x.shape[axis + 1 :]) * 0x9E3779B1 % 2**32
        bits += jax.lax.broadcasted_iota(jnp.uint32, x.shape, axis) * jnp.uint32(stride)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B) + key[1]
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x * (1 / (1 - rate)), 0)
