"""A run's folder: what it records, and whether a config may go on in it."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from tfx_jax import components, config, storage
from tfx_jax.data.hub import read_tokenizer
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.errors import require
from tfx_jax.run_config import RunConfig, own_modules
from tfx_jax.storage import read_json
from tfx_jax.training.checkpoints import saved_steps

FORMAT_VERSION = 2
_LIBRARIES = ("tfx-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tokenizers", "numpy")
LENGTH_KEYS = ("train.steps", "train.epochs")


def may_differ(key: str) -> bool:
    """Whether a key can change when a run resumes, as it does not change what is learned."""
    return (
        key.startswith("parallel.")
        or key == "train.accumulation"
        or (key.startswith("train.") and key.endswith("_every"))
    )


@dataclasses.dataclass(frozen=True)
class Record:
    """config.json."""

    config: RunConfig  # With everything that follows from the data or from `init` filled in.
    requested: RunConfig
    steps: int
    data: dict[str, list[str]]  # Fingerprints, by split.


class Workdir:
    def __init__(self, path: Any) -> None:
        self.path = storage.path_of(path)
        self.checkpoints = self.path / "checkpoints"

    def read(self) -> Record | None:
        """None if the folder holds no run of ours."""
        stored = read_json(self.path / "config.json")
        if "format_version" not in stored:
            return None
        require(
            stored["format_version"] <= FORMAT_VERSION,
            f"{self.path}: was written by a newer tfx_jax (format {stored['format_version']}). Upgrade to open it.",
        )
        for name in ("config", "requested"):
            components.check_allowed(own_modules(stored[name]), self.path)
        resolved, requested = (config.from_mapping(RunConfig, stored[name]) for name in ("config", "requested"))
        return Record(resolved, requested, stored["steps"], stored["data"])

    def tokenizer(self) -> Tokenizer:
        return read_tokenizer(self.path)

    def resumable(self, requested: RunConfig) -> Record | None:
        """The run that is here, if `requested` is the same experiment; None if the folder is free."""
        require(not self.path.is_file(), f"{self.path}: is a file. Give a folder as the workdir.")
        record = self.read()
        if record is None:
            ours = ("config.json", "tokenizer.json", "metrics.jsonl", "summary.json", "checkpoints")
            taken = [name for name in ours if (self.path / name).exists()]
            require(not taken, f"{self.path}: holds {', '.join(taken)} from something else. Choose another workdir.")
            return None
        if not saved_steps(self.checkpoints) and not self.metrics():
            return None  # It failed before its first step, so there is nothing to lose.
        old, new = config.flatten(record.requested), config.flatten(requested)
        changes = [
            f"{key} was {old[key]!r}, now {new[key]!r}"
            for key in new
            if repr(old[key]) != repr(new[key]) and not may_differ(key) and key not in LENGTH_KEYS
        ]
        self.refuse(changes)
        return record

    def refuse(self, changes: list[str]) -> None:
        require(
            not changes, f"{self.path}: holds a different experiment: {'; '.join(changes)}. Choose another workdir."
        )

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return read_json(self.path / "summary.json") or None

    def metrics(self) -> list[dict[str, Any]]:
        """The rows that are whole."""
        file = self.path / "metrics.jsonl"
        return [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1]] if file.exists() else []

    def write(self, record: Record, tokenizer: Tokenizer, keep_summary: bool) -> None:
        """config.json goes before the tokenizer, as it is what marks the folder as ours."""
        if not keep_summary:
            (self.path / "summary.json").unlink(missing_ok=True)
        details = {"format_version": FORMAT_VERSION, "versions": _versions(), "commit": commit()}
        self.write_json("config.json", details | dataclasses.asdict(record))
        storage.write_whole(self.path / "tokenizer.json", tokenizer.json)

    def write_json(self, name: str, value: Any) -> None:
        storage.write_whole(self.path / name, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@functools.cache
def _versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # A checkout need not be installed.
            versions[name] = importlib.metadata.version(name)
    return versions


@functools.cache
def commit() -> str | None:
    checkout = Path(__file__).parents[1]
    if not (checkout / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40"]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
