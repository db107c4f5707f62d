"""Scores for written text: translations, summaries and extracted answers."""

import collections
import re
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import regex

# Scripts that put no spaces between words. sacreBLEU's `zh` cuts only the first.
_CHINESE, _OTHER_UNSPACED = r"\p{Han}", r"\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED = _CHINESE + _OTHER_UNSPACED
_ROUGES = ("rouge1", "rouge2", "rougeL")
GENERATION_METRICS = ("bleu", "chrf", *_ROUGES, "exact_match")


def generation_metrics(outputs: list[str], references: list[str], bleu_words: str | None = None) -> dict[str, Any]:
    """sacreBLEU with its signature, chrF, and ROUGE F-measures with stemming, from 0 to 100; and exact matches."""
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu.metrics import BLEU, CHRF

    bleu = BLEU(tokenize="none" if bleu_words == "split" else bleu_words or _usual_words(references), force=True)
    rouge = RougeScorer(_ROUGES, tokenizer=_RougeWords())
    pairs = list(zip(references, outputs, strict=True))
    rouges = [rouge.score(*pair) for pair in pairs]
    return {
        "bleu": bleu.corpus_score(outputs, [references]).score,
        "bleu_signature": str(bleu.get_signature()),
        "chrf": CHRF().corpus_score(outputs, [references]).score,
        **{name: 100 * float(np.mean([scores[name].fmeasure for scores in rouges])) for name in _ROUGES},
        "exact_match": float(np.mean([reference == output for reference, output in pairs])),
    }


def _usual_words(references: list[str]) -> str:
    def mostly(scripts: str) -> bool:
        return sum(bool(regex.search(f"[{scripts}]", reference)) for reference in references) > len(references) / 2

    return "char" if mostly(_OTHER_UNSPACED) else "zh" if mostly(_CHINESE) else "13a"


class _RougeWords:
    """`rouge_score`'s own words on English. It would drop every letter outside a to z, and so all of Chinese."""

    def __init__(self) -> None:
        from nltk.stem.porter import PorterStemmer

        self._stem = PorterStemmer().stem

    def tokenize(self, text: str) -> list[str]:
        words = regex.findall(rf"(?V1)[{_UNSPACED}]|[\w--[_{_UNSPACED}]]+", text.lower())
        return [self._stem(word) if len(word) > 3 and word.isascii() else word for word in words]


def squad_metrics(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """Exact match and word F1 against the closest reference (Rajpurkar et al. 2016 and 2018).

    A question with no references is answered by the empty text.
    """
    exact, f1 = [], []
    for output, answers in zip(outputs, references, strict=True):
        ours, theirs = _answer_words(output), [_answer_words(answer) for answer in answers or [""]]
        theirs = [words for words in theirs if words] or [[]]
        exact.append(ours in theirs)
        f1.append(max(_overlap(ours, words) for words in theirs))
    return {"exact_match": float(np.mean(exact)), "f1": float(np.mean(f1))}


def _answer_words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(str.maketrans("", "", string.punctuation))).split()


def _overlap(ours: list[str], theirs: list[str]) -> float:
    shared = (collections.Counter(ours) & collections.Counter(theirs)).total()
    return 2 * shared / (len(ours) + len(theirs)) if ours or theirs else 1.0
