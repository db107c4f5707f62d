"""What a sweep found: a row for each arm, and notes on whatever weakens it."""

import collections
import dataclasses
import json
import statistics
from dataclasses import dataclass
from typing import Any

from tfx_jax import config, storage
from tfx_jax.errors import require
from tfx_jax.metrics import lower_is_better
from tfx_jax.storage import read_json
from tfx_jax.sweeps import tables
from tfx_jax.sweeps.arms import Arm
from tfx_jax.sweeps.experiment import Experiment
from tfx_jax.sweeps.jobs import Job
from tfx_jax.sweeps.verdicts import FALSE_ALARMS, Difference, paired_difference, verdict
from tfx_jax.workdir import FORMAT_VERSION, commit


@dataclass(frozen=True)
class Results:
    """sweep.json."""

    question: str
    rows: list[dict[str, Any]]
    notes: list[str]
    differences: dict[str, dict[str, str]]  # For each key that the arms differ in, each arm's value.
    runs: dict[str, list[str]]  # Each arm's last stage, by seed, as folders inside the sweep's.

    @classmethod
    def read(cls, root: Any) -> "Results | None":
        stored = read_json(root / "sweep.json")
        newer = stored.pop("format_version", 0) > FORMAT_VERSION
        require(not newer, f"{root}: was written by a newer tfx_jax. Upgrade to open it.")
        return cls(**stored) if stored else None

    def write(self, root: Any) -> None:
        stored = json.dumps({"format_version": FORMAT_VERSION} | dataclasses.asdict(self), indent=2, ensure_ascii=False)
        files = {"sweep.json": stored, "results.md": self._repr_markdown_()}
        files |= {"results.csv": tables.spreadsheet(self.rows), "results.tex": tables.latex(self.rows)}
        root.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            storage.write_whole(root / name, text)

    def _repr_markdown_(self) -> str:
        return tables.markdown(self.rows, self.notes)


def judge(experiment: Experiment, arms: list[Arm], runs: dict[str, list[Job]]) -> Results:
    metric = experiment.metric
    scores = {name: _scores(jobs, metric) for name, jobs in runs.items()}
    unscored = {name: [job for job in jobs if job.seed not in scores[name]] for name, jobs in runs.items()}
    failed = {name: any(job.status != "pending" for job in jobs) for name, jobs in unscored.items()}
    baseline = arms[0].name
    rows: list[dict[str, Any]] = []
    for arm in arms:
        jobs, own = runs[arm.name], scores[arm.name]
        mean = _mean(own)
        gap = paired_difference(own, scores[baseline], max(len(arms) - 1, 1)) if own else Difference()
        # The interval is the difference's, placed around the arm's mean.
        low, high = (None if end is None else mean + end - gap.mean for end in gap[1:])  # type: ignore[operator]
        call = verdict(gap, lower_is_better(metric), failed[arm.name], failed[baseline])
        statuses = collections.Counter(job.status for job in jobs)
        rows.append(
            {"arm": arm.name, "metric": metric, "mean": mean, "low": low, "high": high, "seeds": len(own)}
            | {"verdict": "baseline" if arm.name == baseline else call}
            | dict(zip(("difference", "difference_low", "difference_high"), gap, strict=True))
            | {status: statuses[status] for status in ("diverged", "crashed", "pending")}  # type: ignore[index]
            | {"learning_rate": jobs[0].factor and jobs[0].cfg.optimizer.learning_rate, "parameters": arm.parameters}
            | arm.cost
            | {"also": {name: _mean(_scores(jobs, name)) for name in experiment.also}}
        )
    matched = f", matched on {experiment.budget}" if experiment.budget and len(arms) > 1 else ""
    notes = [
        f"{metric} on the test data; {'lower' if lower_is_better(metric) else 'higher'} is better{matched}. Intervals "
        f"are paired by seed, and hold together at {1 - FALSE_ALARMS:.0%}.",
        *(note for arm in arms for note in _cautions(experiment, arm, runs[arm.name], unscored[arm.name])),
    ]
    if any(row["seeds"] for row in rows):
        absent = [name for name in experiment.also if all(row["also"][name] is None for row in rows)]
        notes += [f"No run has a figure named {name!r}, which `also` asks for." for name in absent]
    if experiment.seeds == 1:
        notes.append("One seed gives no verdict. Add more with --config.seeds=5.")
    if experiment.analysis and all(row["seeds"] for row in rows):
        notes.append(experiment.analysis(rows))
    folders = {name: [job.name for job in jobs if job.factor] for name, jobs in runs.items()}
    return Results(experiment.question, rows, notes, _differences(runs), folders)


def _scores(jobs: list[Job], name: str) -> dict[int, float]:
    return {job.seed: score for job in jobs if (score := job.score(name)) is not None}


def _mean(scores: dict[int, float]) -> float | None:
    return statistics.fmean(scores.values()) if scores else None


def _history(job: Job | None) -> list[Job]:
    return [] if job is None else [*_history(job.parent), job]


def _cautions(experiment: Experiment, arm: Arm, jobs: list[Job], unscored: list[Job]) -> list[str]:
    notes, factors = [], experiment.rate_factors
    if lost := next((job for job in unscored if job.status != "pending"), None):
        cause = lost.failure.get("message", f"Its {experiment.metric} is not a finite number.")
        notes.append(f"{lost.title}, {lost.status}: {cause.partition(', and nothing')[0][:300]}")
    if any(job.status == "pending" for job in jobs):
        notes.append(f"{arm.name} has runs to come. Repeat the command without --shard to finish the table.")
    if len(factors) > 1 and any(job.factor in (min(factors), max(factors)) for job in _history(jobs[0])):
        notes.append(f"{arm.name} did best at an end of rate_factors, so a rate beyond it may do better.")
    done = [step for job in jobs for step in _history(job) if step.status == "finished"]
    if others := {read_json(job.folder.path / "config.json").get("commit") for job in done} - {commit()}:
        notes.append(f"{arm.name} reuses runs from another commit ({', '.join(sorted(str(c)[:8] for c in others))}).")
    return notes


def _differences(runs: dict[str, list[Job]]) -> dict[str, dict[str, str]]:
    values: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name, jobs in runs.items():
        for job in _history(jobs[0]):
            for key, value in config.flatten(job.cfg).items():
                if key != "init" or not job.parent:
                    values[f"stage {job.stage + 1}: " * bool(job.stage) + key][name] = str(value)
    return {key: by_arm for key, by_arm in values.items() if len(set(by_arm.values())) > 1}
