"""`sweep`."""

import argparse
import dataclasses

from tfx_jax.cli.printing import print_json, print_table, say_next
from tfx_jax.cli.train import default_workdir
from tfx_jax.console import say
from tfx_jax.run_config import own_modules
from tfx_jax.sweeps import tables
from tfx_jax.sweeps.arms import stages_of
from tfx_jax.sweeps.experiment import load_experiment
from tfx_jax.sweeps.runner import dry_run, sweep


def run(flags: argparse.Namespace) -> None:
    experiment = load_experiment(flags.config).overridden(flags.overrides)
    workdir = flags.workdir or default_workdir(flags.config, {})
    if flags.dry_run:
        return _print_runs(dry_run(experiment, workdir, data=flags.data, shard=flags.shard), flags.json)
    results = sweep(experiment, workdir, data=flags.data, shard=flags.shard)
    if flags.json:
        for row in results.rows:
            print_json(row)
        return say("\n".join(results.notes))
    print(results.question)
    print_table(tables.cells(results.rows))
    print("\n".join(results.notes))
    say(f"\nThe table is also in {workdir}/results.md, .csv and .tex.")
    stages = (stage for arm in experiment.arms for stage in stages_of(experiment, arm, flags.data))
    modules = sorted({module for stage in stages for module in own_modules(dataclasses.asdict(stage))})
    say_next("report", [("workdir", str(workdir)), *(("import", module) for module in modules)])


def _print_runs(runs: list[dict], as_json: bool) -> None:
    if as_json:
        for listed in runs:
            print_json(listed)
        return
    costs = [name for name in ("steps", "tokens", "flops", "seconds") if any(name in listed for listed in runs)]

    def amounts(of: dict) -> list[str]:
        return [format(of[name], ".2e" if name == "flops" else ",") if name in of else "" for name in costs]

    left = [listed for listed in runs if listed["status"] in ("pending", "crashed")]
    total = {name: sum(listed.get(name, 0) for listed in left) for name in costs}
    lines = [[listed["run"], listed["status"], *amounts(listed)] for listed in runs]
    print_table([["run", "status", *costs], *lines, [f"{len(left)} runs left", "", *amounts(total)]])
