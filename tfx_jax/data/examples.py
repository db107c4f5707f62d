"""What an objective makes of a corpus, and how its examples become a `Batch`."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from tfx_jax.batch import Batch, Sequence, Target
from tfx_jax.data.tokenizer import Ids


class Example(NamedTuple):
    tokens: Ids
    # For each target: where in `tokens` it is predicted (an index, a slice or an array), and its values there.
    targets: Mapping[str, tuple[Any, Any]] = {}
    type_ids: Ids | None = None
    source: Ids | None = None


@dataclass(frozen=True)
class RowShape:
    length: int
    source_length: int  # 0 if there is no source.
    targets: Mapping[str, type]  # Their names and dtypes.
    packed: bool = True


@dataclass(frozen=True)
class Noiseless:
    """A `make` that draws nothing. Seeding a generator for it would cost more than a short row does."""

    make: Callable[[int, int], Example]

    def __call__(self, index: int, epoch: int, rng: object) -> Example:
        return self.make(index, epoch)


@dataclass(frozen=True, kw_only=True)
class Examples:
    shape: RowShape
    make: Callable[[int, int, np.random.Generator], Example]  # From an index, the epoch, and the row's randomness.
    # Upper bounds for each example on whatever a row has limited `room` for: tokens, source tokens, predictions.
    sizes: Int[np.ndarray, "n k"]
    room: tuple[int, ...]
    records: int  # How many documents, rows, sentences or questions they came from.
    copies: int | None = None  # After this many epochs the noise repeats.
    num_bytes: int | None = None  # Of the text, where every token of it is predicted.


def collate(rows: list[list[Example]], shape: RowShape) -> Batch:
    """Lays each row's examples end to end. A row with no examples is all padding."""
    examples, per_row = list(itertools.chain.from_iterable(rows)), np.array(list(map(len, rows)))
    sequence, starts = _laid_out([example.tokens for example in examples], per_row, shape.length, shape.packed)
    source = None
    if shape.source_length:
        source, _ = _laid_out([example.source for example in examples], per_row, shape.source_length, shape.packed)
    types, size = sequence.type_ids.ravel(), sequence.tokens.shape
    flat: dict[str, tuple[Any, Any]] = {
        name: (np.zeros(types.size, kind), np.zeros(types.size, np.float32)) for name, kind in shape.targets.items()
    }
    for (tokens, targets, type_ids, _), start in zip(examples, starts, strict=True):
        at = slice(start, start + len(tokens))
        if type_ids is not None:
            types[at] = type_ids
        for name, (where, wanted) in targets.items():
            values, weights = flat[name]
            values[at][where], weights[at][where] = wanted, 1
    by_row = {name: Target(values.reshape(size), weights.reshape(size)) for name, (values, weights) in flat.items()}
    return Batch(sequence, source, by_row, np.arange(len(rows), dtype=np.int32))


def padded_on_the_left(batch: Batch) -> Batch:
    """Every row's next token then goes into the same slot of a cache."""
    order = np.argsort(batch.sequence.real, axis=1, kind="stable")
    return batch.replace(sequence=jax.tree.map(lambda array: np.take_along_axis(array, order, 1), batch.sequence))


def _laid_out(
    texts: list[Any], per_row: Int[np.ndarray, " b"], length: int, packed: bool
) -> tuple[Sequence, list[int]]:
    """The rows, and where each text starts when they are read as one flat array."""
    tokens, positions, segments, type_ids = np.zeros((4, len(per_row), length), np.int32)
    sizes = np.fromiter(map(len, texts), int, len(texts))
    row_of, first_of = (np.repeat(x, per_row) for x in (np.arange(len(per_row)), np.cumsum(per_row) - per_row))
    before = np.cumsum(sizes) - sizes
    real = np.arange(length) < np.bincount(row_of, sizes, len(per_row))[:, None]
    tokens[real] = np.concatenate(texts or [[]])
    positions[real] = np.arange(sizes.sum()) - np.repeat(before, sizes)
    segments[real] = np.repeat(np.arange(len(texts)) - first_of + 1, sizes)
    starts = row_of * length + before - before[first_of]
    return Sequence(tokens, positions, segments, type_ids, packed=packed), starts.tolist()
