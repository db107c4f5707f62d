"""`evaluate`."""

import argparse

from tfx_jax.cli.flags import decoding_options, reading_options
from tfx_jax.cli.inputs import load_model
from tfx_jax.cli.printing import print_json, print_metrics
from tfx_jax.evaluation.evaluator import evaluate


def run(flags: argparse.Namespace) -> None:
    options = {
        name: getattr(flags, name) for name in ("prefix", "limit", "bleu_words", "stride", "task", "shots", "choices")
    }
    metrics = evaluate(load_model(flags), flags.data, **options, **decoding_options(flags), **reading_options(flags))
    (print_json if flags.json else print_metrics)(metrics)
