"""One split of one data set: its records, and a fingerprint that changes whenever they would."""

import functools
import hashlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tfx_jax.config import from_mapping
from tfx_jax.console import say_once
from tfx_jax.data import files, readers
from tfx_jax.data.cache import fingerprint_of, remembered
from tfx_jax.data.columns import Layout
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.files import Record
from tfx_jax.errors import require

_FEW_DOCUMENTS = 10  # With fewer, a whole one is too much to hold out.
_MOST_HELD_OUT_RECORDS, _LONGEST_HELD_OUT_END = 2000, 2_000_000


@dataclass(frozen=True)
class Corpus:
    spec: str
    layout: Layout
    reading: ReadingConfig = ReadingConfig()
    part: Literal["all", "kept", "held out"] = "all"
    holdout: float = 0.0
    limit: int | None = None
    half: int | None = None  # 0 or 1: that half of each text, or of the rows.

    def __str__(self) -> str:
        return f"the held-out part of {self.spec}" if self.part == "held out" else self.spec

    def __iter__(self) -> Iterator[Record]:
        count = 0
        records = self._filled() if self.part == "all" else self._split()
        for record in itertools.islice(records if self.half is None else self._halved(records), self.limit):
            count += 1
            if self.reading.prefix and self.layout in ("text", "pair", "labelled", "choice"):
                record = record._replace(values=(self.reading.prefix + record.values[0], *record.values[1:]))
            yield record
        require(count, f"{self}: is empty. Give a file that holds some data.")

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the content and the way it is read, and not of names or times."""
        half = [] if self.half is None else [self.half]
        return fingerprint_of(self._content, self.reading.prefix, self.part, self.holdout, self.limit, *half)

    @functools.cached_property
    def token_files(self) -> list[Path]:
        """Its files, if they are already tokenized."""
        sides = readers.locate(self.spec, self.layout)
        tokenized = self.layout == "text" and sides and all(files.format_of(path) == "bin" for path in sides[0])
        return sides[0] if tokenized else []

    def cut(self, length: int) -> int:
        """Where the held-out end of a single text begins."""
        return max(int(length * (1 - self.holdout)), length - _LONGEST_HELD_OUT_END)

    @functools.cached_property
    def _content(self) -> str:
        reading = self.reading.columns, self.reading.header, self.reading.encoding
        return fingerprint_of(readers.content_of(self.spec, self.layout), reading, self.layout)

    def _filled(self) -> Iterator[Record]:
        blank, first = 0, None
        for record in readers.read(self.spec, self.reading, self.layout):
            filled = [value.strip() if isinstance(value, str) else value for value in record.values]
            if all(filled[:-1]) if self.layout == "labelled" else any(filled):
                yield record
            else:
                blank, first = blank + 1, first or record.place
        if blank and not self.spec.startswith("builtin:"):
            say_once(f"Passed over {blank} files or rows that have no text. The first is {first}.")

    def _split(self) -> Iterator[Record]:
        """Records are held out by a hash of their first field, so copies of a text are never on both sides."""
        held_out = self.part == "held out"
        distinct, threshold = remembered(fingerprint_of(self._content, self.holdout), self._survey).tolist()
        if self.layout == "text" and distinct < _FEW_DOCUMENTS:
            for (text,), place in self._filled():
                cut = self.cut(len(text))
                yield Record((text[cut:] if held_out else text[:cut],), place)
        else:
            require(distinct != 1, f"{self.spec}: one example is too few to hold some out. Set data.valid.")
            yield from (record for record in self._filled() if (_hash(record) < threshold) == held_out)

    def half_of(self, length: int) -> tuple[int, int]:
        return {None: (0, length), 0: (0, length // 2), 1: (length // 2, length)}[self.half]

    def _halved(self, records: Iterator[Record]) -> Iterator[Record]:
        if self.layout == "text":
            return (Record((text[slice(*self.half_of(len(text)))],), place) for (text,), place in records)
        return (record for record in records if _hash(record) % 2 == self.half)

    def _survey(self) -> np.ndarray:
        """How many distinct records there are, and the hash below which they are held out."""
        hashes = np.unique(np.fromiter(map(_hash, self._filled()), np.uint64))
        count = min(max(round(self.holdout * len(hashes)), 1), _MOST_HELD_OUT_RECORDS, len(hashes) - 1)
        return np.array([len(hashes), int(hashes[count]) if len(hashes) else 0], np.uint64)


def read(spec: str | os.PathLike[str], layout: Layout = "text", **reading: Any) -> list[tuple[Any, ...]]:
    """Each record's values, as training reads them. `reading` takes `columns`, `header` and `encoding`."""
    return [record.values for record in Corpus(os.fspath(spec), layout, from_mapping(ReadingConfig, reading))]


def _hash(record: Record) -> int:
    return int.from_bytes(hashlib.blake2b(str(record.values[0]).encode(), digest_size=8).digest())
