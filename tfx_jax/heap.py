"""On a CPU, arrays live in the C library's heap. This decides when it gives freed memory back."""

import ctypes
import functools
from collections.abc import Callable
from platform import libc_ver
from typing import Any

import jax

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8  # From glibc's malloc.h.
_LARGE, _DEFAULT_MMAP_MAX = 2**25, 65536  # The highest threshold that glibc takes, and its default.
_ALIGNMENT_ROOM = 112  # What glibc must find beyond a block's size to align it to XLA's 64 bytes.


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning blocks under 32 MB to the system, to be faulted in again by the next call."""
    if _computes_in_glibc_memory():
        for setting, value in ((_M_MMAP_THRESHOLD, _LARGE), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            _libc().mallopt(setting, value)
        jax.monitoring.register_event_duration_secs_listener(_release_what_the_compiler_freed)


def reusing_scratch(step: Any) -> Callable[..., Any]:
    """Keeps one block of scratch memory, however large, for a jitted function that is always given the same shapes."""
    size: int | None = None
    address = 0

    def call(*arguments: Any) -> Any:
        nonlocal size, address
        if size is None:
            size = step.lower(*arguments).compile().memory_analysis().temp_size_in_bytes
        if size >= _LARGE:
            address = _make_room(size, address)
        return step(*arguments)

    return call if _computes_in_glibc_memory() else step


def release_freed_memory() -> None:
    """Between phases, whose arrays have other sizes and would not fit the gaps."""
    if _computes_in_glibc_memory():
        _libc().malloc_trim(0)


def _make_room(size: int, last_address: int) -> int:
    """Leaves a gap in the heap for an aligned block, and says where.

    One small neighbour can make the last block's gap too tight for the next. The system then gets the old gap back.
    """
    libc = _libc()
    libc.mallopt(_M_MMAP_MAX, 0)
    address = libc.malloc(ctypes.c_size_t(size + _ALIGNMENT_ROOM)) or 0
    libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
    if abs(address - last_address) > size // 2:
        release_freed_memory()
    libc.free(ctypes.c_void_p(address))
    return address


def _release_what_the_compiler_freed(event: str, duration_secs: float, **details: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration" and duration_secs > 0.2:
        release_freed_memory()


def _computes_in_glibc_memory() -> bool:
    return jax.default_backend() == "cpu" and libc_ver()[0] == "glibc"


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc
