"""`export`."""

import argparse

from tfx_jax.cli.streams import print_json
from tfx_jax.loading import export, load


def run(flags: argparse.Namespace) -> None:
    export(load(flags.model, fsdp=flags.fsdp, tensor=flags.tensor), flags.out)
    if flags.json:
        print_json({"out": flags.out})
    else:
        print(flags.out)
