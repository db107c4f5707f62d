"""ELECTRA's replaced-token detection (Clark et al. 2020, section 2)."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int

from tfx_jax.batch import AllSum, Batch, Sequence, already_summed
from tfx_jax.config import Positive, Share
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Example, Examples, RowShape
from tfx_jax.decoding.sampling import draw
from tfx_jax.models.config import training_flops
from tfx_jax.models.networks import ReplacedTokenDetector
from tfx_jax.objectives.base import Setting, Sums
from tfx_jax.objectives.masked import Masked, MaskedConfig


@dataclass(frozen=True, kw_only=True)
class ReplacedTokenConfig:
    replacements: Literal["generator", "uniform"] = "generator"
    generator_size: Share = 0.25  # The generator's width, heads and feed-forward size, relative to the model's.
    weight: Positive = 50.0  # Of the discriminator's loss; the generator's has 1.


class ReplacedToken(Masked):
    requirement = "the discriminator judges each token by the text on both sides"

    def __init__(self, setting: Setting, masked: MaskedConfig, cfg: ReplacedTokenConfig) -> None:
        super().__init__(setting, masked)
        self.detection = cfg

    @functools.cached_property
    def network(self) -> ReplacedTokenDetector:
        model, size = self.setting.model, self.detection.generator_size
        hidden_size = max(round(size * model.feed_forward.hidden_size(model.width)), 1)
        generator = dataclasses.replace(
            model,
            width=max(round(size * model.width), 2),
            num_heads=max(round(size * model.num_heads), 1),
            head_size=model.channels_per_head,
            attention=dataclasses.replace(model.attention, kv_heads=None),
            feed_forward=dataclasses.replace(model.feed_forward, width=hidden_size),
        )
        return ReplacedTokenDetector(model, generator)

    @property
    def row_shape(self) -> RowShape:
        return RowShape(self.setting.length, 0, {"masked": np.int32, "replaced": np.int32})

    def prepare(self, corpus: Corpus) -> Examples:
        """Masked examples. What was replaced is known only on the device, so here that target just counts tokens."""
        masked = super().prepare(corpus)

        def make(index: int, epoch: int, rng: np.random.Generator) -> Example:
            example = masked.make(index, epoch, rng)
            return example._replace(targets={**example.targets, "replaced": (slice(None), 0)})

        return dataclasses.replace(masked, make=make)

    def loss(self, network: ReplacedTokenDetector, batch: Batch, all_sum: AllSum) -> Sums:
        tokens, sums = self.replace_tokens(network, batch, all_sum)
        masked, weights = batch.targets["masked"], batch.targets["replaced"].weights
        replaced = (masked.weights > 0) & (tokens != masked.values)  # A sample that equals the original is original.
        logits = network(batch.sequence.replace(tokens=tokens), all_sum=all_sum)
        sums["replaced"] = {
            "loss": jnp.sum(weights * optax.sigmoid_binary_cross_entropy(logits, replaced)),
            "accuracy": jnp.sum(weights * ((logits > 0) == replaced)),
        }
        return sums

    def replace_tokens(
        self, network: ReplacedTokenDetector, batch: Batch, all_sum: AllSum
    ) -> tuple[Int[Array, "b t"], Sums]:
        """The discriminator's input, and the generator's loss. Ids carry no gradient back to the generator."""
        at, target = self.predicted(batch)
        key, ordinary = network.make_rng("noise"), jnp.asarray(self.tokenizer.ordinary_ids)
        uniform = jax.vmap(lambda row: jax.random.uniform(jax.random.fold_in(key, row), at.shape[1:]))(batch.rows)
        if self.detection.replacements == "uniform":
            samples, sums = ordinary[(uniform * len(ordinary)).astype(int)], {}
        else:
            hidden = self.masked_hidden(network, batch.sequence, all_sum)
            features, vocabulary = network.features(jnp.take_along_axis(hidden, at[..., None], 1))
            sums = {"masked": {"loss": self.vocabulary_loss(network, features, vocabulary, target)}}
            logits = jax.lax.stop_gradient(vocabulary.select(ordinary).logits(features))
            samples = ordinary[jax.vmap(draw)(logits, uniform)]
        tokens = jnp.asarray(batch.sequence.tokens)
        sampled = jnp.put_along_axis(tokens, at, samples, axis=1, inplace=False)
        return jnp.where(batch.targets["masked"].weights > 0, sampled, tokens), sums

    def masked_hidden(
        self, network: ReplacedTokenDetector, sequence: Sequence, all_sum: AllSum = already_summed
    ) -> Float[Array, "b t g"]:
        embedded = network.backbone.embed(network.backbone.encoder, sequence, all_sum)
        return network.generator(embedded, sequence, all_sum=all_sum)[0]

    def coefficient(self, target: str) -> float:
        return self.detection.weight if target == "replaced" else 1.0

    def flops_per_row(self) -> float:
        length = self.setting.length
        generator = training_flops(self.network.generator_cfg, length, predictions=self.most_predictions)
        return training_flops(self.setting.model, length) + generator * (self.detection.replacements == "generator")
