"""Tagging each word (Devlin et al. 2019, figure 4d), which is read at its first token."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from tfx_jax.data.chunks import windows
from tfx_jax.data.examples import Example
from tfx_jax.data.files import Record
from tfx_jax.errors import require
from tfx_jax.objectives.task import Encoded, Task


class Tag(Task):
    """A long sentence is read in overlapping windows, and each word is tagged where it is nearest the middle."""

    layout = "tagged"

    def encode(self, records: list[Record], labelled: bool) -> Encoded:
        distinct = list({word: None for record in records for word in record.values[0]})
        encodings = self.tokenizer.encode_all([f" {word}" for word in distinct], continued=True)
        # A word that the tokenizer drops, such as a zero-width space, still needs a token to be tagged at.
        spelling = {word: item.ids or [self.tokenizer.eos] for word, item in zip(distinct, encodings, strict=True)}
        examples, readings = [], []
        for number, record in enumerate(records):
            words = [spelling[word] for word in record.values[0]]
            tokens = list(itertools.chain.from_iterable(words))
            firsts = np.cumsum([0, *map(len, words)])[:-1]
            tags = self._tag_ids(record) if labelled else None
            spans = windows(len(tokens), self.room(1))
            handovers = [(start + end) // 2 for (_, end), (start, _) in itertools.pairwise(spans)]
            owned = itertools.pairwise(firsts.searchsorted([0, *handovers, len(tokens)]))
            for (start, end), (low, high) in zip(spans, owned, strict=True):
                framed = self.tokenizer.frame(tokens[start:end])
                at = firsts[low:high] - start + framed.starts[0]
                examples.append(Example(framed.tokens, {} if tags is None else {"label": (at, tags[low:high])}))
                readings.append((number, at))

        def decode(outputs: list[Float[np.ndarray, "t labels"]]) -> list[list[str]]:
            tagged: list[list[str]] = [[] for _ in records]
            for (number, at), logits in zip(readings, outputs, strict=True):
                tagged[number] += [self.labels[i] for i in logits[at].argmax(-1)]
            return tagged

        return Encoded(examples, decode)

    def _tag_ids(self, record: Record) -> list[int]:
        words, tags = record.values
        require(len(words) == len(tags), f"{record.place}: has {len(words)} words but {len(tags)} tags.")
        return [self.label_id(tag, f"{record.place} (word {i}, {words[i - 1]!r})") for i, tag in enumerate(tags, 1)]


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """(type, first word, last word) for BIO, IOB1 and BIOES tags, by the rules of CoNLL's scorer.

    Any other tag but `O`, such as a part of speech, is an entity of one word.
    """
    found: list[tuple[str, int, int]] = []
    open_type = None
    for i, tag in enumerate(tags):
        prefix, kind = (tag[0], tag[2:]) if tag[:2] in ("B-", "I-", "E-", "S-") else ("S", tag)
        if prefix in "IE" and kind == open_type:
            found[-1] = (kind, found[-1][1], i)
        elif tag != "O":
            found.append((kind, i, i))
        open_type = kind if prefix in "BI" else None
    return found
