"""Which examples are in which step. A batch is a function of the seed and the step alone."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from tfx_jax.batch import Batch
from tfx_jax.data.cache import fingerprint_of, remembered
from tfx_jax.data.examples import Example, Examples, Noiseless, collate
from tfx_jax.data.packing import pack

_MANY = 100_000  # Examples whose packing is worth caching.
_CYCLE = 10_000  # Rows after which a mixture's pattern repeats; weights are met to one part in this.


class Rows:
    """Examples packed into rows once. Each epoch shuffles the rows and draws new noise."""

    def __init__(self, examples: Examples, seed: Sequence[int] = (0,)) -> None:
        self.examples, self._seed = examples, seed
        order = np.arange(len(examples.sizes))
        row_of = order
        if examples.shape.packed:
            order = np.random.default_rng([*seed, 0]).permutation(order)
            sizes, room = np.ascontiguousarray(examples.sizes[order]), np.array(examples.room)
            key = fingerprint_of("rows", hashlib.sha256(sizes.data).hexdigest(), examples.room)
            row_of = pack(sizes, room) if len(sizes) < _MANY else remembered(key, lambda: pack(sizes, room))
        self._members = order[np.argsort(row_of, kind="stable")]
        self._offsets = np.concatenate([[0], np.cumsum(np.bincount(row_of))])
        self.shuffled = functools.lru_cache(2)(
            lambda epoch: np.random.default_rng([*seed, 1, epoch]).permutation(len(self))
        )

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def members(self, row: int) -> Int[np.ndarray, " n"]:
        return self._members[self._offsets[row] : self._offsets[row + 1]]

    def make(self, row: int, epoch: int = 0) -> list[Example]:
        make, copy = self.examples.make, epoch % self.examples.copies if self.examples.copies else epoch
        rng: Any = None if isinstance(make, Noiseless) else np.random.default_rng([*self._seed, 2, copy, row])
        return [make(index, epoch, rng) for index in self.members(row).tolist()]

    def batches(self, batch_size: int) -> Iterator[Batch]:
        """One pass in order, for evaluation."""
        for start in range(0, len(self), batch_size):
            rows = [self.make(row) if row < len(self) else [] for row in range(start, start + batch_size)]
            yield collate(rows, self.examples.shape)


class Plan:
    """Training batches. With one source, each epoch shows each example once, and empty rows fill its last step.

    A mixture interleaves its sources' rows by weight, and each source runs through epochs of its own.
    """

    def __init__(self, sources: list[Examples], weights: list[float], batch_size: int, seed: int) -> None:
        self.sources = [Rows(examples, (seed, i)) for i, examples in enumerate(sources)]
        self.batch_size = batch_size
        self.steps_per_epoch = -(-sum(map(len, self.sources)) // batch_size)
        self.shape = dataclasses.replace(sources[0].shape, packed=any(source.shape.packed for source in sources))
        self._turns = np.maximum(1, np.round(_CYCLE * np.array(weights) / sum(weights))).astype(int).tolist()
        # Each source's turns are spread evenly over the cycle.
        self._cycle = sorted(((n + 0.5) / turns, i, n) for i, turns in enumerate(self._turns) for n in range(turns))

    def batch(self, step: int, rows: Sequence[int] | None = None) -> Batch:
        """A host asks only for the `rows` that its devices compute."""
        numbers = range(self.batch_size) if rows is None else rows
        return collate([self.row(step * self.batch_size + i) for i in numbers], self.shape)

    def tokens_per_step(self) -> float:
        """That are not padding, from rows spread over an epoch."""
        rows = self.steps_per_epoch * self.batch_size
        numbers = np.unique(np.linspace(0, rows - 1, 512).astype(int)).tolist()
        return self.batch(0, numbers).num_tokens() / len(numbers) * self.batch_size

    def row(self, number: int) -> list[Example]:
        """Rows are numbered on through all steps."""
        if len(self.sources) == 1:
            source = self.sources[0]
            epoch, place = divmod(number, self.steps_per_epoch * self.batch_size)
        else:
            cycles, turn = divmod(number, len(self._cycle))
            _, index, earlier = self._cycle[turn]
            source = self.sources[index]
            epoch, place = divmod(cycles * self._turns[index] + earlier, len(source))
        return source.make(source.shuffled(epoch).item(place), epoch) if place < len(source) else []
