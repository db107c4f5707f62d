"""The command line. Results go to standard output, and everything else to standard error."""

import importlib
import os
import signal
import sys

from tfx_jax.cli.flags import parse
from tfx_jax.errors import UserError


def main(argv: list[str] | None = None) -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        flags = parse(sys.argv[1:] if argv is None else argv)
        from tfx_jax.cli.process import joined  # Only now does JAX load.

        with joined(flags):
            importlib.import_module(f"tfx_jax.cli.{flags.verb}").run(flags)
            sys.stdout.flush()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt as stop:
        print("Stopped. Training goes on from its newest checkpoint when you repeat its command.", file=sys.stderr)
        sys.exit(128 + (stop.args[0] if stop.args else signal.SIGINT))
    except BrokenPipeError:  # As after `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
