"""Which columns of a table, or fields of a JSON object, hold what a task needs."""

from collections.abc import Sequence
from typing import Literal

from tfx_jax.errors import UserError, require

# What a task reads from each record:
#   text      (document,)                     pair    (source, target)
#   labelled  (text[, second text], label)    tagged  (words, tags)
#   question  (passage, question, answers)    input   (text[, second text]), with no label
#   choice    (text, choices as a list or one by one, label)
Layout = Literal["text", "pair", "labelled", "tagged", "question", "input", "choice"]

_FIRST = ("text", "source", "src", "question", "sentence", "sentence1", "text_a", "premise", "question1", "#1 string",
          "prompt", "input", "content", "document", "article", "dialogue", "review")  # fmt: skip
_SECOND = ("sentence2", "text_b", "hypothesis", "question2", "#2 string", "pair", "context", "sentence")
_TARGET = ("target", "tgt", "translation", "summary", "highlights", "output", "completion")
_LABEL = ("label", "score", "quality", "is_duplicate", "class", "category", "sentiment", "rating", "target")
USUAL_NAMES = frozenset(_FIRST + _SECOND + _TARGET + _LABEL)
_WANTED: dict[str, tuple[Sequence[int], str]] = {
    "text": ((1,), "TEXT"),
    "pair": ((2,), "SOURCE,TARGET"),
    "labelled": ((2, 3), "TEXT,LABEL or TEXT,TEXT,LABEL"),
    "tagged": ((2,), "WORDS,TAGS"),
    "choice": (range(3, 29), "TEXT,CHOICES,LABEL or TEXT,CHOICE,CHOICE...,LABEL"),
    "question": ((4,), "PASSAGE,QUESTION,ANSWERS,STARTS"),
    "input": ((1, 2), "TEXT or TEXT,TEXT"),
}


def normal(name: str) -> str:
    return name.strip().casefold()


def choose(names: list[str], columns: tuple[str, ...], layout: Layout, place: str) -> list[int]:
    """The indices in `names` of the `columns` that were asked for, or else of those with the usual names."""
    counts, pattern = _WANTED[layout]
    known = [normal(name) for name in names]
    listing = f"The columns are: {', '.join(map(repr, names))}."
    if len(names) == 1:
        listing += " A table's cells are separated by tabs or, if it is named .csv, by commas or semicolons."
    if columns:
        require(len(columns) in counts, f"The columns {','.join(columns)} do not fit this task, which reads {pattern}.")
        return [_index(column, known, f"{place}: there is no column {column!r}. {listing}") for column in columns]

    def usual(*groups: tuple[str, ...]) -> list[int]:
        found: list[int] = []
        for group in groups:
            found += [known.index(name) for name in group if name in known and known.index(name) not in found][:1]
        return found

    label = usual(_LABEL)
    guesses = {
        "text": usual(_FIRST),
        "pair": usual(_FIRST, _TARGET),
        "labelled": [*usual(_FIRST, _SECOND), *label] if label and usual(_FIRST) else [],
        "tagged": usual(("tokens", "words"), ("tags", "ner_tags", "labels")),
        "choice": usual((*_FIRST, "context", "ctx"), ("choices", "endings", "options"), (*_LABEL, "answer")),
        "question": usual(("context",), ("question",), ("answers.text",), ("answers.answer_start",)),
        "input": usual(_FIRST, _SECOND),
    }
    if len(guesses[layout]) in counts:
        return guesses[layout]
    if len(names) == counts[0]:  # In the file's order, but for a label or target that goes by its name.
        last = {"labelled": label, "pair": usual(_TARGET)}.get(layout, [])
        return sorted(range(len(names)), key=last.__contains__)
    raise UserError(
        f"{place}: cannot tell which columns to read. {listing} Set data.columns (--columns outside training) to "
        f"{pattern}, by name or by number from 0."
    )


def _index(column: str, known: list[str], message: str) -> int:
    if normal(column) in known:
        return known.index(normal(column))
    require(column.isdecimal() and int(column) < len(known), message)
    return int(column)
