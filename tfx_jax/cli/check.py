"""`check`."""

import argparse
import sys

from tfx_jax.cli.printing import print_json, print_table
from tfx_jax.config_files import load_config
from tfx_jax.diagnosis.laws import check
from tfx_jax.run_config import with_overrides


def run(flags: argparse.Namespace) -> None:
    results = check(with_overrides(load_config(flags.config), flags.overrides))
    if flags.json:
        for result in results:
            print_json(result)
    else:
        lines = [[r["check"].replace("_", " "), "passed" if r["passed"] else "FAILED", r["detail"]] for r in results]
        print_table([["law", "result", "detail"], *lines])
    if not all(result["passed"] for result in results):
        sys.exit(1)
