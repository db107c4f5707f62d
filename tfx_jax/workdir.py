"""A run's folder: what it records, and whether a config may go on in it."""

import contextlib
import dataclasses
import importlib.metadata
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfx_jax import config
from tfx_jax.data.hub import read_json, read_tokenizer
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.errors import UserError, require
from tfx_jax.run_config import RunConfig
from tfx_jax.training.checkpoints import saved_steps

FORMAT_VERSION = 1
_LIBRARIES = ("tfx-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "tokenizers", "numpy")
_LENGTH_KEYS = ("train.steps", "train.epochs")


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
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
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
        metrics = self.path / "metrics.jsonl"
        if not saved_steps(self.checkpoints) and not (metrics.exists() and metrics.stat().st_size):
            return None  # It failed before its first step, so there is nothing to lose.
        old, new = config.flatten(record.requested), config.flatten(requested)
        changes = [
            f"{key} was {old[key]!r}, now {new[key]!r}"
            for key in new
            if repr(old[key]) != repr(new[key]) and not may_differ(key) and key not in _LENGTH_KEYS
        ]
        self.refuse(changes)
        return record

    def refuse(self, changes: list[str]) -> None:
        require(
            not changes, f"{self.path}: holds a different experiment: {'; '.join(changes)}. Choose another workdir."
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock of a process that dies."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(
                f"{self.path}: another process is training here. Stop it, or choose another workdir."
            ) from None
        except OSError as error:
            raise UserError(f"{self.path}: cannot be written to ({error.strerror}). Choose another workdir.") from None
        try:
            yield
        finally:
            lock.release()

    def write(self, record: Record, tokenizer: Tokenizer) -> None:
        """config.json goes first, as it is what marks the folder as ours."""
        details = {"format_version": FORMAT_VERSION, "versions": _versions(), "commit": _commit()}
        self.write_json("config.json", details | dataclasses.asdict(record))
        self._replace("tokenizer.json", tokenizer.json)

    def write_json(self, name: str, value: Any) -> None:
        self._replace(name, json.dumps(value, indent=2, ensure_ascii=False) + "\n")

    def _replace(self, name: str, text: str) -> None:
        partial = self.path / f".{name}.partial"
        partial.write_text(text, encoding="utf-8")
        partial.replace(self.path / name)


def _versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # A checkout need not be installed.
            versions[name] = importlib.metadata.version(name)
    return versions


def _commit() -> str | None:
    checkout = Path(__file__).parents[1]
    if not (checkout / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40"]
    return subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
