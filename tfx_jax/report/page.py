"""Gathers what the page shows, and writes it."""

import base64
import os
from typing import Any

import jinja2
import numpy as np

from tfx_jax import storage
from tfx_jax.console import say_once
from tfx_jax.errors import UserError, require
from tfx_jax.loading import load
from tfx_jax.objectives.answer import ExtractAnswer
from tfx_jax.objectives.causal import NextToken
from tfx_jax.objectives.task import Task
from tfx_jax.pipeline.model import Model
from tfx_jax.report.curves import COLOURS, curves
from tfx_jax.splits import sample_inputs
from tfx_jax.sweeps import tables
from tfx_jax.sweeps.jobs import changed_keys
from tfx_jax.sweeps.results import Results
from tfx_jax.training.checkpoints import saved_steps
from tfx_jax.training.logs import scores
from tfx_jax.workdir import Workdir

_MOST_TOKENS, _MOST_MODELS = 128, 12  # Of a text whose attention is drawn, and of the arms that are looked inside.


def write_report(workdir: str | os.PathLike[str], text: str | None = None) -> Any:
    """Writes report.html, which needs nothing else. Without `text`, samples and maps are of a validation text."""
    root = storage.path_of(workdir)
    if results := Results.read(root):
        arms = {name: [Workdir(root / folder) for folder in folders] for name, folders in results.runs.items()}
        about = {
            "title": results.question or root.name,
            "table": tables.cells(results.rows),
            "notes": results.notes,
            "settings": [
                ["key", *arms],
                *([key, *(by_arm.get(arm, "") for arm in arms)] for key, by_arm in results.differences.items()),
            ],
        }
    else:
        arms, about = {root.name: [Workdir(root)]}, _about_run(Workdir(root))
    saved = {name: run for name, runs in arms.items() for run in reversed(runs) if saved_steps(run.checkpoints)}
    insides = [{"name": name} | _inside(run, text) for name, run in list(saved.items())[:_MOST_MODELS]]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("tfx_jax.report", "."), autoescape=True)
    page = pages.get_template("page.html").render(
        about,
        is_sweep=bool(results),
        arms=list(arms),
        colours=COLOURS,
        curves=curves(list(arms.values())),
        insides=insides,
    )
    storage.write_whole(root / "report.html", page)
    return root / "report.html"


def _about_run(run: Workdir) -> dict[str, Any]:
    if (record := run.read()) is None:
        raise UserError(f"{run.path}: holds neither a run nor a finished sweep. Give the workdir of one.")
    summary = run.summary() or {}
    splits = {split: scores(summary[split]) for split in ("valid", "test") if split in summary}
    names = list(splits.get("valid", ()))
    note = "{steps:,} steps on {tokens:,} tokens, in {train_seconds:,.0f} s. {parameters:,} parameters."
    return {
        "title": storage.absolute(run.path).name,
        "table": [
            ["data", *names],
            *([split, *(f"{own.get(name, np.nan):.4f}" for name in names)] for split, own in splits.items()),
        ]
        * bool(splits),
        "notes": [note.format(**summary) if summary else "This run has not finished."],
        "settings": [["key", "value"], *changed_keys(record.config).items()],
    }


def _inside(run: Workdir, text: str | None) -> dict[str, Any]:
    """What the model makes of a text, and where it looks."""
    try:
        model, record = load(run.path), run.read()
        assert record is not None
        inputs = [text] if text else sample_inputs(record.config, model)
    except UserError as error:  # Its data has moved, or it needs --import. The rest of the page stands.
        say_once(f"No sample or maps: {error}")
        return {"input": "", "output": str(error)}
    count = len(model.tokenizer.encode(inputs[0]))
    require(
        not text or count <= _MOST_TOKENS, f"--text has {count} tokens, and a map can show {_MOST_TOKENS}. Shorten it."
    )
    output = _output(model, inputs)
    shown, written = (
        model.tokenizer.show(model.tokenizer.encode(t, specials=True)[:_MOST_TOKENS]) for t in (inputs[0], output)
    )
    trace = model.trace(text or shown, written)
    maps = [("self-attention", trace.tokens, trace.tokens, trace.attention)]
    if source := trace.source:
        maps = [
            (
                "cross-attention, by the token being written",
                [*trace.tokens[1:], "(end)"],
                source.tokens,
                trace.cross_attention,
            ),  # type: ignore[list-item]
            ("encoder self-attention", source.tokens, source.tokens, source.attention),
            ("decoder self-attention", *maps[0][1:]),
        ]
    return {
        "input": "\n".join(inputs),
        "output": output,
        "maps": [
            {"title": title, "queries": queries, "keys": keys, "shape": weights.shape, "weights": _as_bytes(weights)}
            for title, queries, keys, weights in maps
            if weights.size
        ],
    }


def _output(model: Model, inputs: list[str]) -> str:
    if isinstance(model.objective, NextToken):
        return model.generate(inputs[0])[0]
    if isinstance(model.objective, ExtractAnswer):
        return model.predict(*inputs)[0]["answer"] if len(inputs) == 2 else ""
    if isinstance(model.objective, Task) or model.tokenizer.mask_text in inputs[0]:
        return "; ".join(
            f"{name}: {value}" for name, value in model.predict(*inputs)[0].items() if name != "candidates"
        )
    return ""


def _as_bytes(weights: np.ndarray) -> str:
    return base64.b64encode(np.rint(255 * np.clip(weights, 0, 1)).astype(np.uint8).tobytes()).decode()
