"""T5's span corruption (Raffel et al. 2020, section 3.1.4)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfx_jax.config import Positive, Share
from tfx_jax.data.chunks import even_chunks
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Examples
from tfx_jax.data.store import tokenize
from tfx_jax.data.tokenizer import Ids
from tfx_jax.data.tokenizer_training import Needs
from tfx_jax.errors import require
from tfx_jax.objectives.base import Setting
from tfx_jax.objectives.seq2seq import TextToText


@dataclass(frozen=True, kw_only=True)
class SpanConfig:
    rate: Share = 0.15  # Of the tokens that are dropped.
    mean_length: Positive = 3.0  # Of a dropped span.

    def counts(self, length: Any) -> tuple[Any, Any]:
        """How many tokens are dropped from a text of this length, and in how many spans."""
        dropped = np.maximum(np.rint(length * self.rate), 1).astype(int)
        most = np.minimum(dropped, length - dropped + 1)  # Spans must not touch.
        return dropped, np.minimum(np.maximum(np.rint(dropped / self.mean_length), 1), most).astype(int)

    def lengths(self, length: Any) -> tuple[Any, Any]:
        dropped, spans = self.counts(length)
        return length - dropped + spans, dropped + spans


def corrupt_spans(tokens: Ids, rng: np.random.Generator, cfg: SpanConfig, sentinels: Ids) -> tuple[Ids, Ids]:
    """The text with a sentinel for each dropped span, and the spans, each after its sentinel.

    All layouts are equally likely, where T5's own code always puts a span at the very end. As in that code, and
    unlike the paper's figure, the target has no closing sentinel.
    """
    dropped, spans = cfg.counts(len(tokens))
    dropped_before = np.concatenate([[0], np.sort(rng.permutation(dropped - 1)[: spans - 1]) + 1])
    kept_before = np.sort(rng.permutation(len(tokens) - dropped + 1)[:spans])
    span_of = dropped_before.searchsorted(np.arange(dropped), "right") - 1
    is_dropped = np.zeros(len(tokens), bool)
    is_dropped[np.arange(dropped) + kept_before[span_of]] = True
    tokens = tokens.astype(np.int32)
    return (
        np.insert(tokens[~is_dropped], kept_before, sentinels[:spans]),
        np.insert(tokens[is_dropped], dropped_before, sentinels[:spans]),
    )


class SpanCorruption(TextToText):
    needs = Needs(sentinels=100)

    def __init__(self, setting: Setting, cfg: SpanConfig) -> None:
        super().__init__(setting)
        self.cfg = cfg

    def prepare(self, corpus: Corpus) -> Examples:
        longest, sentinels = self.longest_text(self.cfg.lengths), self.tokenizer.sentinels
        most_spans = self.cfg.counts(np.arange(1, longest + 1))[1].max()
        require(
            most_spans <= len(sentinels),
            f"A row has up to {most_spans} spans, but the tokenizer has {len(sentinels)} sentinels. Shorten the rows "
            "or raise objective.span.mean_length.",
        )
        documents = tokenize(corpus, self.tokenizer)
        spans = even_chunks(documents, longest)

        def make(index: int, rng: np.random.Generator) -> tuple[Ids, Ids]:
            return corrupt_spans(documents.tokens[slice(*spans[index])], rng, self.cfg, sentinels)

        return self.examples(make, *self.cfg.lengths(spans[:, 1] - spans[:, 0]), corpus, len(documents))
