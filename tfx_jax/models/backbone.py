"""A token table under an encoder, a decoder, or both."""

import flax.linen as nn
from jax import Array
from jaxtyping import Float

from tfx_jax import sharding
from tfx_jax.batch import AllSum, Sequence, already_summed
from tfx_jax.layers.block import Source
from tfx_jax.layers.stack import Cache, Stack
from tfx_jax.models.config import ModelConfig
from tfx_jax.models.convolutional import Convolutional
from tfx_jax.models.recurrent import Recurrent

STACKS: dict[str, type[Stack]] = {
    "transformer": Stack,
    "rnn": Recurrent,
    "lstm": Recurrent,
    "convolution": Convolutional,
}


class Backbone(nn.Module):
    cfg: ModelConfig

    def setup(self) -> None:
        cfg = self.cfg
        assert cfg.vocab_size is not None
        self.tokens = nn.Embed(cfg.vocab_size, cfg.embedding_width, embedding_init=cfg.init.table)
        stack = STACKS[cfg.kind]
        self.encoder = stack(cfg, cfg.encoder_depth, "full")
        self.decoder = stack(cfg, cfg.num_layers, cfg.mask)

    def __call__(
        self, sequence: Sequence, source: Sequence | None = None, all_sum: AllSum = already_summed
    ) -> Float[Array, "b t d"]:
        """The last hidden states. Given no source, an encoder-decoder runs its encoder alone."""
        if self.cfg.architecture == "encoder" or (self.cfg.has_source and source is None):
            return self.encode(sequence, all_sum)
        return self.decode(sequence, self.read_source(source))[0]

    def embed(self, stack: Stack, sequence: Sequence, all_sum: AllSum = already_summed) -> Float[Array, "b t e"]:
        vectors = sharding.look_up(self.tokens.embedding, sequence.tokens)
        return stack.embed(vectors.astype(self.cfg.compute_dtype), sequence, all_sum)

    def encode(self, sequence: Sequence, all_sum: AllSum = already_summed) -> Float[Array, "b t d"]:
        return self.encoder(self.embed(self.encoder, sequence, all_sum), sequence, all_sum=all_sum)[0]

    def read_source(self, source: Sequence | None) -> list[Source] | None:
        return None if source is None else self.decoder.read_source(self.encode(source), source)

    def decode(
        self, sequence: Sequence, sources: list[Source] | None, cache: Cache | None = None
    ) -> tuple[Float[Array, "b t d"], Cache]:
        return self.decoder(self.embed(self.decoder, sequence), sequence, sources, cache)
