"""The machine: devices, precision, compiler settings and caches. Nothing here runs on import."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs

from tfx_jax import hosts
from tfx_jax.errors import UserError, first_line, require
from tfx_jax.heap import keep_freed_memory, with_one_scratch_per_shape

# Dense bfloat16 FLOP/s of one device as JAX counts them, from the makers' data sheets.
_PEAK_FLOPS = {
    "NVIDIA H200": 989e12,
    "NVIDIA H100 80GB HBM3": 989e12,
    "NVIDIA A100-SXM4-40GB": 312e12,
    "NVIDIA A100-SXM4-80GB": 312e12,
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v6 lite": 918e12,
}


def cache_dir() -> Path:
    """Holds tokenized data and compiled programs. Deleting it loses only time."""
    return Path(os.environ.get("TFX_JAX_CACHE") or platformdirs.user_cache_dir("tfx_jax"))


@functools.cache
def start() -> None:
    """Readies JAX, once. A compilation cache that the user has set is left alone."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # A CPU's programs then take their scratch memory in this thread. For others, glibc keeps no block over 64 MB.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    hosts.find()
    if not on_cpu():
        return
    chose_cpu = jax.config.jax_platforms or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")  # type: ignore[attr-defined]
    require(
        chose_cpu or not _has_nvidia_gpu(),
        'This machine has an NVIDIA GPU that JAX cannot see. Run: pip install -U "jax[cuda13]" '
        "(or jax[cuda12] for drivers before 580). To use the CPU all the same, set JAX_PLATFORMS=cpu.",
    )


def platform() -> str:
    return jax.default_backend()


def on_cpu() -> bool:
    return platform() == "cpu"


def on_gpu() -> bool:
    return platform() == "gpu"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def compute_capability() -> float:
    """Of an NVIDIA GPU: 8 is Ampere and 9 is Hopper. Any other device has 0."""
    device = jax.local_devices()[0]
    return float(device.compute_capability) if device.device_kind.startswith("NVIDIA") else 0


def default_dtype() -> str:
    """bfloat16 wherever the hardware multiplies in it."""
    return "bfloat16" if platform() == "tpu" or compute_capability() >= 8 else "float32"


def uses_cudnn_attention() -> bool:
    """Only on request, until tests/layers/fast_paths_test.py has passed on a GPU."""
    return os.environ.get("TFX_JAX_CUDNN") == "1" and compute_capability() >= 8


def runs_our_kernels() -> bool:
    """They use Hopper's own instructions, through a part of Pallas that changes from one release to the next."""
    asked = os.environ.get("TFX_JAX_FLASH") == "1"
    return asked and compute_capability() == 9 and (0, 11, 2) <= jax.__version_info__ < (0, 13)


def compiler_options() -> dict[str, Any]:
    """Unless told otherwise XLA uses half of an AVX-512 register, and its own matmuls where cuBLAS's are faster.

    It also merges the products that share an input, and then copies their results apart.
    """
    wanted = {
        "cpu": {"xla_cpu_prefer_vector_width": 512},
        "gpu": {"xla_gpu_enable_triton_gemm": False, "xla_gpu_dot_merger_threshold_mb": 0},
    }
    options: dict[str, Any] = wanted.get(platform(), {})  # type: ignore[assignment]
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with our settings, for outermost functions."""
    keep_freed_memory()
    return jax.jit(function, compiler_options=compiler_options(), **options)


@functools.lru_cache(64)
def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """For functions that are called again and again. Asking again gives the same compiled function."""
    return with_one_scratch_per_shape(compiled(function, **options))


@contextlib.contextmanager
def out_of_memory_means(advice: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, UserError) or not re.search("RESOURCE_EXHAUSTED|Out of memory", str(error)):
            raise
        raise UserError(f"A device ran out of memory ({first_line(error)}). {advice}") from None


def peak_flops() -> float | None:
    """Of all devices together, or None where it is not known."""
    peak = _PEAK_FLOPS.get(jax.devices()[0].device_kind)
    return peak and peak * jax.device_count()


def _has_nvidia_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return tool is not None and subprocess.run([tool, "-L"], capture_output=True).stdout.startswith(b"GPU")
