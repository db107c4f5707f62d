"""From a spec to records, whatever the format. Training, `evaluate`, `predict` and `generate` all read through here."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from tfx_jax.console import say_once
from tfx_jax.data import files
from tfx_jax.data.annotated import read_conll, read_squad
from tfx_jax.data.builtin import BUILTIN
from tfx_jax.data.columns import Layout
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.files import Record, format_of, open_text
from tfx_jax.data.tables import read_json_lines, read_table
from tfx_jax.errors import UserError, require

# What to take from a folder: the first group of formats that it holds.
_FOLDER_FORMATS: dict[Layout, list[tuple[str, ...]]] = {
    "text": [("txt", "jsonl"), ("tsv", "csv")],
    "pair": [("tsv", "csv", "jsonl"), ("txt",)],
    "labelled": [("tsv", "csv", "jsonl"), ("txt",)],
    "tagged": [("conll", "conllu"), ("jsonl",)],
    "choice": [("tsv", "csv", "jsonl")],
    "question": [("json",)],
    "input": [("txt", "jsonl"), ("tsv", "csv")],
}


def is_aligned(spec: str) -> bool:
    return "," in spec and not Path(spec).expanduser().exists()


def locate(spec: str, layout: Layout) -> list[list[Path]]:
    """The files of a spec: one list, or two for `source,target`. Built-in data has none."""
    if spec.startswith("builtin:"):
        require(spec in BUILTIN, f"There is no {spec}. Choose from: {', '.join(BUILTIN)}.")
        require(
            BUILTIN[spec].layout == layout, f"{spec} is {BUILTIN[spec].layout} data; this task reads {layout} data."
        )
        return []
    if is_aligned(spec):
        sides = spec.split(",")
        require(
            len(sides) == 2 and layout in ("pair", "labelled"),
            f"{spec}: a comma joins two line-aligned files, as source,target, and only for tasks on pairs or labels. "
            "For several files, give their folder or a glob.",
        )
        return [files.find(side.strip()) for side in sides]
    paths = files.find(spec)
    if not Path(spec).expanduser().is_dir():
        return [paths]
    for formats in _FOLDER_FORMATS[layout]:
        if usable := [path for path in paths if format_of(path) in formats]:
            if len(usable) < len(paths):
                say_once(
                    f"{spec}: reading {len(usable)} of {len(paths)} files, those that are .{' or .'.join(formats)}."
                )
            return [usable]
    raise UserError(f"{spec}: holds no .{' or .'.join(_FOLDER_FORMATS[layout][0])} file. For others, give a glob.")


def read(spec: str, cfg: ReadingConfig, layout: Layout) -> Iterator[Record]:
    sides = locate(spec, layout)
    if not sides:
        yield from BUILTIN[spec].read()
    elif len(sides) == 2:
        yield from _read_aligned(spec, sides, cfg.encoding)
    else:
        for path in sides[0]:
            yield from _read_file(path, cfg, layout)


def _read_file(path: Path, cfg: ReadingConfig, layout: Layout) -> Iterator[Record]:
    kind = format_of(path)
    if layout == "question":
        return read_squad(path, cfg)
    if kind == "jsonl":
        return read_json_lines(path, cfg, layout)
    require(
        kind not in ("json", "parquet", "xlsx", "zip", "bin"),
        f"{path}: this task does not read .{kind} files. Save the data as .jsonl (an object a line), .csv or .tsv.",
    )
    if layout == "tagged":
        return read_conll(path, cfg)
    if kind in ("tsv", "csv") or layout in ("pair", "labelled", "choice") or cfg.columns:
        return read_table(path, cfg, layout)
    if layout == "input":
        return _lines([path], cfg.encoding)
    with open_text(path, cfg.encoding) as file:
        return iter([Record((file.read(),), str(path))])


def _lines(paths: list[Path], encoding: str) -> Iterator[Record]:
    for path in paths:
        with open_text(path, encoding) as file:
            for number, line in enumerate(file, 1):
                yield Record((line.removesuffix("\n"),), f"{path}:{number}")


def _read_aligned(spec: str, sides: list[list[Path]], encoding: str) -> Iterator[Record]:
    # Counted first, so that no work is done on pairs that are out of step. Blank lines at the end do not count.
    counts = []
    for paths in sides:
        filled = [bool(record.values[0].strip()) for record in _lines(paths, encoding)]
        counts.append((len(filled), len(filled) - (filled[::-1].index(True) if any(filled) else len(filled))))
    (source_lines, source_filled), (target_lines, target_filled) = counts
    require(
        source_lines == target_lines or source_filled == target_filled,
        f"{spec}: the source has {source_lines} lines and the target has {target_lines}. Line N of one must be the "
        "translation of line N of the other.",
    )
    pairs = zip(*(_lines(paths, encoding) for paths in sides), strict=False)
    for source, target in itertools.islice(pairs, max(source_filled, target_filled)):
        yield Record((source.values[0].strip(), target.values[0].strip()), source.place)
