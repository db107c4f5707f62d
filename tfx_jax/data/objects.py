"""Readers for files of objects with named fields: JSON Lines, JSON and Parquet. TFDS's examples come here too."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfx_jax.data import columns
from tfx_jax.data.annotated import checked_answer, read_squad
from tfx_jax.data.columns import Layout
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.files import Record, lines_of, open_text, parse_json, read_whole
from tfx_jax.errors import UserError, require

Objects = Iterable[tuple[str, Any]]  # Each with its place.


def read_json_lines(path: Path, cfg: ReadingConfig, layout: Layout) -> Iterator[Record]:
    with open_text(path, cfg.encoding) as file:
        objects = (
            (f"{path}:{n}", parse_json(line, path, n)) for n, line in enumerate(lines_of(file, path), 1) if line.strip()
        )
        yield from records(objects, cfg.columns, layout)


def read_json(path: Path, cfg: ReadingConfig, layout: Layout) -> Iterator[Record]:
    """A list of objects, SQuAD's nesting, or JSON Lines under the shorter name."""
    with open_text(path, cfg.encoding) as file:
        first = next((line.strip() for line in lines_of(file, path) if line.strip()), "")
    if not first or (first.startswith("{") and first.endswith("}") and '"paragraphs"' not in first):
        return read_json_lines(path, cfg, layout)
    if layout == "question" and first.startswith("{"):
        return read_squad(path, cfg)
    content = parse_json(read_whole(path, cfg.encoding), path)
    items = content if isinstance(content, list) else [content]
    return records(((f"{path} (item {n})", item) for n, item in enumerate(items, 1)), cfg.columns, layout)


def read_parquet(path: Path, cfg: ReadingConfig, layout: Layout) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        rows = (row for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256) for row in batch.to_pylist())
        yield from records(((f"{path} (row {n})", row) for n, row in enumerate(rows, 1)), cfg.columns, layout)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path}: cannot be read as Parquet ({error}). Check that it is whole.") from None


def records(objects: Objects, asked: tuple[str, ...], layout: Layout) -> Iterator[Record]:
    """The first object decides which fields are read. A nested field is named with dots."""
    names: list[str] = []
    for place, row in objects:
        require(isinstance(row, dict), f'{place}: expected an object, such as {{"text": "..."}}.')
        fields = {columns.normal(name): value for name, value in flattened(row)}
        names = names or [list(fields)[i] for i in columns.choose(list(fields), asked, layout, place)]
        if layout == "question":
            passage, question = (_field(fields, name, False, place) for name in names[:2])
            pairs = zip(*(_field(fields, name, True, place) for name in names[2:]), strict=False)
            answers = tuple(checked_answer(text, start, passage, place) for text, start in pairs)
            yield Record((passage, question.strip(), answers), place)
        else:
            is_list = None if layout == "choice" else layout == "tagged"
            values = (_field(fields, name, is_list, place) for name in names)
            # As in a table, spaces round a cell mean nothing. Round a document they are its own.
            yield Record(tuple(v.strip() if isinstance(v, str) and layout != "text" else v for v in values), place)


def flattened(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        yield from flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _field(fields: dict[str, Any], name: str, is_list: bool | None, place: str) -> Any:
    value = fields.get(name)
    if value is None or is_list not in (None, isinstance(value, list)):
        kind = "a list" if is_list else "text or a number"
        raise UserError(f"{place}: the field {name!r} must be {kind}, but is {'missing' if value is None else 'not'}.")
    return tuple(_text(item, name, place) for item in value) if isinstance(value, list) else _text(value, name, place)


def _text(value: Any, name: str, place: str) -> str:
    try:
        if isinstance(value, str):
            value.isascii() or value.encode()
            return value
        return value.decode() if isinstance(value, bytes) else json.dumps(value, default=str)
    except UnicodeError as error:
        raise UserError(
            f"{place}: {name!r} is not valid Unicode at {error.args[2]} ({error.args[4]}). Mend it."
        ) from None
