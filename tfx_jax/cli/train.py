"""`train`."""

import argparse
import dataclasses
import re
from pathlib import Path

from tfx_jax import config, hosts
from tfx_jax.cli.generate import print_stream
from tfx_jax.cli.printing import print_json, print_metrics, say_next
from tfx_jax.config_files import load_config, split_variant
from tfx_jax.data.cache import fingerprint_of
from tfx_jax.objectives.causal import NextToken
from tfx_jax.pipeline.model import Model
from tfx_jax.run import train
from tfx_jax.run_config import RunConfig, own_modules, with_overrides
from tfx_jax.splits import sample_inputs
from tfx_jax.warm_start import refuse_inherited
from tfx_jax.workdir import Workdir, may_differ


def run(flags: argparse.Namespace) -> None:
    overrides = flags.overrides
    settings = with_overrides(load_config(flags.config), overrides)
    cfg = config.from_mapping(RunConfig, settings)
    refuse_inherited(cfg, overrides)

    folder = Workdir(flags.workdir or default_workdir(flags.config, overrides))
    model = train(settings, folder.path)
    hosts.wait_for_all()
    summary = folder.summary() or {}
    if flags.json:
        return print_json(summary)
    print(f"{summary['steps']:,} steps in {summary['train_seconds']:.1f} s, {summary['tokens_per_s']:,.0f} tokens/s.")
    for split, title in {"valid": "Validation", "test": "Test"}.items():
        if split in summary:
            print(f"{title}:")
            print_metrics(summary[split], indent="  ")
    _show_next(cfg, model, folder.path)


def default_workdir(spec: str, overrides: dict[str, str]) -> Path:
    """Where making the name safe or short loses something, a hash keeps two experiments apart."""
    file, variant = split_variant(spec)
    changes = [f"{key}={value}" for key, value in sorted(overrides.items()) if not may_differ(key)]
    name = "-".join([Path(file).stem, *[variant] * bool(variant), *changes])
    safe = re.sub(r"[^\w.=-]+", "_", re.sub(r"=[^=]*/", "=", name))[:80]
    return Path("runs", name if safe == name else f"{safe}-{fingerprint_of(name)[:6]}")


def _show_next(cfg: RunConfig, model: Model, workdir: Path) -> None:
    inputs, writes = sample_inputs(cfg, model), isinstance(model.objective, NextToken)
    if writes:
        print(f"Sample for {inputs[0]!r}:")
        print_stream(model, inputs[0])
    flags = [("model", str(workdir)), *(("import", module) for module in own_modules(dataclasses.asdict(cfg)))]
    flags += zip(["prompt"] if writes else ["text", "pair"], inputs, strict=False)
    say_next("generate" if writes else "predict", flags)
