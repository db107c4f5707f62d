"""When a read or a write fails, Orbax's other threads each print a traceback. We report the failure once."""

import functools
import logging
import sys
from typing import Any


@functools.cache
def silence() -> None:
    unraisable, uncaught = sys.unraisablehook, sys.excepthook

    def unless_an_abandoned_read(found: Any) -> None:
        if "orbax" not in str(getattr(found.object, "cr_code", "")):
            unraisable(found)

    def unless_an_abandoned_write(kind: Any, error: BaseException, frames: Any) -> None:
        if not (frames and frames.tb_frame.f_code.co_name == "call_soon_threadsafe"):
            uncaught(kind, error, frames)

    sys.unraisablehook, sys.excepthook = unless_an_abandoned_read, unless_an_abandoned_write
    logging.getLogger("absl").addFilter(lambda record: record.levelno < logging.ERROR or "orbax" not in record.pathname)
