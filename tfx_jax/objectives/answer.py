"""Extractive question answering (Devlin et al. 2019, sections 4.2 and 4.3)."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from tfx_jax.batch import Batch, visible
from tfx_jax.config import Count
from tfx_jax.console import say_once
from tfx_jax.data.annotated import Answer
from tfx_jax.data.chunks import windows
from tfx_jax.data.examples import Example
from tfx_jax.data.files import Record
from tfx_jax.objectives.base import Setting, Sums
from tfx_jax.objectives.task import Encoded, Task


@dataclass(frozen=True, kw_only=True)
class AnswerConfig:
    longest: Count | None = None  # Tokens in a predicted answer. None allows any that fits a window.
    abstain: bool | None = None  # May answer nothing. None is true if the training data has such questions.


class _Window(NamedTuple):
    record: int
    offsets: Int[np.ndarray, "n 2"]  # Of its part of the passage, in characters.
    at: int  # Where that part begins in the example.


class ExtractAnswer(Task):
    """A passage is read in overlapping windows. One that does not hold the answer points at a special token."""

    layout = "question"
    targets: ClassVar[dict[str, type]] = {"start": np.int32, "end": np.int32}
    num_outputs = 2

    def __init__(self, setting: Setting, cfg: AnswerConfig) -> None:
        super().__init__(setting)
        self.cfg = cfg
        opens = self.tokenizer.frame([0], [0]).starts[0] > 0
        self._nowhere = 0 if opens and setting.model.architecture in ("encoder", "encoder_decoder") else -1

    def encode(self, records: list[Record], labelled: bool) -> Encoded:
        texts = list({record.values[0]: None for record in records})
        passages = {
            text: (encoding.ids, np.array(encoding.offsets, int).reshape(-1, 2))
            for text, encoding in zip(texts, self.tokenizer.encode_all(texts, offsets=True), strict=True)
        }
        questions = [encoding.ids for encoding in self.tokenizer.encode_all([record.values[1] for record in records])]
        room = self.room(2)
        examples, readings, too_long = [], [], 0
        for number, (record, question) in enumerate(zip(records, questions, strict=True)):
            question, (tokens, offsets) = question[: room // 2], passages[record.values[0]]
            spans = windows(len(tokens), room - len(question))
            first, last = _tokens_of(record.values[2][0], offsets) if labelled and record.values[2] else (-1, -1)
            if first >= 0 and not any(start <= first and last < end for start, end in spans):
                too_long += 1
            for start, end in spans:
                framed = self.tokenizer.frame(question, tokens[start:end])
                shift, inside = framed.starts[1] - start, start <= first and last < end
                where = (first + shift, last + shift) if inside else (self._nowhere, self._nowhere)
                targets = {name: (at, 1) for name, at in zip(self.targets, where, strict=True) if labelled}
                examples.append(Example(framed.tokens, targets, framed.type_ids))
                readings.append(_Window(number, offsets[start:end], framed.starts[1]))
        if cut := sum(len(question) > room // 2 for question in questions):
            say_once(f"{cut} of {len(records)} questions were cut to half a row. See data.length.")
        if too_long:
            say_once(f"{too_long} of {len(records)} answers are too long for any window to hold. Raise data.length.")

        def decode(outputs: list[Float[np.ndarray, "t 2"]]) -> list[dict[str, Any]]:
            by_record: list[list[tuple[_Window, np.ndarray]]] = [[] for _ in records]
            for window, logits in zip(readings, outputs, strict=True):
                by_record[window.record].append((window, logits))
            return [self._best(record.values[0], read) for record, read in zip(records, by_record, strict=True)]

        return Encoded(examples, decode)

    def sums(self, logits: Float[Array, "b t 2"], batch: Batch) -> Sums:
        """For each end of the answer, a softmax over the positions of its own example."""
        together = visible(batch.sequence, batch.sequence, "full")
        sums = {}
        for name, scores in zip(self.targets, jnp.moveaxis(logits, -1, 0), strict=True):
            normaliser = jax.nn.logsumexp(jnp.where(together, scores[:, None], -1e30), -1)
            sums[name] = {"loss": jnp.sum(batch.targets[name].weights * (normaliser - scores))}
        return sums

    def coefficient(self, target: str) -> float:
        return 0.5

    def _best(self, passage: str, readings: list[tuple[_Window, Float[np.ndarray, "t 2"]]]) -> dict[str, Any]:
        """The span with the highest start and end logits in any window, scored by its probability there."""
        spans, nothing = [], []
        for window, logits in readings:
            normaliser = np.logaddexp.reduce(logits, 0).sum()
            nothing.append((logits[self._nowhere].sum(), normaliser, 0, 0))
            if count := len(window.offsets):
                starts, ends = logits[window.at : window.at + count].T
                extent = np.arange(count) - np.arange(count)[:, None]
                scores = np.where(
                    (extent >= 0) & (extent < (self.cfg.longest or count)), starts[:, None] + ends, -np.inf
                )
                first, last = divmod(scores.argmax(), count)
                spans.append((scores.max(), normaliser, window.offsets[first, 0], window.offsets[last, 1]))
        score, normaliser, start, end = max(spans + [min(nothing)] * bool(self.cfg.abstain or not spans))
        text = passage[start:end]
        start += len(text) - len(text.lstrip())  # A token's span may include the space before it.
        answer = text.strip()
        return dict(
            answer=answer, start=int(start), end=int(start) + len(answer), score=float(np.exp(score - normaliser))
        )


def _tokens_of(answer: Answer, offsets: Int[np.ndarray, "n 2"]) -> tuple[int, int]:
    start = answer.start + len(answer.text) - len(answer.text.lstrip())
    touched = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < answer.start + len(answer.text.rstrip())))
    return (touched.item(0), touched.item(-1)) if len(touched) else (-1, -1)
