"""On a CPU, arrays live in the C library's heap. This decides when it gives freed memory back."""

import ctypes
import functools
from platform import libc_ver
from typing import Any

import jax

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning each step's scratch memory to the system, to be faulted in again by the next."""
    if _computes_in_glibc_memory():
        for setting, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
        jax.monitoring.register_event_duration_secs_listener(_release_what_the_compiler_freed)


def release_freed_memory() -> None:
    """Between phases, whose arrays have other sizes and would not fit the gaps."""
    if _computes_in_glibc_memory():
        ctypes.CDLL(None).malloc_trim(0)


def _release_what_the_compiler_freed(event: str, duration_secs: float, **details: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration" and duration_secs > 0.2:
        release_freed_memory()


def _computes_in_glibc_memory() -> bool:
    return jax.default_backend() == "cpu" and libc_ver()[0] == "glibc"
