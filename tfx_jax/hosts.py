"""Several processes in one job: how they meet, and how they tell each other things."""

import contextlib
import functools
import importlib.util
import json
import os
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from tfx_jax.console import console

T = TypeVar("T")


@functools.cache
def find() -> None:
    """Joins a Slurm step of several tasks, or a Cloud TPU slice. Anywhere else, this process is alone."""
    if jax.distributed.is_initialized():
        pass
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize()
    elif importlib.util.find_spec("libtpu"):
        # Colab is no cluster, and a notebook may have used its devices already.
        with contextlib.suppress(ValueError, RuntimeError):
            jax.distributed.initialize()
    if jax.distributed.is_initialized() and not is_first():
        console.quiet = True


def meet(coordinator: str, count: int, number: int) -> None:
    """The first host listens at `coordinator`, and the others call it."""
    jax.distributed.initialize(coordinator, count, number, cluster_detection_method="deactivate")


def is_first() -> bool:
    """The first host alone logs, prints, and writes the workdir's small files."""
    return jax.process_index() == 0


def gather(value: T) -> list[T]:
    """Every host's value, which JSON must be able to hold. Each host waits here for the others."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    texts: Any = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in texts]


def wait_for_all() -> None:
    gather(None)
