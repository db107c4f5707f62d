import platform

import jax
import numpy as np
import pytest

from tests.support import python
from tfx_jax import runtime

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Needs glibc.")

SCRATCH = 6000 * 6000 * 4
START = """
import pathlib, re, resource, numpy as np
from tfx_jax import runtime

runtime.start()
square = runtime.jit(lambda x: (x @ x.T) @ x)
step = lambda: square(np.ones((6000, 8), "f4")).block_until_ready()
faulted = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt * resource.getpagesize()
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
step()
"""


def growth_over_20_steps(measure, first="", **environment):
    program = f"{START}{first}\nbefore = {measure}()\nfor _ in range(20): step()\nprint({measure}() - before)"
    result = python("-c", program, JAX_PLATFORMS="cpu", **environment)
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


def test_most_steps_ask_the_system_for_no_scratch():
    # A program this bare can leave a scrap in the thread's cache beside every block, which then has to move.
    assert growth_over_20_steps("faulted", GLIBC_TUNABLES="glibc.malloc.tcache_count=0") < 10 * SCRATCH


def test_scratch_that_is_hemmed_in_is_not_held_twice():
    hem_in = f"gap = np.empty({SCRATCH}, 'u1'); neighbour = np.empty(30_000_000, 'u1'); del gap"
    assert growth_over_20_steps("peak", hem_in) < SCRATCH * 0.75


def test_with_jit_disabled_a_function_sees_only_values():
    with jax.disable_jit():
        assert runtime.jit(lambda x: float(x) + 1)(np.float32(2)) == 3
