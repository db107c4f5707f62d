"""Learning curves as SVG: each arm's mean, in a band from its lowest seed to its highest."""

import collections
import io
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from tfx_jax.workdir import Workdir

# Paul Tol's bright and muted schemes, which colour-blind readers can tell apart.
COLOURS = ("#4477aa", "#ee6677", "#228833", "#ccbb44", "#aa3377", "#66ccee", "#332288", "#882255", "#999933", "#888888")
_MOST_POINTS = 300
_NOT_DRAWN = ("perplexity", "bits_per_byte", "precision", "recall")  # Each follows from a curve that is.


def curves(arms: list[list[Workdir]]) -> dict[str, str]:
    """A drawing for each metric. It holds only numbers: names are the page's to show."""
    series: dict[str, Any] = collections.defaultdict(lambda: [collections.defaultdict(list) for _ in arms])
    for number, runs in enumerate(arms):
        for row in (row for run in runs for row in run.metrics()):
            for name in row.keys() - {"step"}:
                series[name][number][row["step"]].append(row[name])
    names = sorted((name for name in series if not name.endswith(_NOT_DRAWN)), key=lambda n: ("/loss" not in n, n))
    return {name: _drawn(series[name]) for name in names}


def _drawn(arms: list[dict[int, list[float]]]) -> str:
    figure = Figure(figsize=(4.6, 3), layout="constrained")
    axes = figure.subplots()
    for number, by_step in enumerate(arms):
        if not by_step:
            continue
        points = np.array([(step, min(seeds), np.mean(seeds), max(seeds)) for step, seeds in sorted(by_step.items())])
        steps, low, mean, high = np.transpose(
            [p.mean(0) for p in np.array_split(points, min(len(points), _MOST_POINTS))]
        )
        colour = COLOURS[number % len(COLOURS)]
        axes.plot(steps, mean, color=colour, linewidth=1.3, marker="o" if len(steps) < 12 else None, markersize=3.5)
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=0)
        if len(steps) == 1:
            axes.vlines(steps, low, high, color=colour, alpha=0.4, linewidth=4)
    axes.set_xlabel("step")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    text = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
