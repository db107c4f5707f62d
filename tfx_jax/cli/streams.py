"""Reading `--input`, and printing results."""

import argparse
import json
from typing import Any

from tfx_jax.cli.flags import reading_options
from tfx_jax.config import from_mapping
from tfx_jax.data import readers
from tfx_jax.data.columns import Layout
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.files import Record
from tfx_jax.errors import require


def read_input(flags: argparse.Namespace, layout: Layout = "input") -> list[Record]:
    records = list(readers.read(flags.input, from_mapping(ReadingConfig, reading_options(flags)), layout))
    require(records, f"{flags.input}: is empty. Give a file with a text on each line.")
    return records


def print_json(value: dict[str, Any]) -> None:
    print(one_line(json.dumps(value, ensure_ascii=False, default=lambda array: array.tolist())))


def one_line(text: str) -> str:
    """With everything that a reader could take for a line break escaped, as JSON would."""
    return text.translate({ord(c): json.dumps(c)[1:-1] for c in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"})


def print_metrics(metrics: dict[str, Any], indent: str = "") -> None:
    for name, value in metrics.items():
        print(f"{indent}{name:<15} {value:.4f}" if isinstance(value, float) else f"{indent}{name:<15} {value}")
