"""Readers for tagged sentences (CoNLL, CoNLL-U) and for questions on passages (SQuAD)."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tfx_jax.data import columns
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.files import Record, format_of, lines_of, open_text, parse_json, read_whole
from tfx_jax.errors import UserError, require

_CONLLU_COLUMNS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]


class Answer(NamedTuple):
    text: str
    start: int  # In characters of the passage.


def read_conll(path: Path, cfg: ReadingConfig) -> Iterator[Record]:
    """A word a line, and a blank line between sentences. Only CoNLL-U has comments: elsewhere `#` starts a word."""
    universal = format_of(path) == "conllu"
    chosen: list[int] = []
    with open_text(path, cfg.encoding) as file:
        for blank, lines in itertools.groupby(enumerate(lines_of(file, path), 1), key=lambda item: not item[1].strip()):
            words = []
            for number, line in () if blank else lines:
                cells = [cell.strip(" ") for cell in re.split("\t" if "\t" in line else " +", line.strip(" \t\n"))]
                # A range (1-2) or an empty node (1.1) is not a word of its own.
                if cells[0] == "-DOCSTART-" or (universal and re.match(r"#|\d+[-.]\d", cells[0])):
                    continue
                if not chosen:
                    names = _CONLLU_COLUMNS if universal else [str(i) for i in range(max(len(cells), 2))]
                    asked = cfg.columns or (("form", "upos") if universal else ("0", names[-1]))
                    chosen = columns.choose(names, asked, "tagged", f"{path}:{number}")
                require(
                    len(cells) == len(names),
                    f"{path}:{number}: expected {len(names)} columns, found {len(cells)}. Give each word its tag.",
                )
                words.append((number, cells[chosen[0]], cells[chosen[1]]))
            if words:
                numbers, forms, tags = zip(*words, strict=True)
                yield Record((forms, tags), f"{path}:{numbers[0]}")


def read_squad(path: Path, cfg: ReadingConfig) -> Iterator[Record]:
    """SQuAD 1.1 and 2.0. A question that the passage does not answer has no answers."""
    text = read_whole(path, cfg.encoding)
    lines = _lines_of(text, '"question"')
    try:
        for article in parse_json(text, path)["data"]:
            for paragraph in article["paragraphs"]:
                for item in paragraph["qas"]:
                    place = f"{path}:{next(lines, 1)} (question {item.get('id', item['question'])})"
                    answers = tuple(
                        checked_answer(raw["text"], raw["answer_start"], paragraph["context"], place)
                        for raw in item.get("answers", ())
                    )
                    yield Record((paragraph["context"], item["question"].strip(), answers), place)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path}: not in SQuAD's layout ({error!r}). Expected data > paragraphs > context and qas > question and "
            "answers > text and answer_start."
        ) from None


def checked_answer(text: str, offset: object, passage: str, place: str) -> Answer:
    digits = str(offset).removesuffix(".0")
    require(digits.isdecimal(), f"{place}: answer_start is {offset!r}, but must count characters from 0.")
    start = int(digits)
    found = passage[start : start + len(text)]
    if found != text or not text.strip():
        raise UserError(
            f"{place}: the answer {text!r} is not at character {start} of its passage, which has {found!r} there. "
            "Correct answer_start, which counts characters from 0."
        )
    return Answer(text, start)


def _lines_of(text: str, key: str) -> Iterator[int]:
    """The line of each use of a JSON key, which the parser does not keep."""
    line, position = 1, 0
    for match in re.finditer(rf"{key}\s*:", text):
        line += text.count("\n", position, match.start())
        position = match.start()
        yield line
