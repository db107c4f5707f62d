import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never touch the user's cache. Workers and child processes share this one."""
    base = tmp_path_factory.getbasetemp()
    os.environ["TFX_JAX_CACHE"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
