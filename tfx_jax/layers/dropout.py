"""Dropout whose random bits cost almost nothing."""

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
    bits = jnp.arange(x.size, dtype=jnp.uint32).reshape(x.shape) * jnp.uint32(0x9E3779B1) + key[0]
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B) + key[1]
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(int(rate * 2**32)), x * (1 / (1 - rate)), 0)
