"""The objectives by name, their settings, and what each learns from its training data before it starts."""

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from tfx_jax.components import component
from tfx_jax.config import OR_OWN
from tfx_jax.data.files import Record
from tfx_jax.errors import require
from tfx_jax.objectives.answer import AnswerConfig, ExtractAnswer
from tfx_jax.objectives.base import LossConfig, Objective, Setting
from tfx_jax.objectives.causal import Causal
from tfx_jax.objectives.classify import Classify, Regress
from tfx_jax.objectives.denoising import Denoising, DenoisingConfig
from tfx_jax.objectives.headless import Headless
from tfx_jax.objectives.masked import Masked, MaskedConfig
from tfx_jax.objectives.prefix_lm import PrefixLM
from tfx_jax.objectives.replaced_token import ReplacedToken, ReplacedTokenConfig
from tfx_jax.objectives.seq2seq import Seq2Seq
from tfx_jax.objectives.span import SpanConfig, SpanCorruption
from tfx_jax.objectives.tag import Tag
from tfx_jax.objectives.task import label_names

Name = Literal[
    "causal", "seq2seq", "prefix_lm", "span", "denoising", "masked", "replaced_token",
    "classify", "regress", "tag", "qa", "none",
]  # fmt: skip
# Each objective's class, and the fields of `ObjectiveConfig` that it is given.
OBJECTIVES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "causal": (Causal, ()),
    "seq2seq": (Seq2Seq, ()),
    "prefix_lm": (PrefixLM, ()),
    "span": (SpanCorruption, ("span",)),
    "denoising": (Denoising, ("denoising",)),
    "masked": (Masked, ("masked",)),
    "replaced_token": (ReplacedToken, ("masked", "replaced_token")),
    "classify": (Classify, ("labels",)),
    "regress": (Regress, ()),
    "tag": (Tag, ("labels",)),
    "qa": (ExtractAnswer, ("qa",)),
    "none": (Headless, ()),
}


@dataclass(frozen=True, kw_only=True)
class ObjectiveConfig(LossConfig):
    name: Annotated[Name, OR_OWN] = "causal"
    labels: tuple[str, ...] = ()  # Of `classify` and `tag`. Empty takes them from the training data.
    span: SpanConfig = SpanConfig()
    denoising: DenoisingConfig = DenoisingConfig()
    masked: MaskedConfig = MaskedConfig()
    replaced_token: ReplacedTokenConfig = ReplacedTokenConfig()
    qa: AnswerConfig = AnswerConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.name != "replaced_token" or self.masked.pairs == "none",
            "The replaced_token objective has no head for sentence pairs. Set objective.masked.pairs=none.",
        )

    @property
    def kind(self) -> type[Objective]:
        return objective_named(self.name)

    def build(self, setting: Setting) -> Objective:
        """A user's class is given what the objective that it extends is given."""
        given = dict(OBJECTIVES.values())
        fields = next((given[base] for base in self.kind.__mro__ if base in given), ())
        return _built(self.kind, setting, *(getattr(self, field) for field in fields))

    def check_architecture(self, architecture: str) -> None:
        require(
            architecture in self.kind.architectures,
            f"The {self.name} objective cannot train model.architecture={architecture}: {self.kind.requirement}. "
            f"It works with: {', '.join(self.kind.architectures)}.",
        )

    def fitted_to(self, records: Iterable[Record]) -> "ObjectiveConfig":
        """With what was left to the training data filled in."""
        if issubclass(self.kind, Classify | Tag) and not issubclass(self.kind, Regress) and not self.labels:
            tagged = issubclass(self.kind, Tag)
            labels = (label for values, _ in records for label in (values[-1] if tagged else values[-1:]))
            return dataclasses.replace(self, labels=label_names(labels))
        if issubclass(self.kind, ExtractAnswer) and self.qa.abstain is None:
            abstain = any(not record.values[-1] for record in records)
            return dataclasses.replace(self, qa=dataclasses.replace(self.qa, abstain=abstain))
        return self


def objective_named(name: str) -> type[Objective]:
    return component(name, {name: kind for name, (kind, _) in OBJECTIVES.items()}, Objective)  # type: ignore[type-abstract]


@functools.lru_cache(64)
def _built(kind: Any, *arguments: Any) -> Objective:
    """Compiled programs are found by their objective, so equal settings must give the same object."""
    return kind(*arguments)
