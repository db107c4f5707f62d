"""A sweep from start to table: which runs it has, in what order, and which of them are this shard's."""

import dataclasses
import json
import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

import jax

from tfx_jax import config, hosts, runtime, storage
from tfx_jax.console import muted, say
from tfx_jax.data.cache import fingerprint_of
from tfx_jax.errors import UserError, require
from tfx_jax.metrics import lower_is_better
from tfx_jax.preparing import check_devices
from tfx_jax.run import train
from tfx_jax.storage import read_json
from tfx_jax.sweeps.arms import Arm, blamed_on, fair_metric, make_arms
from tfx_jax.sweeps.experiment import Experiment
from tfx_jax.sweeps.jobs import Job, changed_keys, folder_name, may_share_a_program, run_jobs
from tfx_jax.sweeps.results import Results, judge
from tfx_jax.workdir import Workdir

_TIMED_STEPS = 30


def sweep(
    experiment: Experiment,
    workdir: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] = "data",
    shard: str = "0/1",
) -> Results:
    """Runs what is not done yet, and writes the table. `data` stands for `{data}` in the configs' specs."""
    experiment, arms, root, mine = _ready(experiment, workdir, data, shard)
    if experiment.budget == "seconds":
        timed = {job.arm.name for job in _all_jobs(experiment, arms, root) if mine(job)}
        arms = [_for_seconds(arm, experiment.amount or 0, root, arm.name in timed) for arm in arms]
    runs = _walk(experiment, arms, root, lambda jobs: run_jobs(list(filter(mine, jobs)), experiment))
    results = judge(experiment, arms, runs)
    if hosts.is_first():
        results.write(root)
    return results


def dry_run(
    experiment: Experiment,
    workdir: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] = "data",
    shard: str = "0/1",
) -> list[dict[str, Any]]:
    """Each run and its cost. A later stage's is known only once the model before it exists."""
    experiment, arms, root, mine = _ready(experiment, workdir, data, shard)
    if experiment.budget == "seconds":
        arms = [_for_seconds(arm, experiment.amount or 0, root, measure=False) for arm in arms]
    listed = []
    for job in filter(mine, _all_jobs(experiment, arms, root)):
        cost = {"seconds": experiment.amount} if experiment.budget == "seconds" else job.arm.cost
        about = {"run": job.title, "arm": job.arm.name, "status": job.status, "parameters": job.arm.parameters}
        listed.append(about | ({} if job.stage else cost))
    return listed


def _ready(
    experiment: Experiment, workdir: Any, data: Any, shard: str
) -> tuple[Experiment, list[Arm], Any, Callable[[Job], bool]]:
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", shard)
    if not match or int(match[1]) > int(match[2]):
        raise UserError(f"The shard is {shard!r}. Write I/N, with I from 0 to N - 1, or from 1 to N.")
    root = storage.path_of(workdir)
    require(not root.is_file(), f"{root}: is a file. Give a folder as the workdir.")
    require(not (root / "config.json").exists(), f"{root}: holds a single run. Choose another workdir for the sweep.")
    runtime.start()
    index, count = int(match[1]), int(match[2])
    require(count == 1 or jax.process_count() == 1, "Shards are separate jobs, but these processes are joined in one.")
    with muted():
        arms = make_arms(experiment, os.fspath(data))
    for arm in arms:
        with blamed_on(arm.name):
            for stage in arm.stages:
                if not may_share_a_program(experiment, stage):
                    check_devices(stage)
    experiment = dataclasses.replace(experiment, metric=fair_metric(experiment.metric, arms))
    # A choice of rate, or a timing, ties all of an arm's runs together. Otherwise only a seed's stages are.
    whole_arms, names = len(experiment.rate_factors) > 1 or experiment.budget == "seconds", list(experiment.arms)

    def mine(job: Job) -> bool:
        number = names.index(job.arm.name)
        return (number if whole_arms else number * experiment.seeds + job.seed) % count == index % count

    return experiment, arms, root, mine


def _walk(experiment: Experiment, arms: list[Arm], root: Any, run: Callable[[list[Job]], Any]) -> dict[str, list[Job]]:
    """Stage by stage, gives `run` the trials of rates on the first seed, then all seeds. Returns each arm's last."""
    seeds = range(arms[0].stages[0].seed, arms[0].stages[0].seed + experiment.seeds)
    latest: dict[str, list[Any]] = {arm.name: [None] * len(seeds) for arm in arms}
    for stage in range(max(len(arm.stages) for arm in arms)):
        trials = [
            [Job(root, arm, stage, seeds[0], factor, latest[arm.name][0]) for factor in experiment.rate_factors]
            for arm in arms
            if stage < len(arm.stages)
        ]
        tuning = len(experiment.rate_factors) > 1
        run([job for jobs in trials for job in jobs] if tuning else [])
        wave = []
        for jobs in trials:
            arm = jobs[0].arm
            factor = _best_factor(jobs, experiment.metric if stage + 1 == len(arm.stages) else "loss")
            latest[arm.name] = [
                Job(root, arm, stage, seed, factor, parent)
                for seed, parent in zip(seeds, latest[arm.name], strict=True)
            ]
            wave += latest[arm.name][tuning:]
        run(wave)
    return latest


def _all_jobs(experiment: Experiment, arms: list[Arm], root: Any) -> list[Job]:
    jobs: list[Job] = []
    _walk(experiment, arms, root, jobs.extend)
    return jobs


def _best_factor(trials: list[Job], metric: str) -> float | None:
    if len(trials) > 1 and any(job.status == "pending" for job in trials):
        return None
    sign = 1 if lower_is_better(metric) else -1
    scores = [(sign * score, job.factor) for job in trials if (score := job.score(f"valid/{metric}")) is not None]
    return min(scores)[1] if scores else trials[0].factor


def _for_seconds(arm: Arm, seconds: float, root: Any, measure: bool) -> Arm:
    """The number of steps must be known beforehand, for the schedule. It is timed once, and kept for resuming."""
    file = root / folder_name(arm) / f"speed-{fingerprint_of(changed_keys(arm.stages[0]))[:8]}.json"
    if measure and not file.exists():
        require(jax.process_count() == 1, "A budget of seconds is timed on one host. Use flops on several.")
        # So small a rate that even an arm that will diverge can be timed.
        brief = {"train.steps": _TIMED_STEPS, "optimizer.learning_rate": 1e-12}
        for _ in range(2):  # The first warms up.
            with tempfile.TemporaryDirectory() as scratch, muted(), blamed_on(arm.name):
                train(config.to_config_dict(config.replace(arm.stages[0], brief)), scratch)
                summary = Workdir(scratch).summary() or {}
        stepping = summary["train_seconds"] - summary["valid_seconds"] - summary["save_seconds"]
        file.parent.mkdir(parents=True, exist_ok=True)
        storage.write_whole(file, json.dumps({"steps_per_s": _TIMED_STEPS / stepping}))
        say(f"{arm.name}: {_TIMED_STEPS / stepping:.1f} steps a second")
    return arm.lasting(seconds * read_json(file).get("steps_per_s", 0))
