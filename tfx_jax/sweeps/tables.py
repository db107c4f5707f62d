"""A sweep's table for people, Markdown, spreadsheets and LaTeX. In each, an arm's name stays text."""

import csv
import io
import math
import re
from typing import Any

Rows = list[dict[str, Any]]
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "\n": " ", "`": r"\textasciigrave{}"}
_LATEX |= {
    c: f"\\text{name}{{}}"
    for c, name in zip("\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True)
}


def cells(rows: Rows) -> list[list[str]]:
    """A header and a line for each arm. Sizes and rates have a column only if they differ."""
    largest = max((abs(row["mean"]) for row in rows if row["mean"]), default=1)
    digits = min(max(3 - math.floor(math.log10(largest)), 0), 4)

    def interval(row: dict[str, Any]) -> str:
        if row["verdict"] == "baseline" or row["difference"] is None:
            return ""
        mean, low, high = (row[f"difference{end}"] for end in ("", "_low", "_high"))
        return f"{mean:+.{digits}f}" + ("" if low is None else f" [{low:+.{digits}f}, {high:+.{digits}f}]")

    def seeds(row: dict[str, Any]) -> str:
        others = [f"{row[status]} {status}" for status in ("diverged", "crashed", "pending") if row[status]]
        return ", ".join([str(row["seeds"]), *others])

    def shown(values: list[Any], form: str) -> list[str]:
        return ["" if value is None else format(value, form) for value in values]

    columns = [
        ["arm", *(row["arm"] for row in rows)],
        [rows[0]["metric"], *shown([row["mean"] for row in rows], f".{digits}f")],
        ["difference", *map(interval, rows)],
        ["seeds", *map(seeds, rows)],
        ["verdict", *(row["verdict"] for row in rows)],
        *([name, *shown([row["also"][name] for row in rows], ".4g")] for name in rows[0]["also"]),
    ]
    for name, form in {"learning_rate": ".3g", "parameters": ",", "steps": ","}.items():
        if len(set(values := [row[name] for row in rows])) > 1:
            columns.append([name.removeprefix("learning_"), *shown(values, form)])
    return [list(line) for line in zip(*columns, strict=True)]


def markdown(rows: Rows, notes: list[str]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*|<>&$~#!]|\](?=[(\[:])|\b_|_\b)", r"\\\1", " ".join(text.split()))

    header, *lines = ([plain(cell) for cell in line] for line in cells(rows))
    table = "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *lines))
    return table + "".join(f"\n{plain(note)}\n" for note in notes)


def spreadsheet(rows: Rows) -> str:
    """Every figure, unrounded. Text that a spreadsheet would take for a formula gets an apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    flat = [{key: value for key, value in row.items() if key != "also"} | row["also"] for row in rows]
    text = io.StringIO()
    csv.writer(text).writerows(map(inert, line) for line in (flat[0], *(row.values() for row in flat)))
    return text.getvalue()


def latex(rows: Rows) -> str:
    """A `tabular` that needs no package."""

    def typeset(cell: str) -> str:
        return (
            f"${cell}$"
            if re.fullmatch(r"[-+][\d.]+( \[[-+\d., ]+\])?", cell)
            else cell.translate(str.maketrans(_LATEX))
        )

    header, *lines = (" & ".join(map(typeset, line)) + " \\\\\n" for line in cells(rows))
    layout = "l" + "r" * (len(cells(rows)[0]) - 1)
    return f"\\begin{{tabular}}{{{layout}}}\n\\hline\n{header}\\hline\n{''.join(lines)}\\hline\n\\end{{tabular}}\n"
