"""Data that needs no download: the running Python's own files, and a generated task."""

import datetime
import random
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tfx_jax.data.columns import Layout
from tfx_jax.data.files import Record

# Third-party code, tests, and generated tables.
_NOT_LIBRARY = {
    "site-packages",
    "dist-packages",
    "test",
    "tests",
    "idle_test",
    "encodings",
    "pydoc_data",
    "__pycache__",
}
_MONTHS = "January February March April May June July August September October November December"


class Builtin(NamedTuple):
    description: str
    layout: Layout
    read: Callable[[], Iterator[Record]]


def _standard_library() -> Iterator[Record]:
    def modules(folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if path.is_dir() and path.name not in _NOT_LIBRARY and path.name.isidentifier():
                yield from modules(path)
            elif path.suffix == ".py" and not path.name.startswith("_sysconfigdata"):
                yield path

    for path in modules(Path(sysconfig.get_path("stdlib"))):
        yield Record((path.read_text(encoding="utf-8"),), str(path))


def _language_reference() -> Iterator[Record]:
    from pydoc_data.topics import topics

    for name, text in sorted(topics.items()):
        paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
        yield Record(("\n\n".join(p for p in paragraphs if p.endswith(".")),), f"help({name!r})")


def _word_order() -> Iterator[Record]:
    rng, text = random.Random(0), " ".join(record.values[0] for record in _language_reference())
    for number, sentence in enumerate(dict.fromkeys(text.lower().split(". "))):
        if len(words := sentence.split()[:12]) > 5:
            shuffled = number % 2
            shown = rng.sample(words, len(words)) if shuffled else words
            yield Record((" ".join(shown), "shuffled" if shuffled else "intact"), f"sentence {number}")


def _dates() -> Iterator[Record]:
    rng = random.Random(0)
    for number in range(8000):
        date = datetime.date(1950, 1, 1) + datetime.timedelta(rng.randrange(36500))
        day, month, year = date.day, _MONTHS.split()[date.month - 1], date.year
        written = rng.choice([f"{day} {month} {year}", f"{month} {day}, {year}", f"{day}/{date.month}/{year}"])
        yield Record((written, date.isoformat()), f"date {number}")


_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
BUILTIN = {
    "builtin:python-stdlib": Builtin(f"{_PYTHON}'s own standard library, a file a document", "text", _standard_library),
    "builtin:python-docs": Builtin(f"the language reference in {_PYTHON}'s help()", "text", _language_reference),
    "builtin:word-order": Builtin(f"sentences of {_PYTHON}'s help(), intact or shuffled", "labelled", _word_order),
    "builtin:dates": Builtin("generated dates, such as 3 May 1999 -> 1999-05-03", "pair", _dates),
}
