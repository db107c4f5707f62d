"""Two texts and how they relate: BERT's next sentence (Devlin et al. 2019) and ALBERT's order (Lan et al. 2020)."""

import numpy as np

from tfx_jax.data.chunks import Sentences

Span = tuple[int, int]


def draw_pair(
    kind: str, sentences: Sentences, chunk: Span, room: int, rng: np.random.Generator
) -> tuple[list[Span], int | None]:
    """Two spans and a label: 0 if the second really follows the first, and 1 if not.

    A chunk of one sentence has no honest pair, and comes back whole with no label.
    """
    start, end = chunk
    cuts = sentences.inside(start, end)
    if not len(cuts):
        return [chunk], None
    cut = cuts[rng.integers(len(cuts))]
    first, second = (start, cut), (cut, end)
    if rng.random() < 0.5:
        return [first, second], 0
    if kind == "sentence_order":
        return [second, first], 1
    return [first, _unrelated(sentences, chunk, room - (cut - start), rng)], 1


def _unrelated(sentences: Sentences, chunk: Span, room: int, rng: np.random.Generator) -> Span:
    """Whole sentences from another document or, if there is only one, from outside the chunk."""
    for barred in (sentences.document_at(chunk[0]), chunk):
        low, high = sentences.starts.searchsorted(barred)
        if choices := len(sentences.starts) - (high - low):
            break
    # True second texts end with a sentence, so one that is cut short would give the label away.
    for _ in range(20):
        index = rng.integers(choices)
        start = sentences.starts[index + (high - low) * (index >= low)]
        end = sentences.fill(start, room)
        if end - start < room or end == sentences.fill(start, room + 1):
            break
    return start, end
