"""Results, for people and for programs."""

import json
import re
import shlex
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tfx_jax.cli.flags import program
from tfx_jax.console import say


def print_json(value: dict[str, Any]) -> None:
    print(one_line(json.dumps(value, ensure_ascii=False, default=lambda array: array.tolist())))


def one_line(text: str) -> str:
    """With everything that a reader could take for a line break escaped, as JSON would."""
    return text.translate({ord(c): json.dumps(c)[1:-1] for c in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"})


def print_metrics(metrics: dict[str, Any], indent: str = "") -> None:
    for name, value in metrics.items():
        print(f"{indent}{name:<15} {value:.4f}" if isinstance(value, float) else f"{indent}{name:<15} {value}")


def say_next(verb: str, flags: list[tuple[str, str]]) -> None:
    say(f"\nNext: {program()} {verb} " + " ".join(f"--{name}={shlex.quote(value)}" for name, value in flags))


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], one_line(text))


def print_table(lines: list[list[str]]) -> None:
    """The first line is the header. No cell is ever cut or wrapped."""
    header, *rest = ([Text(printable(cell)) for cell in line] for line in lines)
    table = Table(*map(Column, header), box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for line in rest:
        table.add_row(*line)
    Console(width=10_000).print(table, "")
