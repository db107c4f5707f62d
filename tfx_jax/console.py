"""Progress and notes go to standard error, so that standard output holds results alone."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 10

# Users' text passes through here, and must not be read as markup.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_muted = False


def say(message: str) -> None:
    if not _muted:
        warn(message)


def warn(message: str) -> None:
    """Shown even when progress is not."""
    console.print(message)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Hides a run's progress, for whoever reports on many."""
    global _muted
    before, _muted = _muted, True
    try:
        yield
    finally:
        _muted = before


@functools.cache
def say_once(message: str) -> None:
    """For notes on data, which is often read more than once."""
    warn(message)


def interactive() -> bool:
    return (console.is_terminal or console.is_jupyter) and not _muted


@contextlib.contextmanager
def counter(title: str, unit: str) -> Iterator[Callable[[int], None]]:
    """A bar for work of unknown size, or plain lines where there is no terminal."""
    if interactive():
        with Progress(
            TextColumn("{task.description}", markup=False), BarColumn(20), TimeElapsedColumn(), console=console
        ) as bar:
            task = bar.add_task(title, total=None)
            yield lambda count: bar.update(task, description=f"{title}: {count:,} {unit}")
            bar.update(task, total=1, completed=1)
        return
    say_once(f"{title}.")
    last = time.time()

    def report(count: int) -> None:
        nonlocal last
        if time.time() - last > SECONDS_BETWEEN_LINES:
            last = time.time()
            say(f"{title}: {count:,} {unit}")

    yield report
