"""Next-token prediction (Radford et al. 2018, eq. 1)."""

import dataclasses

import numpy as np

from tfx_jax.batch import AllSum, Batch
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Example, Examples, Noiseless, RowShape
from tfx_jax.data.store import tokenize
from tfx_jax.errors import require
from tfx_jax.models.networks import LanguageModel
from tfx_jax.objectives.base import Objective, Sums


class NextToken(Objective):
    """The loss of every objective that writes text."""

    @property
    def row_shape(self) -> RowShape:
        return RowShape(self.setting.length, self.setting.source_length, {"next": np.int32})

    def loss(self, network: LanguageModel, batch: Batch, all_sum: AllSum) -> Sums:
        features, vocabulary = network.features(network.backbone(batch.sequence, batch.source))
        return {"next": {"loss": self.vocabulary_loss(network, features, vocabulary, batch.targets["next"])}}


class Causal(NextToken):
    architectures = ("decoder",)
    requirement = "any other would see the tokens that it is to predict, or would have no source to read"

    def prepare(self, corpus: Corpus, stride: int | None = None) -> Examples:
        """Windows on the stream of documents, which predict each token once an epoch.

        The stream is a ring, so the first token is predicted from the last end-of-text. Each epoch turns the ring by
        the golden ratio of a window, so that the windows do not repeat. With a `stride` they overlap, and each
        predicts only what the one before did not.
        """
        documents, length = tokenize(corpus, self.tokenizer), self.setting.length
        stream, turn, step = documents.tokens, round(0.618 * length) | 1, stride or length
        require(0 < step <= length, f"stride is {stride}, but must be from 1 to the model's {length} tokens.")

        def make(index: int, epoch: int) -> Example:
            start = (index * step + epoch * turn % length - 1) % len(stream)
            count, seen = min(length, len(stream) - index * step), (length - step) * (index > 0)
            end = start + count + 1
            window = stream[start:end]
            if end > len(stream):
                window = np.append(window, stream[0 : end - len(stream)])
            return Example(window[:-1], {"next": (slice(seen, None), window[seen + 1 :])})

        return Examples(
            shape=dataclasses.replace(self.row_shape, packed=False),
            make=Noiseless(make),
            sizes=np.broadcast_to(length, (1 + -(-max(len(stream) - length, 0) // step), 1)),
            room=(length,),
            records=len(documents),
            num_bytes=documents.num_bytes,
        )
