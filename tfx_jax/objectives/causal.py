"""Next-token prediction (Radford et al. 2018, eq. 1)."""

import numpy as np

from tfx_jax.batch import AllSum, Batch
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Example, Examples, RowShape
from tfx_jax.data.store import tokenize
from tfx_jax.models.networks import LanguageModel
from tfx_jax.objectives.base import Objective, Sums


class NextToken(Objective):
    """The loss of every objective that writes text."""

    def loss(self, network: LanguageModel, batch: Batch, all_sum: AllSum) -> Sums:
        features, vocabulary = network.features(network.backbone(batch.sequence, batch.source))
        return {"next": {"loss": self.vocabulary_loss(network, features, vocabulary, batch.targets["next"])}}


class Causal(NextToken):
    architectures = ("decoder",)
    requirement = "any other would see the tokens that it is to predict, or would have no source to read"

    def prepare(self, corpus: Corpus) -> Examples:
        """Consecutive windows on the stream of documents, which predict each token once an epoch.

        The stream is a ring, so the first token is predicted from the last end-of-text. Each epoch turns the ring by
        the golden ratio of a window, so that the windows do not repeat.
        """
        documents, length = tokenize(corpus, self.tokenizer), self.setting.length
        stream, turn = documents.tokens, round(0.618 * length) | 1

        def make(index: int, epoch: int, rng: np.random.Generator) -> Example:
            start = index * length + epoch * turn % length - 1
            count = min(length, len(stream) - index * length)
            window = stream[np.arange(start, start + count + 1) % len(stream)]
            return Example(window[:-1], {"next": (slice(None), window[1:])})

        return Examples(
            shape=RowShape(length, 0, {"next": np.int32}, packed=False),
            make=make,
            sizes=np.broadcast_to(length, (-(-len(stream) // length), 1)),
            room=(length,),
            records=len(documents),
            num_bytes=documents.num_bytes,
        )
