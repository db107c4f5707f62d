"""On a CPU, arrays live in the C library's heap. This decides when it gives freed memory back."""

import ctypes
import functools
from collections.abc import Callable
from platform import libc_ver
from typing import Any

import jax

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_ALIGNMENT_ROOM = 112  # What glibc must find beyond a block's size to align it to XLA's 64 bytes.
_LARGE = 2**26  # A spare copy of less scratch than this costs little.


@functools.cache
def keep_freed_memory() -> None:
    """Stops glibc from returning each step's scratch memory to the system, to be faulted in again by the next."""
    if _computes_in_glibc_memory():
        for setting, value in ((_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 2**31 - 1), (_M_ARENA_MAX, 1)):
            _libc().mallopt(setting, value)
        jax.monitoring.register_event_duration_secs_listener(_release_what_the_compiler_freed)


def with_one_scratch(jitted: Any) -> Callable[..., Any]:
    """Keeps a function that is always given the same shapes from holding several copies of its scratch memory.

    One small neighbour can make the last call's gap too tight for an aligned block. glibc then uses a new one, and
    would keep both.
    """
    size: int | None = None
    address = 0

    def call(*arguments: Any) -> Any:
        nonlocal size, address
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return jitted(*arguments)
        if size is None:
            size = jitted.lower(*arguments).compile().memory_analysis().temp_size_in_bytes
        if size >= _LARGE:
            before, address = address, _libc().malloc(ctypes.c_size_t(size + _ALIGNMENT_ROOM)) or 0
            if abs(address - before) > size // 2:
                release_freed_memory()
            _libc().free(ctypes.c_void_p(address))
        return jitted(*arguments)

    return call if _computes_in_glibc_memory() else jitted


def with_one_scratch_per_shape(jitted: Any) -> Callable[..., Any]:
    """For many shapes. A Python number counts as a shape, so pass one that varies as NumPy's."""
    for_shapes = functools.lru_cache(lambda *shapes: with_one_scratch(jitted))

    def call(*arguments: Any) -> Any:
        return for_shapes(*(getattr(leaf, "shape", leaf) for leaf in jax.tree.leaves(arguments)))(*arguments)

    return call if _computes_in_glibc_memory() else jitted


def release_freed_memory() -> None:
    """Between phases, whose arrays have other sizes and would not fit the gaps."""
    if _computes_in_glibc_memory():
        _libc().malloc_trim(0)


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
