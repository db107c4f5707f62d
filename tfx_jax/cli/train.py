"""`train`."""

import argparse
import re
import shlex
from pathlib import Path

from tfx_jax import config, hosts
from tfx_jax.cli.flags import program
from tfx_jax.cli.generate import print_stream
from tfx_jax.cli.streams import print_json, print_metrics
from tfx_jax.console import say
from tfx_jax.data.cache import fingerprint_of
from tfx_jax.data.text import LongText, pieces
from tfx_jax.errors import require
from tfx_jax.loading import is_inherited
from tfx_jax.objectives.causal import NextToken
from tfx_jax.pipeline.model import Model
from tfx_jax.run import train
from tfx_jax.run_config import RunConfig, load_config, split_variant
from tfx_jax.splits import find_splits
from tfx_jax.workdir import Workdir, may_differ


def run(flags: argparse.Namespace) -> None:
    overrides = flags.overrides
    settings = load_config(flags.config)
    if "train.epochs" in overrides:
        settings.train.steps = None
    if "data.train" in overrides:  # The config's prompt was for its own data.
        settings.sample_prompt = None
    cfg = config.from_mapping(RunConfig, config.override(settings, overrides))
    fixed = [key for key in overrides if cfg.init and is_inherited(key)]
    require(not fixed, f"{', '.join(fixed)} cannot be set: a run with `init` takes that from {cfg.init}.")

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
    corpus = find_splits(cfg)["valid"][0].corpus
    values = ("",) if corpus.token_files else next(iter(corpus)).values
    if isinstance(model.objective, NextToken):
        prompt = cfg.sample_prompt or _opening(model, values[0], whole=corpus.layout == "pair")
        print(f"Sample for {prompt!r}:")
        print_stream(model, prompt)
        command = ["generate", f"--prompt={prompt}"]
    elif corpus.layout == "question":
        command = ["predict", "--text=Who wrote it?", "--pair=It was written by Jane Austen in 1811."]
    elif corpus.layout == "text":
        command = ["predict", f"--text=This is {model.tokenizer.mask_text} example."]
    else:
        texts = [text if isinstance(text, str) else " ".join(text) for text in values[:-1]]
        command = [
            "predict",
            *(f"{flag}={text[:200]}" for flag, text in zip(("--text", "--pair"), texts, strict=False)),
        ]
    flags = (part.partition("=") for part in [f"--model={workdir}", *command[1:]])
    say(f"\nNext: {program()} {command[0]} " + " ".join(f"{name}={shlex.quote(value)}" for name, _, value in flags))


def _opening(model: Model, text: str | LongText, whole: bool) -> str:
    """The first tokens of a validation text, or as much of a source as surely fits."""
    setting = model.objective.setting
    room = setting.source_length - 2 if setting.source_length else setting.length // 3
    ids = model.tokenizer.encode(next(pieces(text))[0].strip())
    return model.tokenizer.decode(ids[: max(room if whole else min(room, 8), 1)]).rstrip("\ufffd")
