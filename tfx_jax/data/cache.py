"""Folders that are built once, whole or not at all, however many runs ask for them."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from tfx_jax import runtime

_VERSION = 2  # Raise it whenever the same input would be read or tokenized differently.


def cached(kind: str, key: str, build: Callable[[Path], None]) -> Path:
    folder = runtime.cache_dir() / f"{kind}-v{_VERSION}" / key
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(folder)
    return folder


def remembered(key: str, compute: Callable[[], Any]) -> np.ndarray:
    """An array that is slow to compute."""
    return np.load(cached("arrays", key, lambda folder: np.save(folder / "array.npy", compute())) / "array.npy")


def fingerprint_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
