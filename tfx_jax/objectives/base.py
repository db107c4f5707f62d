"""What every objective provides: examples, a network, and a loss as sums."""

import abc
import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PRNGKeyArray

from tfx_jax.batch import AllSum, Batch, Target, already_summed
from tfx_jax.config import Count, Rate
from tfx_jax.data.columns import Layout
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Examples, RowShape, collate
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.data.tokenizer_training import Needs
from tfx_jax.errors import require
from tfx_jax.layers.vocabulary import Vocabulary, cross_entropy, log_probability, sampled_cross_entropy
from tfx_jax.models.config import Architecture, ModelConfig, training_flops
from tfx_jax.models.networks import LanguageModel, Network

# For each of the batch's targets: its "loss" and any other measure, summed over the positions that it weights.
Sums = dict[str, dict[str, Array]]
Variables = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """Both apply to losses over the vocabulary, and only in training."""

    label_smoothing: Rate = 0.0
    sampled_softmax: Count | None = None  # How many other tokens each target competes with. None is all of them.

    def __post_init__(self) -> None:
        require(
            not (self.label_smoothing and self.sampled_softmax),
            "objective.label_smoothing needs every logit, so it cannot go with objective.sampled_softmax. "
            "Set objective.label_smoothing=0.",
        )


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What an objective works with, whichever it is."""

    model: ModelConfig
    tokenizer: Tokenizer
    length: int
    source_length: int  # 0 if the model has no source.
    loss: LossConfig = LossConfig()

    @property
    def start_token(self) -> int:
        return self.tokenizer.eos if self.model.start_token is None else self.model.start_token


class Objective(abc.ABC):
    layout: ClassVar[Layout] = "text"
    architectures: ClassVar[tuple[Architecture, ...]]
    requirement: ClassVar[str] = ""  # Why no other architecture will do.
    needs: ClassVar[Needs] = Needs()

    def __init__(self, setting: Setting) -> None:
        self.setting, self.tokenizer = setting, setting.tokenizer

    @abc.abstractmethod
    def prepare(self, corpus: Corpus) -> Examples: ...

    @functools.cached_property
    def network(self) -> Network:
        return LanguageModel(self.setting.model)

    @abc.abstractmethod
    def loss(self, network: Any, batch: Batch, all_sum: AllSum) -> Sums:
        """`network` is bound. It has a "noise" key that all replicas share and, in training, a "dropout" key."""

    @property
    def row_shape(self) -> RowShape:
        return RowShape(self.setting.length, self.setting.source_length, {})

    @property
    def empty_batch(self) -> Batch:
        """One row of padding, for its shapes."""
        return collate([[]], self.row_shape)

    def coefficient(self, target: str) -> float:
        return 1.0

    def flops_per_row(self) -> float:
        setting = self.setting
        return training_flops(setting.model, setting.length, setting.source_length, setting.length)

    def init(self, key: PRNGKeyArray) -> Variables:
        """Exactly the variables that the loss uses."""
        variables = self.network.init(key, method=lambda network: self.loss(network, self.empty_batch, already_summed))
        return {name: collection for name, collection in variables.items() if name != "trace"}

    def apply(
        self, variables: Variables, batch: Batch, keys: dict[str, PRNGKeyArray], all_sum: AllSum = already_summed
    ) -> tuple[Sums, Variables]:
        """The sums, and the collections that changed. A "dropout" key means training."""
        mutable = ["batch_stats"] if "dropout" in keys else []
        return self.network.apply(  # type: ignore[return-value]
            variables, method=lambda network: self.loss(network, batch, all_sum), rngs=keys, mutable=mutable
        )

    def means(self, sums: Sums, counts: dict[str, Any]) -> dict[str, Any]:
        """The whole "loss", and each measure over its target's count, named after the target if there are several."""
        means = {"loss": 0.0}
        for target, measures in sums.items():
            for measure, total in measures.items():
                mean = total / (counts[target] + (counts[target] == 0))
                if measure == "loss":
                    means["loss"] += self.coefficient(target) * mean
                if len(sums) > 1 or measure != "loss":
                    means[f"{target}_{measure}" if len(sums) > 1 else measure] = mean
        return means

    def vocabulary_loss(
        self, network: Network, features: Float[Array, "b t e"], vocabulary: Vocabulary, target: Target
    ) -> Float[Array, ""]:
        cfg = self.setting.loss if network.has_rng("dropout") else LossConfig()
        if cfg.sampled_softmax:
            return sampled_cross_entropy(vocabulary, features, target, network.make_rng("noise"), cfg.sampled_softmax)
        return cross_entropy(vocabulary, features, target, cfg.label_smoothing)


def label_sums(logits: Float[Array, "b t labels"], target: Target) -> dict[str, Array]:
    """Cross-entropy and accuracy over a few labels."""
    measures = {"loss": -log_probability(logits, target.values), "accuracy": logits.argmax(-1) == target.values}
    return jax.tree.map(lambda measure: jnp.sum(target.weights * measure), measures)
