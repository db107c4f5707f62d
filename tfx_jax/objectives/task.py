"""What the fine-tuning tasks share: a `Classifier`, labels, and a way back from its logits to the user's text."""

import abc
import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float

from tfx_jax.batch import AllSum, Batch
from tfx_jax.console import say_once
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Example, Examples, Noiseless, RowShape
from tfx_jax.data.files import Record
from tfx_jax.errors import UserError, require
from tfx_jax.models.config import training_flops
from tfx_jax.models.networks import Classifier
from tfx_jax.objectives.base import Objective, Setting, Sums, label_sums


class Encoded(NamedTuple):
    examples: list[Example]  # A long record gives several.
    decode: Callable[[list[Float[np.ndarray, "t labels"]]], list[Any]]  # Their logits -> a prediction for each record.


class Task(Objective):
    architectures = ("encoder", "decoder", "prefix_lm", "encoder_decoder")
    targets: ClassVar[dict[str, type]] = {"label": np.int32}
    pooled: ClassVar[bool] = False

    def __init__(self, setting: Setting, labels: tuple[str, ...] = ()) -> None:
        super().__init__(setting)
        self.labels = labels
        self._ids = {spelling(label): i for spelling in (str.casefold, str) for i, label in enumerate(labels)}

    @abc.abstractmethod
    def encode(self, records: list[Record], labelled: bool) -> Encoded: ...

    @property
    def num_outputs(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def network(self) -> Classifier:
        return Classifier(self.setting.model, self.num_outputs, self.pooled)

    @property
    def row_shape(self) -> RowShape:
        """Only a pooled task uses a decoder after an encoder, and then both read the same text."""
        length = self.setting.length
        return RowShape(length, length * (self.pooled and self.setting.model.has_source), self.targets)

    def prepare(self, corpus: Corpus) -> Examples:
        records = list(corpus)
        examples = self.encode(records, labelled=True).examples
        return Examples(
            shape=self.row_shape,
            make=Noiseless(lambda index, epoch: examples[index]),
            sizes=np.array([[len(example.tokens)] for example in examples]),
            room=(self.setting.length,),
            records=len(records),
        )

    def loss(self, network: Classifier, batch: Batch, all_sum: AllSum) -> Sums:
        return self.sums(network(batch.sequence, batch.source, all_sum), batch)

    def sums(self, logits: Float[Array, "b t labels"], batch: Batch) -> Sums:
        return {"label": label_sums(logits, batch.targets["label"])}

    def flops_per_row(self) -> float:
        return training_flops(self.setting.model, self.setting.length, self.setting.length * self.pooled)

    def room(self, num_texts: int) -> int:
        """How many tokens of text a row has room for."""
        room = self.setting.length - self.tokenizer.frame_size(num_texts)
        require(room >= 2 * num_texts, f"data.length ({self.setting.length}) is too small to hold any text. Raise it.")
        return room

    def label_id(self, label: str, place: str) -> int:
        """Where labels have names, a number in the data is an index into them."""
        label = label.strip()
        if (found := self._ids.get(label, self._ids.get(label.casefold()))) is not None:
            return found
        if label.isdecimal() and int(label) < len(self.labels) and not any(map(str.isdecimal, self.labels)):
            return int(label)
        if not label:
            raise UserError(f"{place}: the label is empty. Fill it in, or remove the row.")
        raise UserError(
            f"{place}: the label {label!r} was not in the training data, which has: {', '.join(self.labels[:30])}. "
            "Correct it, or add examples of it there."
        )


def label_names(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct labels, with numbers in their order. Those that differ only in case take the commonest spelling."""
    counts = collections.Counter(filter(None, map(str.strip, labels)))
    names: dict[str, str] = {}
    for spelling, count in counts.most_common():
        if (name := names.setdefault(spelling.casefold(), spelling)) != spelling:
            say_once(f"Reading the label {spelling!r} ({count} times) as {name!r}.")
    require(len(names) > 1, f"The training data has only the labels {list(names.values())}. Check data.columns.")
    return tuple(sorted(names.values(), key=lambda name: (int(name) if name.isdecimal() else np.inf, name.casefold())))
