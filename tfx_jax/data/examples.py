"""What an objective makes of a corpus, and how its examples become a `Batch`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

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

    def blank(length: int, dtype: type = np.int32) -> np.ndarray:
        return np.zeros((len(rows), length), dtype)

    def side(length: int) -> Sequence:
        return Sequence(blank(length), blank(length), blank(length), blank(length), packed=shape.packed)

    sequence, source = side(shape.length), side(shape.source_length) if shape.source_length else None
    targets: dict[str, Any] = {
        name: Target(blank(shape.length, dtype), blank(shape.length, np.float32))
        for name, dtype in shape.targets.items()
    }
    counting = np.arange(max(shape.length, shape.source_length))

    def write(into: Any, row: int, start: int, segment: int, tokens: Ids) -> tuple[int, slice]:
        at = (row, slice(start, start + len(tokens)))
        into.tokens[at], into.positions[at], into.segments[at] = tokens, counting[: len(tokens)], segment
        return at

    for row, examples in enumerate(rows):
        start = source_start = 0
        for segment, example in enumerate(examples, 1):
            at = write(sequence, row, start, segment, example.tokens)
            start += len(example.tokens)
            if example.type_ids is not None:
                sequence.type_ids[at] = example.type_ids
            for name, (where, values) in example.targets.items():
                targets[name].values[at][where], targets[name].weights[at][where] = values, 1
            if example.source is not None:
                write(source, row, source_start, segment, example.source)
                source_start += len(example.source)
    return Batch(sequence, source, targets, np.arange(len(rows), dtype=np.int32))
