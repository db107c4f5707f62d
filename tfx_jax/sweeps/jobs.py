"""One run of a sweep: where it lives, how it stands, and training several."""

import functools
import math
import re
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import jax

from tfx_jax import config, hosts, runtime
from tfx_jax.console import muted, say
from tfx_jax.data.cache import fingerprint_of
from tfx_jax.errors import Diverged, UserError
from tfx_jax.preparing import check_devices, prepare
from tfx_jax.run import train_all
from tfx_jax.run_config import RunConfig
from tfx_jax.storage import read_json
from tfx_jax.sweeps.arms import Arm
from tfx_jax.sweeps.experiment import Protocol
from tfx_jax.sweeps.own_code import own_code
from tfx_jax.training.optimizers import RATES
from tfx_jax.workdir import Workdir, may_differ

Status = Literal["finished", "diverged", "crashed", "pending"]


@dataclass(frozen=True)
class Job:
    root: Any  # The sweep's folder.
    arm: Arm
    stage: int
    seed: int
    factor: float | None  # Of the learning rate. None while the choice is open.
    parent: "Job | None"
    _known: dict[str, Any] = field(default_factory=dict, compare=False)  # Its summary, once it has one.

    @functools.cached_property
    def cfg(self) -> RunConfig:
        stage = self.arm.stages[self.stage]
        values = {"seed": self.seed, "optimizer.learning_rate": stage.optimizer.learning_rate * (self.factor or 1)}
        return config.replace(stage, values | ({"init": str(self.parent.folder.path)} if self.parent else {}))

    @functools.cached_property
    def name(self) -> str:
        """Ends in a hash of all that decides the result, so that a changed arm never reuses an old run."""
        decisive = changed_keys(self.cfg) | ({"init": self.parent.name} if self.parent else {})
        for split in ("train", "valid", "test"):  # By content, wherever it lies.
            if isinstance(decisive.get(f"data.{split}"), str):
                del decisive[f"data.{split}"]
        if self.cfg.init and not self.parent:  # That model may have been trained anew under its old name.
            decisive["init"] = (self.cfg.init, Workdir(self.cfg.init).summary())
        if Path(self.cfg.data.tokenizer).exists():
            decisive["data.tokenizer"] = self.arm.tokenizer
        digest = fingerprint_of(decisive, self.arm.data[self.stage], own_code(self.arm.stages[: self.stage + 1]))
        stage = f"stage{self.stage + 1}-" * (len(self.arm.stages) > 1)
        return f"{folder_name(self.arm)}/{stage}seed{self.seed}-{digest[:8]}"

    @functools.cached_property
    def folder(self) -> Workdir:
        return Workdir(self.root / self.name)

    @property
    def program_key(self) -> str:
        """Equal for jobs that can be one compiled program."""
        free = ["seed", *(f"optimizer.{name}" for name in RATES)]
        return repr(config.flatten(self.cfg) | dict.fromkeys(free) | ({"init": self.arm.name} if self.parent else {}))

    @property
    def title(self) -> str:
        stage = f", stage {self.stage + 1}" * (len(self.arm.stages) > 1)
        rate = f"{self.cfg.optimizer.learning_rate:.3g}" if self.factor else "to be chosen"
        return f"{self.arm.name}{stage}, seed {self.seed}, rate {rate}"

    @property
    def status(self) -> Status:
        if self.parent and self.parent.status != "finished":
            return self.parent.status
        if self.factor is None:
            return "pending"
        return "finished" if self._summary() else self.failure.get("status", "pending")

    @property
    def failure(self) -> dict[str, Any]:
        return read_json(self.folder.path / "failure.json") or (self.parent.failure if self.parent else {})

    def score(self, name: str) -> float | None:
        """`valid/NAME`, a test metric, or a key of the summary."""
        if self.status != "finished":
            return None
        summary = self._summary()
        split, _, metric = name.partition("/")
        value = summary[split].get(metric) if split == "valid" else summary["test"].get(name, summary.get(name))
        return value if isinstance(value, int | float) and math.isfinite(value) else None

    def _summary(self) -> dict[str, Any]:
        if not self._known:
            self._known.update(self.folder.summary() or {})
        return self._known


def changed_keys(cfg: RunConfig) -> dict[str, Any]:
    """Against the defaults, so that a key that a later release adds changes no hash."""
    defaults = config.flatten(RunConfig())
    choosing = {"train.eval_every": cfg.train.best_metric, "train.checkpoint_every": cfg.train.average_last > 1}
    return {
        key: value
        for key, value in config.flatten(cfg).items()
        if value != defaults[key] and (choosing.get(key) or not may_differ(key))
    }


def folder_name(arm: Arm) -> str:
    safe = re.sub(r"[^\w=-]+", "_", arm.name)[:60]
    return safe if safe == arm.name and safe.islower() else f"{safe}-{fingerprint_of(arm.name)[:4]}"


def may_share_a_program(protocol: Protocol, cfg: RunConfig) -> bool:
    runtime.start()
    one_device_each = cfg.parallel.fsdp == cfg.parallel.tensor == jax.process_count() == 1
    wanted = protocol.together > 1 if protocol.together else not runtime.on_cpu()
    return wanted and one_device_each and protocol.budget != "seconds"


def run_jobs(jobs: list[Job], protocol: Protocol) -> None:
    """Trains those that are ready and not done. A crash is tried again next time; a divergence would only repeat."""
    groups: dict[str, dict[str, Job]] = {}
    ready = [job for job in jobs if job.factor and (job.parent is None or job.parent.status == "finished")]
    for job, status in zip(ready, hosts.gather([job.status for job in ready])[0], strict=True):
        if status in ("pending", "crashed"):
            groups.setdefault(job.program_key, {})[job.name] = job
    for group in (list(by_name.values()) for by_name in groups.values()):
        together = may_share_a_program(protocol, group[0].cfg)
        most = (protocol.together or _most_that_fit(group[0])) if together else 1
        for start in range(0, len(group), most or 1):
            _attempt(group[start : start + (most or 1)], together and most > 0, protocol.metric)


def _attempt(jobs: list[Job], together: bool, metric: str) -> None:
    results: list[Any]
    try:
        with muted():
            if not together:
                check_devices(jobs[0].cfg)
            results = train_all([(prepare(job.cfg, job.folder), job.folder) for job in jobs], together)
    except Exception as error:
        if jax.process_count() > 1:  # The other hosts may be anywhere in the run.
            raise
        if len(jobs) > 1:  # One of them may be to blame, or their number.
            for job in jobs:
                _attempt([job], together, metric)
            return
        results = [error]
    for job, result in zip(jobs, results, strict=True):
        if hosts.is_first():
            _note(job, result, metric)
    hosts.wait_for_all()


def _note(job: Job, result: Any, metric: str) -> None:
    if not isinstance(result, Exception):
        (job.folder.path / "failure.json").unlink(missing_ok=True)
        name = next((name for name in (metric, "loss") if job.score(f"valid/{name}") is not None), None)
        score = f"validation {name} {job.score(f'valid/{name}'):.4f}" if name else "finished"
        return say(f"{job.title}: {score}, in {job.score('train_seconds'):.1f} s")
    status = "diverged" if isinstance(result, Diverged) else "crashed"
    message = str(result) if isinstance(result, UserError) else f"{type(result).__name__}: {result}"
    job.folder.path.mkdir(parents=True, exist_ok=True)
    details = {"status": status, "message": message, "traceback": "".join(traceback.format_exception(result))}
    job.folder.write_json("failure.json", details)
    say(f"{job.title}: {status}. {message}")


def _most_that_fit(job: Job) -> int:
    """0 if one run needs more than a device."""
    try:
        with muted():
            needed = sum(prepare(job.cfg, job.folder).program.memory().values())
    except UserError:
        return 1  # Its own attempt will record why.
    room = (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return jax.device_count() * min(room // (2 * needed), 64)
