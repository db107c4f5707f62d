"""The convolutional baseline: gated convolutions (Dauphin et al. 2017; Gehring et al. 2017), in a stack's place."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from tfx_jax.batch import AllSum, Sequence, already_summed
from tfx_jax.layers.block import Source
from tfx_jax.layers.dense import Dense
from tfx_jax.layers.dropout import dropout
from tfx_jax.layers.stack import Cache, Stack
from tfx_jax.models.config import ModelConfig


class Convolutional(Stack):
    """A decoder's window ends at its token, and an encoder's is centred on it. Every decoder layer attends to the
    source. A window is a dense layer over shifted copies, so that it can stop at the edge of its example.
    """

    cfg: ModelConfig

    def setup(self) -> None:
        super().setup()
        self.convolution = [Dense(2 * self.cfg.width, self.cfg.init, self.cfg.bias) for _ in range(self.num_layers)]

    def __call__(
        self,
        x: Float[Array, "b t e"],
        sequence: Sequence,
        sources: list[Source] | None = None,
        cache: Cache | None = None,
        all_sum: AllSum = already_summed,
    ) -> tuple[Float[Array, "b t d"], Cache]:
        size, length = self.cfg.kernel_size, x.shape[1]
        before = size - 1 if self.mask == "causal" else size // 2

        def widened(array: Array, past: Array | None) -> Array:
            if past is not None:
                return jnp.concatenate([past[:, 1:], array], 1)
            return jnp.pad(array, [(0, 0), (before, size - 1 - before)] + [(0, 0)] * (array.ndim - 2))

        around = jax.tree.map(widened, sequence, cache.sequence if cache else jax.tree.map(lambda _: None, sequence))
        inside = [(around.segments[:, i : i + length] == sequence.segments)[..., None] for i in range(size)]
        x, windows = self.at_width(x), []
        for i, convolve in enumerate(self.convolution):
            self.sow("trace", "hidden", x)
            seen = widened(dropout(self, x, self.cfg.dropout), cache.layers[i] if cache else None)
            shifted = [jnp.where(same, seen[:, j : j + length], 0) for j, same in enumerate(inside)]
            x = (x + nn.glu(convolve(jnp.concatenate(shifted, -1)))) * 0.5**0.5
            if sources:
                x = self.layer[i].consult(x, sequence, sources[i], all_sum)
            windows.append(seen[:, -size:])
        self.sow("trace", "hidden", x)
        return x, Cache(jax.tree.map(lambda array: array[:, -size:], around), windows, jnp.zeros(len(x), int))

    def with_room(self, cache: Cache, new_tokens: int) -> Cache:
        """Each step drops a window's oldest token, so the unread last one is turned round to there."""
        return jax.tree.map(lambda array: jnp.roll(array, 1, axis=min(array.ndim - 1, 1)), cache)
