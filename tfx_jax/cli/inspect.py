"""`inspect`."""

import argparse

from rich.console import Console
from rich.text import Text

from tfx_jax.cli.printing import print_json, print_table, printable
from tfx_jax.config_files import load_config
from tfx_jax.diagnosis.inspection import inspect
from tfx_jax.run_config import with_overrides

_STYLES = {"plain": "", "special": "bold cyan", "predicted": "black on yellow"}


def run(flags: argparse.Namespace) -> None:
    found = inspect(with_overrides(load_config(flags.config), flags.overrides), flags.examples)
    if flags.json:
        return print_json(found)
    parts = found["parameters_by_part"] | {"all": found["parameters"]}
    shares = [[name, f"{count:,}", f"{count / found['parameters']:.1%}"] for name, count in parts.items()]
    print_table([["part", "parameters", "share"], *shares])
    memory = found["memory"] | {"all, at most": sum(found["memory"].values())}
    print_table([["memory for", "MiB"], *([name, f"{size / 2**20:,.1f}"] for name, size in memory.items())])
    print(
        f"{found['steps']:,} steps, {found['tokens']:,} tokens, {found['flops']:.2e} FLOPs "
        f"({found['flops_per_token']:.2e} a token). {found['padding']:.1%} of the positions are padding."
    )
    out = Console(soft_wrap=True)
    for example in found["examples"]:
        spans = ((printable(text), _STYLES[kind]) for kind, text in example["spans"])
        out.print(
            Text.assemble(("\ninput  ", "dim"), *spans, ("\ntarget ", "dim"), (printable(example["target"]), "green"))
        )
