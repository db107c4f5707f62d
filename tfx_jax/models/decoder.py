"""A language model as a `protocols.Decoder`: the training modules, run with a cache."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from tfx_jax.batch import Batch, Sequence
from tfx_jax.layers.block import Source
from tfx_jax.layers.stack import Cache
from tfx_jax.models.networks import LanguageModel

# The cache, and the last token's position, segment and type, from which the next token's follow.
State = tuple[Cache, Sequence]


@dataclass(frozen=True)
class CachedDecoder:
    network: LanguageModel
    variables: dict[str, Any]

    def start(self, batch: Batch, new_tokens: int) -> tuple[list[Source] | None, State]:
        backbone, prompts = self.network.bind(self.variables).backbone, batch.sequence.replace(packed=True)
        sources = backbone.read_source(batch.source)
        # The last token is for the first step. It stays as padding, to keep shapes whole.
        _, cache = backbone.decode(prompts.replace(segments=jnp.asarray(prompts.segments).at[:, -1].set(0)), sources)
        cache = backbone.decoder.with_room(cache, new_tokens)
        return sources, (cache, jax.tree.map(lambda a: a[:, -1:], prompts))

    def step(
        self, shared: list[Source] | None, state: State, tokens: Int[Array, " b"]
    ) -> tuple[Float[Array, "b v"], State]:
        network, (cache, place) = self.network.bind(self.variables), state
        hidden, cache = network.backbone.decode(place.replace(tokens=tokens[:, None]), shared, cache)
        return network.logits(hidden[:, 0]), (cache, place.replace(positions=place.positions + 1))
