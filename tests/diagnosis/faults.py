"""Components with planted faults, as a user would write them."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp

import tfx_jax


class LeakingMask(tfx_jax.Attention):
    def weigh(self, scores, allowed):
        return super().weigh(scores, allowed | jnp.roll(allowed, 1, -1))


class DeadParameter(tfx_jax.Attention):
    def setup(self):
        super().setup()
        self.unused = self.param("unused", nn.initializers.ones, (3,))


class WrongCache(tfx_jax.Positions):
    """Counts from the start of what it is given, which with a cache is always the newest token."""

    def add(self, x, positions):
        return x + jnp.sin(positions * (x.shape[1] > 1))[..., None] * jnp.arange(x.shape[-1])


class Unshifted(tfx_jax.Causal):
    def prepare(self, corpus, stride=None):
        examples = super().prepare(corpus, stride)

        def make(*arguments):
            tokens = examples.make(*arguments).tokens
            return tfx_jax.Example(tokens, {"next": (slice(None), tokens)})

        return dataclasses.replace(examples, make=make)
