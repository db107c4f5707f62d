import platform

import pytest

from tests.support import python

STEPS = """
import resource, jax.numpy as jnp
from tfx_jax import runtime

runtime.start()
step, x = runtime.compiled(lambda x: (x @ x.T) @ x), jnp.ones((6000, 8))
for _ in range(6):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    step(x).block_until_ready()
    print((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) * resource.getpagesize())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Needs glibc.")
def test_a_step_with_144_mb_of_scratch_asks_the_system_for_it_only_at_first():
    result = python("-c", STEPS, JAX_PLATFORMS="cpu")
    assert result.returncode == 0, result.stderr
    faulted = list(map(int, result.stdout.split()))
    assert sum(faulted[2:]) < 20e6
