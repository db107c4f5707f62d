"""What `--model` and `--input` name."""

import argparse

from tfx_jax.cli.flags import reading_options
from tfx_jax.config import from_mapping
from tfx_jax.data import readers
from tfx_jax.data.columns import Layout
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.files import Record
from tfx_jax.errors import require
from tfx_jax.loading import load
from tfx_jax.pipeline.model import Model


def load_model(flags: argparse.Namespace) -> Model:
    return load(flags.model, fsdp=flags.fsdp, tensor=flags.tensor, dtype=flags.dtype)


def read_input(flags: argparse.Namespace, layout: Layout = "input") -> list[Record]:
    records = list(readers.read(flags.input, from_mapping(ReadingConfig, reading_options(flags)), layout))
    require(records, f"{flags.input}: is empty. Give a file with a text on each line.")
    return records
