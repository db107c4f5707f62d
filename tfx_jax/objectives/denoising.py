"""BART's denoising (Lewis et al. 2020, section 2.2): restore a text from any mix of five noises."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from tfx_jax.config import Positive, Rate
from tfx_jax.data.chunks import Sentences
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Examples
from tfx_jax.data.store import tokenize
from tfx_jax.data.tokenizer import Ids
from tfx_jax.data.tokenizer_training import Needs
from tfx_jax.errors import require
from tfx_jax.objectives.base import Setting
from tfx_jax.objectives.seq2seq import TextToText


@dataclass(frozen=True, kw_only=True)
class DenoisingConfig:
    """The defaults are those of the released BART. Each rate is a share of the original tokens."""

    masking: Rate = 0.0
    deletion: Rate = 0.0
    infilling: Rate = 0.3
    mean_span: Positive = 3.0  # Of the Poisson distribution that infilled spans follow.
    permutation: bool = True  # Shuffles the sentences.
    rotation: bool = False  # Starts the text at a random token.

    def __post_init__(self) -> None:
        require(
            self.masking + self.deletion + self.infilling <= 1, "The rates in objective.denoising add up to over 1."
        )

    def longest_source(self, length: Any) -> Any:
        """Empty spans make a text longer, and `infill` lets them do so by one token at most."""
        return length + (self.infilling > 0)


def add_noise(
    tokens: Ids,
    sentence_starts: Int[np.ndarray, " n"],
    rng: np.random.Generator,
    cfg: DenoisingConfig,
    mask_id: int,
    is_special: Bool[np.ndarray, " v"],
) -> Ids:
    """`sentence_starts` leaves out the first sentence. Special tokens are neither masked nor deleted."""
    tokens = tokens.astype(np.int32)
    if cfg.permutation:
        sentences = np.split(tokens, sentence_starts)
        tokens = np.concatenate([sentences[i] for i in rng.permutation(len(sentences))])
    if cfg.rotation:
        tokens = np.roll(tokens, -rng.integers(len(tokens)))
    # Rounding at random keeps the rates right for short texts too.
    rates = np.array([cfg.infilling, cfg.masking, cfg.deletion])
    infilled, masked, deleted = (rates * np.sum(~is_special[tokens]) + rng.random(3)).astype(int)
    if infilled:
        tokens = infill(tokens, rng, infilled, cfg.mean_span, mask_id, is_special)
    if masked or deleted:
        chosen = rng.permutation(np.flatnonzero(~is_special[tokens]))
        tokens[chosen[:masked]] = mask_id
        tokens = np.delete(tokens, chosen[masked : masked + deleted])
    return tokens


def infill(
    tokens: Ids, rng: np.random.Generator, count: int, mean: float, mask_id: int, is_special: Bool[np.ndarray, " v"]
) -> Ids:
    """Replaces spans that hold `count` ordinary tokens in all with one mask each. An empty span inserts a mask."""
    ordinary = np.flatnonzero(~is_special[tokens])
    ends = np.cumsum(rng.poisson(mean, count + 1))
    ends = np.append(ends[ends < count][: min(count, len(ordinary) - count)], count)
    hidden_before = np.concatenate([[0], ends[:-1]])
    kept_before = np.sort(rng.permutation(len(ordinary) - count + 1)[: len(ends)])  # Distinct, so spans never touch.
    hidden = ordinary[np.arange(count) + kept_before[ends.searchsorted(np.arange(count), "right")]]
    starts = ordinary[kept_before + hidden_before]
    return np.insert(np.delete(tokens, hidden), starts - hidden.searchsorted(starts), mask_id)


class Denoising(TextToText):
    needs = Needs(opening=True, mask=True)

    def __init__(self, setting: Setting, cfg: DenoisingConfig) -> None:
        super().__init__(setting)
        self.cfg = cfg

    def prepare(self, corpus: Corpus) -> Examples:
        tokenizer, cfg = self.tokenizer, self.cfg
        documents = tokenize(corpus, tokenizer, boundaries=True)
        sentences = Sentences(documents)
        spans = sentences.chunks(self.longest_text(lambda n: (cfg.longest_source(n), n)))
        lengths = spans[:, 1] - spans[:, 0]

        def make(index: int, rng: np.random.Generator) -> tuple[Ids, Ids]:
            assert tokenizer.mask is not None
            start, end = spans[index].tolist()
            text = documents.tokens[start:end]
            starts = sentences.inside(start, end) - start
            return add_noise(text, starts, rng, cfg, tokenizer.mask, tokenizer.is_special), text

        return self.examples(make, cfg.longest_source(lengths), lengths, corpus, len(documents))
