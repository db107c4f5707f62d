"""Writing a target given a source, by teacher forcing (Vaswani et al. 2017), with or without an encoder."""

import bisect
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfx_jax.console import say_once
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Example, Examples
from tfx_jax.data.store import tokenize
from tfx_jax.data.tokenizer import Ids
from tfx_jax.errors import require
from tfx_jax.objectives.causal import NextToken


class TextToText(NextToken):
    """A model without an encoder reads the source as a prefix of the target (Raffel et al. 2020, figure 4)."""

    architectures = ("encoder_decoder", "prefix_lm", "decoder")
    requirement = "an encoder alone cannot write a text"

    def prompt(self, source: Ids | list[int]) -> Example:
        """What the model has read when it writes the first token of the target."""
        return self._join(self.tokenizer.framed(source), self._start, {})

    def example(self, source: Ids, target: Ids) -> Example:
        target = self.tokenizer.framed(target)
        shifted = np.concatenate((self._start, target[:-1]))
        return self._join(self.tokenizer.framed(source), shifted, {"next": (slice(-len(target), None), target)})

    def examples(
        self,
        make: Callable[[int, np.random.Generator], tuple[Ids, Ids]],
        source_lengths: np.ndarray,
        target_lengths: np.ndarray,
        corpus: Corpus,
        records: int,
    ) -> Examples:
        """From a function that gives unframed pairs, and upper bounds on their lengths."""
        require(len(source_lengths), f"{corpus}: holds nothing that the tokenizer can read.")
        return Examples(
            shape=self.row_shape,
            make=lambda index, epoch, rng: self.example(*make(index, rng)),
            sizes=np.stack(self._sizes(source_lengths, target_lengths), 1),
            room=self._room(),
            records=records,
        )

    def longest_text(self, lengths: Callable[[int], tuple[int, int]]) -> int:
        """The most tokens of text that fit a row, given the source and target `lengths` that n tokens turn into."""

        def too_long(n: int) -> bool:
            return bool(np.greater(self._sizes(*lengths(n)), self._room()).any())

        longest = bisect.bisect_left(range(1, 2 * sum(self._room())), True, key=too_long)
        require(longest > 1, "data.length or data.source_length is too small to hold an example. Raise them.")
        return longest

    def _room(self) -> tuple[int, ...]:
        setting = self.setting
        return (setting.source_length, setting.length) if setting.model.has_source else (setting.length,)

    def _sizes(self, source: Any, target: Any) -> tuple[Any, ...]:
        source, target = source + self.tokenizer.frame_size(), target + self.tokenizer.frame_size()
        return (source, target) if self.setting.model.has_source else (source + target,)

    @functools.cached_property
    def _start(self) -> Ids:
        return np.array([self.setting.start_token], np.int32)

    def _join(self, source: Ids, target: Ids, targets: dict[str, Any]) -> Example:
        if self.setting.model.has_source:
            return Example(target, targets, None, source)
        return Example(np.concatenate([source, target]), targets, np.repeat([0, 1], [len(source), len(target)]))


class Seq2Seq(TextToText):
    layout = "pair"

    def prepare(self, corpus: Corpus) -> Examples:
        sources, targets = (tokenize(corpus, self.tokenizer, column) for column in (0, 1))
        self.longest_text(lambda n: (n, n))
        room = [size - taken for size, taken in zip(self._room(), self._sizes(0, 0), strict=True)]
        if self.setting.model.has_source:
            source_lengths, target_lengths = np.minimum(sources.lengths, room[0]), np.minimum(targets.lengths, room[1])
        else:
            source_lengths, target_lengths = cut_longer_first(sources.lengths, targets.lengths, room[0])
        if cut := np.sum((source_lengths < sources.lengths) | (target_lengths < targets.lengths)):
            say_once(
                f"{corpus}: {cut} of {len(sources)} pairs are too long for a row, and were cut to fit. The longest "
                f"source has {sources.lengths.max()} tokens and the longest target {targets.lengths.max()}; "
                "see data.source_length and data.length."
            )

        def make(index: int, rng: np.random.Generator) -> tuple[Ids, Ids]:
            return sources[index][: source_lengths.item(index)], targets[index][: target_lengths.item(index)]

        return self.examples(make, source_lengths, target_lengths, corpus, len(sources))


def cut_longer_first(first: Any, second: Any, room: int) -> tuple[Any, Any]:
    """The lengths of two texts once they share `room`."""
    first = np.minimum(first, np.maximum(room - second, -(-room // 2)))
    return first, np.minimum(second, room - first)
