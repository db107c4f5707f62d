"""`report`."""

import argparse

from tfx_jax.cli.printing import print_json
from tfx_jax.report.page import write_report


def run(flags: argparse.Namespace) -> None:
    out = str(write_report(flags.workdir, flags.text))
    print_json({"out": out}) if flags.json else print(out)
