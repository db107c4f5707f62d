"""Turning SIGTERM and Ctrl-C into a request to stop, which every host sees at the same step."""

import contextlib
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental import multihost_utils

from tfx_jax.errors import Stopped

_questions = itertools.count()  # JAX's agreement needs a number that never goes back, over all of a process's runs.


@contextlib.contextmanager
def deferred() -> Iterator[Callable[[], Stopped | None]]:
    """Gives a function to ask between steps, which returns what to raise after saving. A second signal acts at once."""
    received: list[int] = []
    many_hosts = jax.process_count() > 1

    def note(number: int, frame: Any) -> None:
        if received:
            raise Stopped(number)
        received.append(number)
        if many_hosts:  # There JAX itself listens for SIGTERM, and tells the other hosts.
            os.kill(os.getpid(), signal.SIGTERM)

    def asked() -> Stopped | None:
        stop = multihost_utils.reached_preemption_sync_point(next(_questions)) if many_hosts else received
        return Stopped(received[0] if received else signal.SIGTERM) if stop else None

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # No other may handle signals.
            for number in [signal.SIGINT] if many_hosts else [signal.SIGINT, signal.SIGTERM]:
                restore.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
        yield asked
