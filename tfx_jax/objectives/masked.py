"""Masked language modelling (Devlin et al. 2019, section 3.1), as in BERT, ALBERT and RoBERTa."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from tfx_jax.batch import AllSum, Batch, Sequence, Target, already_summed
from tfx_jax.config import Count, NonNegative, Share
from tfx_jax.console import say_once
from tfx_jax.data.chunks import Sentences
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Example, Examples, RowShape
from tfx_jax.data.store import tokenize
from tfx_jax.data.tokenizer import Ids, Tokenizer
from tfx_jax.data.tokenizer_training import Needs
from tfx_jax.errors import require
from tfx_jax.models.config import training_flops
from tfx_jax.objectives.base import Objective, Setting, Sums, label_sums
from tfx_jax.objectives.sentence_pairs import draw_pair


@dataclass(frozen=True, kw_only=True)
class MaskedConfig:
    rate: Share = 0.15  # Of the tokens that are predicted.
    mask_share: NonNegative = 0.8  # Of those, the share that is shown as the mask token,
    random_share: NonNegative = 0.1  # and the share shown as a random token. The rest are shown as they are.
    whole_words: bool = False
    copies: Count | None = None  # Static masking: the noise repeats after this many epochs. None is dynamic.
    pairs: Literal["none", "next_sentence", "sentence_order"] = "none"

    def __post_init__(self) -> None:
        require(self.mask_share + self.random_share <= 1, "objective.masked's two shares add up to more than 1.")

    def predictions(self, length: Any) -> Any:
        return np.minimum(np.maximum(np.rint(self.rate * length), 1), length).astype(int)


def mask_tokens(
    tokens: Ids, starts_word: Bool[np.ndarray, " n"], rng: np.random.Generator, cfg: MaskedConfig, tokenizer: Tokenizer
) -> tuple[Ids, Int[np.ndarray, " m"]]:
    """The noised tokens and where to predict. Special tokens are never chosen, and never put in."""
    ordinary = np.flatnonzero(~tokenizer.is_special[tokens])
    count = cfg.predictions(len(ordinary))
    if cfg.whole_words:
        words = np.maximum(np.cumsum(starts_word[ordinary]) - starts_word[ordinary[:1]].sum(), 0)
        sizes = np.bincount(words)
        taken = np.zeros(len(sizes), bool)
        for word in rng.permutation(len(sizes)):
            if sizes[word] <= count:
                taken[word], count = True, count - sizes[word]
            if not count:
                break
        chosen = ordinary[taken[words]]
    else:
        chosen = rng.permutation(ordinary)[:count]
    # Fine-tuning data has no masks, so some targets show a random token, and some their own.
    draw = rng.random(len(chosen))
    random = tokenizer.ordinary_ids[rng.integers(len(tokenizer.ordinary_ids), size=len(chosen))]
    noised = tokens.copy()
    noised[chosen] = np.where(draw < cfg.mask_share + cfg.random_share, random, tokens[chosen])
    noised[chosen[draw < cfg.mask_share]] = tokenizer.mask
    return noised, chosen


class Masked(Objective):
    architectures = ("encoder",)
    requirement = "filling in a mask takes the text on both sides; for a decoder, see span or denoising"
    needs = Needs(opening=True, mask=True)

    def __init__(self, setting: Setting, cfg: MaskedConfig) -> None:
        super().__init__(setting)
        self.cfg = cfg
        self.most_predictions = int(cfg.predictions(setting.length)) + 1

    @property
    def row_shape(self) -> RowShape:
        return RowShape(
            self.setting.length, 0, {name: np.int32 for name in ("masked", self.cfg.pairs) if name != "none"}
        )

    def prepare(self, corpus: Corpus) -> Examples:
        """Runs of whole sentences from one document. Short ones share a row, but do not see each other."""
        cfg, tokenizer, paired = self.cfg, self.tokenizer, self.cfg.pairs != "none"
        frame_size = tokenizer.frame_size(1 + paired)
        limit = self.setting.length - frame_size
        require(limit > 1, f"data.length must be at least {frame_size + 2} to hold any text.")
        documents = tokenize(corpus, tokenizer, boundaries=True)
        sentences = Sentences(documents)
        chunks = sentences.chunks(limit)
        require(len(chunks), f"{corpus}: holds nothing that the tokenizer can read.")
        lengths = chunks[:, 1] - chunks[:, 0]
        if paired:
            self._check_pairs(corpus, sentences, chunks)
        if cfg.pairs == "next_sentence":  # A false second text may fill what a true one could have.
            lengths = np.where(np.isin(chunks[:, 1] + 1, documents.offsets), lengths, limit)

        def make(index: int, epoch: int, rng: np.random.Generator) -> Example:
            chunk = tuple(chunks[index].tolist())
            spans, label = draw_pair(cfg.pairs, sentences, chunk, lengths[index], rng) if paired else ([chunk], None)
            framed = tokenizer.frame(*(documents.tokens[start:end] for start, end in spans))
            starts_word = np.ones(len(framed.tokens), bool)
            for at, (start, end) in zip(framed.starts, spans, strict=True):
                starts_word[at + 1 : at + end - start] = documents.starts_word[start + 1 : end]
            noised, chosen = mask_tokens(framed.tokens, starts_word, rng, cfg, tokenizer)
            targets: dict[str, tuple[Any, Any]] = {"masked": (chosen, framed.tokens[chosen])}
            return Example(noised, targets if label is None else targets | {cfg.pairs: (0, label)}, framed.type_ids)

        return Examples(
            shape=self.row_shape,
            make=make,
            sizes=np.stack([lengths + frame_size, cfg.predictions(lengths)], 1),
            room=(self.setting.length, self.most_predictions),
            records=len(documents),
            copies=cfg.copies,
        )

    def loss(self, network: Any, batch: Batch, all_sum: AllSum) -> Sums:
        hidden = self.masked_hidden(network, batch.sequence, all_sum)
        at, target = self.predicted(batch)
        features, vocabulary = network.features(jnp.take_along_axis(hidden, at[..., None], 1))
        sums = {"masked": {"loss": self.vocabulary_loss(network, features, vocabulary, target)}}
        if self.cfg.pairs != "none":
            sums[self.cfg.pairs] = label_sums(network.relate(hidden), batch.targets[self.cfg.pairs])
        return sums

    def masked_hidden(
        self, network: Any, sequence: Sequence, all_sum: AllSum = already_summed
    ) -> Float[Array, "b t d"]:
        """The states from which masked tokens are predicted."""
        return network.backbone.encode(sequence, all_sum)

    def predicted(self, batch: Batch) -> tuple[Int[Array, "b m"], Target]:
        """The masked positions of each row and their target, so that only they meet the vocabulary."""
        target = batch.targets["masked"]
        at = jnp.argsort(-target.weights, axis=1)[:, : self.most_predictions]
        return at, jax.tree.map(lambda array: jnp.take_along_axis(array, at, 1), target)

    def flops_per_row(self) -> float:
        return training_flops(self.setting.model, self.setting.length, predictions=self.most_predictions)

    def _check_pairs(self, corpus: Corpus, sentences: Sentences, chunks: Int[np.ndarray, "n 2"]) -> None:
        alone = np.sum(
            sentences.starts.searchsorted(chunks[:, 0], "right") == sentences.starts.searchsorted(chunks[:, 1])
        )
        advice = "Give more or longer documents, raise data.length, or set objective.masked.pairs=none."
        require(
            alone < len(chunks), f"{corpus}: no two sentences of a document fit one row, so no pair is true. {advice}"
        )
        require(
            self.cfg.pairs != "next_sentence" or (len(chunks) > 1 and sentences.starts[-1] >= chunks[0, 1]),
            f"{corpus}: is too short to take a false next sentence from. Give more text, or hold more out.",
        )
        if alone:
            say_once(f"{corpus}: {alone} of {len(chunks)} examples are a single sentence, and are only masked.")
