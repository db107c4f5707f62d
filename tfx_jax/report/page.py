"""Gathers what the page shows, and writes it."""

import math
import os
from typing import Any

import jinja2

from tfx_jax import storage
from tfx_jax.errors import UserError
from tfx_jax.metrics import scores
from tfx_jax.report.curves import COLOURS, curves
from tfx_jax.report.insides import look_inside
from tfx_jax.sweeps import tables
from tfx_jax.sweeps.jobs import changed_keys
from tfx_jax.sweeps.results import Results
from tfx_jax.training.checkpoints import saved_steps
from tfx_jax.workdir import Workdir

_MOST_MODELS = 12  # The arms that are looked inside.


def write_report(workdir: str | os.PathLike[str], text: str | None = None) -> Any:
    """Writes report.html, which needs nothing else. Without `text`, samples and maps are of a validation text."""
    root = storage.path_of(workdir)
    if results := Results.read(root):
        about = _about_sweep(results)
        arms = {name: [Workdir(root / folder) for folder in folders] for name, folders in results.runs.items()}
    else:
        about = _about_run(Workdir(root))
        arms = {about["title"]: [Workdir(root)]}
    saved = {name: run for name, runs in arms.items() for run in reversed(runs) if saved_steps(run.checkpoints)}
    insides = [{"name": name} | look_inside(run, text) for name, run in list(saved.items())[:_MOST_MODELS]]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("tfx_jax.report", "."), autoescape=True)
    drawn = {"arms": list(arms), "colours": COLOURS, "curves": curves(list(arms.values())), "insides": insides}
    storage.write_whole(root / "report.html", pages.get_template("page.html").render(about | drawn))
    return root / "report.html"


def _about_sweep(results: Results) -> dict[str, Any]:
    lines = [[key, *(values.get(arm, "") for arm in results.runs)] for key, values in results.differences.items()]
    return {
        "is_sweep": True,
        "title": results.question or "A sweep",
        "table": tables.cells(results.rows),
        "notes": results.notes,
        "settings": [["key", *results.runs], *lines],
    }


def _about_run(run: Workdir) -> dict[str, Any]:
    if (record := run.read()) is None:
        raise UserError(f"{run.path}: holds neither a run nor a finished sweep. Give the workdir of one.")
    summary = run.summary() or {}
    splits = {split: scores(summary[split]) for split in ("valid", "test") if split in summary}
    names = list(splits.get("valid", ()))
    lines = [[split, *(f"{own.get(name, math.nan):.4f}" for name in names)] for split, own in splits.items()]
    note = "{steps:,} steps on {tokens:,} tokens, in {train_seconds:,.0f} s. {parameters:,} parameters."
    return {
        "title": storage.absolute(run.path).name,
        "table": [["data", *names], *lines] if lines else None,
        "notes": [note.format(**summary) if summary else "This run has not finished."],
        "settings": [["key", "value"], *changed_keys(record.config).items()],
    }
