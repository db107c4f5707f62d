"""Cutting documents into parts that fit a model."""

import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from tfx_jax.data.cache import fingerprint_of, remembered
from tfx_jax.data.store import Documents

Spans = Int[np.ndarray, "n 2"]  # Starts and ends in `Documents.tokens`.


def even_chunks(documents: Documents, limit: int) -> Spans:
    """Runs of `limit` tokens, and what is left of each document."""
    counts = -(-documents.lengths // limit)
    owners = np.repeat(np.arange(len(documents)), counts)
    starts = documents.offsets[owners] + limit * (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners])
    return np.stack([starts, np.minimum(starts + limit, documents.offsets[owners + 1] - 1)], 1)


class Sentences:
    """Where the sentences of documents start and end."""

    def __init__(self, documents: Documents) -> None:
        self.documents = documents
        self.starts = documents.sentence_starts

    def document_at(self, position: int) -> tuple[int, int]:
        after = self.documents.offsets.searchsorted(position, "right")
        return self.documents.offsets.item(after - 1), self.documents.offsets.item(after) - 1

    def fill(self, start: int, limit: int) -> int:
        """The end of as many whole sentences of one document as fit `limit`. One that is too long alone is cut."""
        if (end := self.document_at(start)[1]) <= start + limit:
            return end
        end = self.starts.item(self.starts.searchsorted(start + limit, "right") - 1)
        return end if start < end <= start + limit else start + limit

    def inside(self, start: int, end: int) -> Int[np.ndarray, " n"]:
        """The starts of the sentences that follow another within a span."""
        return self.starts[self.starts.searchsorted(start, "right") : self.starts.searchsorted(end)]

    def chunks(self, limit: int) -> Spans:
        def spans() -> Iterator[tuple[int, int]]:
            for start, after in itertools.pairwise(map(int, self.documents.offsets)):
                while start < after - 1:
                    yield start, (start := self.fill(start, limit))

        return remembered(fingerprint_of("chunks", self.documents.key, limit), lambda: np.fromiter(spans(), (int, 2)))


def windows(length: int, room: int) -> list[tuple[int, int]]:
    """Spans of at most `room` that cover `length`, each overlapping the one before by at least half."""
    last = max(length - room, 0)
    return [(start, min(start + room, length)) for start in [*range(0, last, max(room // 2, 1)), last]]
