"""`export`."""

import argparse

from tfx_jax.cli.inputs import load_model
from tfx_jax.cli.printing import print_json
from tfx_jax.loading import export


def run(flags: argparse.Namespace) -> None:
    export(load_model(flags), flags.out)
    if flags.json:
        print_json({"out": flags.out})
    else:
        print(flags.out)
