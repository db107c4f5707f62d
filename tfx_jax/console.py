"""Progress and notes go to standard error, so that standard output holds results alone."""

import functools

from rich.console import Console

# Users' text passes through here, and must not be read as markup.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


@functools.cache
def say_once(message: str) -> None:
    """For notes on data, which is often read more than once."""
    say(message)
