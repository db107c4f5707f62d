"""A trained model, as Python users hold it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from tfx_jax import config
from tfx_jax.data.examples import Example
from tfx_jax.data.files import Record
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.errors import require
from tfx_jax.models.networks import Network
from tfx_jax.objectives.base import Objective, Variables
from tfx_jax.objectives.causal import Causal
from tfx_jax.objectives.classify import Classify
from tfx_jax.objectives.seq2seq import TextToText
from tfx_jax.pipeline import insight, prediction
from tfx_jax.pipeline.generation import Generator

Texts = str | Iterable[str]


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """Methods that take texts return a list with one result for each. One string counts as a list of one."""

    objective: Objective
    variables: Variables  # "params" and, with batch norm, "batch_stats".
    decoding: DecodingConfig = DecodingConfig()
    prefix: str = ""  # The task prefix it was trained with, which inputs get unless they have it.

    @property
    def module(self) -> Network:
        """A plain Flax module: `module.apply({"params": params}, Sequence.of(tokens))` gives logits."""
        return self.objective.network

    @property
    def params(self) -> dict[str, Any]:
        return self.variables["params"]

    @property
    def tokenizer(self) -> Tokenizer:
        return self.objective.tokenizer

    def generate(self, prompts: Texts, *, places: list[str] | None = None, **options: Any) -> list[str]:
        """The new text for each prompt. `options` are the keys of `decoding`; `places` name prompts in errors."""
        ids = self._ids(map(self.prefixed, _listed(prompts)))
        return self.generator(**options).texts(ids, places or [f"Prompt {i + 1}" for i in range(len(ids))])

    def stream(self, prompt: str, **options: Any) -> Iterator[str]:
        """The same text as `generate`, a token at a time. With beams it comes all at once."""
        return self.generator(**options).stream(self._ids([self.prefixed(prompt)])[0])

    def predict(
        self, texts: Texts, pairs: Texts | None = None, *, embed: bool = False, places: list[str] | None = None
    ) -> list[prediction.Prediction]:
        """Fills masks, classifies, tags or answers, as the head decides. For a question, the pair is its passage."""
        columns = [_listed(texts), *([] if pairs is None else [_listed(pairs)])]
        require(len(columns[0]) == len(columns[-1]), f"There are {len(columns[0])} texts but {len(columns[-1])} pairs.")
        if isinstance(self.objective, Classify) and not embed:
            columns[0] = [self.prefixed(text) for text in columns[0]]
        places = places or [f"Text {i + 1}" for i in range(len(columns[0]))]
        inputs = [Record(tuple(values), place) for place, *values in zip(places, *columns, strict=True)]
        work = prediction.embed if embed else prediction.predict
        return work(self.objective, self.variables, inputs) if inputs else []

    def score(self, texts: Texts, sources: Texts | None = None) -> list[Float[np.ndarray, " t"]]:
        """The log-probability of each token. A language model reads a text as a document, after end-of-text; a model
        with a source scores it as a target, with the tokens that frame it.
        """
        source_ids = None if sources is None else self._ids(map(self.prefixed, _listed(sources)))
        ids = self._ids(_listed(texts))
        return insight.score(self.objective, self.variables, ids, source_ids) if ids else []

    def trace(self, text: str, target: str | None = None) -> insight.Trace:
        """Tokens, hidden states, attention weights and probabilities. A missing `target` is generated."""
        objective, (ids,) = self.objective, self._ids([self.prefixed(text)])
        if isinstance(objective, TextToText):
            target = self.generate(text)[0] if target is None else target
            example = objective.example(np.array(ids, int), np.array(self._ids([target])[0], int))
        elif isinstance(objective, Causal):
            example = Example(np.array(self.tokenizer.as_prompt(ids)))
        elif isinstance(objective, Classify):
            example = objective.encode([Record((self.prefixed(text),), "The text")], labelled=False).examples[0]
        else:
            example = Example(self.tokenizer.framed(ids))
        return insight.trace(objective, self.variables, example)

    def generator(self, **options: Any) -> Generator:
        """Asking for beams turns the model's own sampling off, and asking to sample turns its beams off."""
        asked = config.from_mapping(DecodingConfig, options)
        if asked.beams > 1:
            options = {"temperature": 0} | options
        elif asked.temperature or (asked.temperature is None and (asked.top_k or asked.top_p < 1)):
            options = {"beams": 1, "temperature": self.decoding.temperature or 1.0} | options
        return Generator(self.objective, self.variables, config.replace(self.decoding, options))

    def prefixed(self, text: str) -> str:
        return text if text.startswith(self.prefix) or not text.strip() else self.prefix + text

    def _ids(self, texts: Iterable[str]) -> list[list[int]]:
        if isinstance(self.objective, TextToText):  # As the readers of pairs do.
            texts = map(str.strip, texts)
        return [encoding.ids for encoding in self.tokenizer.encode_all(list(texts), specials=True)]


def _listed(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
