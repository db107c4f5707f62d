"""What every verb's process does first: import the user's modules, and join the other hosts if there are any."""

import argparse
import contextlib
import os
import re
import sys
import traceback
from collections.abc import Iterator

import jax

from tfx_jax import components, hosts
from tfx_jax.errors import Stopped, UserError, first_line


@contextlib.contextmanager
def joined(flags: argparse.Namespace) -> Iterator[None]:
    sys.path.append("")
    _join(flags.hosts)
    for name in flags.imports:
        components.import_module(name)
    if not jax.distributed.is_initialized():
        yield
        return
    # The collectives' libraries write to standard output too, and only the first host's results belong there.
    results = os.dup(1) if hosts.is_first() else os.open(os.devnull, os.O_WRONLY)
    os.dup2(2, 1)
    try:
        with os.fdopen(results, "w", encoding="utf-8") as out, contextlib.redirect_stdout(out):
            yield
    except (Stopped, SystemExit):
        raise
    except BaseException as error:
        print(f"Error on host {jax.process_index()}: {_explained(error)}", file=sys.stderr, flush=True)
        os._exit(2 if isinstance(error, UserError) else 1)  # A clean exit would wait minutes for the other hosts.


def _join(spec: str | None) -> None:
    if spec is not None:
        match = re.fullmatch(r"(.+:\d+),(\d+)/(\d+)", spec)
        if not match or int(match[2]) >= int(match[3]):
            raise UserError(f"--hosts is {spec!r}. Write it as 10.0.0.1:1234,0/4 on the first of four hosts.")
        hosts.meet(match[1], int(match[3]), int(match[2]))
    hosts.find()


def _explained(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    if re.search(r"Gloo|NCCL|UNAVAILABLE|DEADLINE_EXCEEDED|[Bb]arrier", str(error)):
        return (
            f"contact with another host was lost ({first_line(error)}). Repeat the command on all hosts, and the run "
            "goes on from its newest checkpoint."
        )
    return "".join(traceback.format_exception(error))
