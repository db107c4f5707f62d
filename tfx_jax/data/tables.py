"""Readers for files of rows: TSV and CSV."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from tfx_jax.console import say_once
from tfx_jax.data import columns
from tfx_jax.data.columns import Layout
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.files import LONGEST_RECORD, Record, format_of, lines_of, open_text
from tfx_jax.errors import UserError

Row = tuple[int, list[str]]  # A line number and its cells.
_SAMPLE_ROWS = 50
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d+)?\s*")
_ALL_QUOTED = re.compile(r'"[^"\t]*"(\t"[^"\t]*")+\n?')
_QUOTED = re.compile(r'"((?:[^"]|"")*""(?:[^"]|"")*)"')


def read_table(path: Path, cfg: ReadingConfig, layout: Layout) -> Iterator[Record]:
    with open_text(path, cfg.encoding) as file:
        lines = lines_of(file, path)
        head = list(itertools.islice(lines, _SAMPLE_ROWS))
        # A TSV that quotes every cell of its first row was written by a CSV library.
        quoted = format_of(path) == "csv" or (head and _ALL_QUOTED.fullmatch(head[0]))
        rows = _csv_rows(head, lines, path) if quoted else _tab_rows(itertools.chain(head, lines))
        rows = (row for row in rows if any(cell.strip() for cell in row[1]))
        sample = list(itertools.islice(rows, _SAMPLE_ROWS))
        if not sample:
            return
        start = _header_row([cells for _, cells in sample], cfg)
        number, first = sample[start or 0]
        names = [str(i) for i in range(len(first))] if start is None else first
        chosen = columns.choose(names, cfg.columns, layout, f"{path}:{number}")
        header = "there is no header" if start is None else f"the header is line {number}"
        say_once(f"Reading the columns {', '.join(names[i].strip() for i in chosen)} of a table; {header}.")
        for number, cells in itertools.chain(sample[0 if start is None else start + 1 :], rows):
            # Unnamed cells after the last column are harmless only if the user picked the columns by number.
            spare = any(cell.strip() for cell in cells[len(names) :]) and not (cfg.columns and start is None)
            if len(cells) <= max(chosen) or spare:
                raise UserError(
                    f"{path}:{number}: expected {len(names)} columns, found {len(cells)}. Fill in the missing ones; "
                    "in a CSV, quote text that holds the separator, and in a TSV, replace its tabs with spaces."
                )
            yield Record(tuple(cells[i].strip() for i in chosen), f"{path}:{number}")


def _tab_rows(file: Iterator[str]) -> Iterator[Row]:
    """Quotes are text, as published data sets expect, except round a whole cell whose inner quotes are doubled."""
    for number, line in enumerate(file, 1):
        cells = line.rstrip("\n").split("\t")
        if '""' in line:
            cells = [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]
        yield number, cells


def _csv_rows(head: list[str], file: Iterator[str], path: Path) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_RECORD)

    def agreement(separator: str) -> int:
        widths = [len(cells) for cells in csv.reader(head, delimiter=separator, skipinitialspace=True)]
        return max((widths.count(width) for width in widths if width > 1), default=0)

    separator = max(",;\t", key=agreement)
    reader = csv.reader(itertools.chain(head, file), delimiter=separator, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f'{path}:{number}: not CSV ({error}). Close the quote, and write a " in quotes as "".'
        ) from None


def _header_row(rows: list[list[str]], cfg: ReadingConfig) -> int | None:
    """The index of the row that names the columns, if there is one. Rows above it are titles."""
    if cfg.header is False:
        return None
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    start = next(i for i, count in enumerate(filled) if count > 1 or max(filled) == 1)
    names, below = rows[start], rows[start + 1 :]

    def stands_out(column: int) -> bool:
        """A word above numbers, or a value above a few categories that is none of them."""
        values = [cells[column] for cells in below if column < len(cells)]
        if not values or _NUMBER.fullmatch(names[column]):
            return False
        categories = names[column] not in values and all(values.count(value) > 5 for value in values)
        return categories or all(_NUMBER.fullmatch(value) for value in values)

    named = any(not column.isdecimal() for column in cfg.columns)
    usual = columns.USUAL_NAMES.intersection(map(columns.normal, names))
    return start if cfg.header or named or usual or any(map(stands_out, range(len(names)))) else None
