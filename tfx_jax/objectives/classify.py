"""Classification and regression of a text or a pair of texts (Devlin et al. 2019, figure 4a and 4b)."""

import math
import re
import unicodedata
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from tfx_jax.batch import Batch
from tfx_jax.console import say_once
from tfx_jax.data.examples import Example
from tfx_jax.data.files import Record
from tfx_jax.errors import UserError
from tfx_jax.objectives.base import Sums
from tfx_jax.objectives.seq2seq import cut_longer_first
from tfx_jax.objectives.task import Encoded, Task


class Classify(Task):
    """An encoder is read at its first token. A decoder is read at its last, the only one that has seen it all."""

    layout = "labelled"
    pooled = True

    def encode(self, records: list[Record], labelled: bool) -> Encoded:
        model = self.setting.model
        at = 0 if model.architecture == "encoder" else -1
        rows = [record.values[:-1] if labelled else record.values for record in records]
        encodings = iter(self.tokenizer.encode_all([text for row in rows for text in row]))
        examples, cut = [], []
        for record, row in zip(records, rows, strict=True):
            texts, room = [next(encodings).ids for _ in row], self.room(len(row))
            if sum(map(len, texts)) > room:
                lengths = cut_longer_first(len(texts[0]), len(texts[1]), room) if len(row) == 2 else [room]
                texts = [text[:length] for text, length in zip(texts, lengths, strict=True)]
                cut.append(record.place)
            tokens, type_ids, _ = self.tokenizer.frame(*texts)
            targets = {"label": (at, self.target(record.values[-1], record.place))} if labelled else {}
            if model.has_source:  # Both sides read the text (Lewis et al. 2020, section 3.1).
                examples.append(Example(np.insert(tokens[:-1], 0, self.setting.start_token), targets, source=tokens))
            else:
                examples.append(Example(tokens, targets, type_ids))
        if cut:
            say_once(
                f"{len(cut)} of {len(records)} texts were cut to the model's {self.setting.length} tokens "
                f"(data.length). The first is {cut[0]}."
            )
        return Encoded(examples, lambda outputs: [self.prediction(logits[at]) for logits in outputs])

    def target(self, label: str, place: str) -> Any:
        return self.label_id(label, place)

    def prediction(self, logits: Float[np.ndarray, " labels"]) -> dict[str, Any]:
        return {"label": self.labels[logits.argmax()], "score": float(1 / np.exp(logits - logits.max()).sum())}


class Regress(Classify):
    """Squared error on one output."""

    targets: ClassVar[dict[str, type]] = {"label": np.float32}
    num_outputs = 1

    def sums(self, logits: Float[Array, "b t 1"], batch: Batch) -> Sums:
        target = batch.targets["label"]
        return {"label": {"loss": jnp.sum(target.weights * jnp.square(logits[..., 0] - target.values))}}

    def target(self, label: str, place: str) -> float:
        label = unicodedata.normalize("NFKC", label).replace("\N{MINUS SIGN}", "-")
        if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", label):
            raise UserError(f"{place}: the comma in {label!r} could mark decimals or thousands. Write it with a point.")
        try:
            if math.isfinite(score := float(label.replace(",", "."))):
                return score
        except ValueError:
            pass
        raise UserError(f"{place}: the score {label!r} is not a number. Correct it, or check data.columns.")

    def prediction(self, logits: Float[np.ndarray, "1"]) -> dict[str, Any]:
        return {"label": float(logits[0]), "score": float(logits[0])}
