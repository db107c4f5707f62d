"""Train, fine-tune and ablate Transformers in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfx_jax.batch import Sequence
    from tfx_jax.config import override
    from tfx_jax.errors import UserError
    from tfx_jax.evaluation.evaluator import evaluate
    from tfx_jax.loading import export, load
    from tfx_jax.pipeline.model import Model
    from tfx_jax.run import train
    from tfx_jax.run_config import load_config, new_config, size, tiny, variant

__all__ = [
    "Model", "Sequence", "UserError", "evaluate", "export", "load", "load_config", "new_config", "override", "size",
    "tiny", "train", "variant"
]  # fmt: skip

# Imported on first use, so that `--help` does not wait for JAX.
_MODULES = {
    "Model": "pipeline.model",
    "Sequence": "batch",
    "UserError": "errors",
    "evaluate": "evaluation.evaluator",
    "export": "loading",
    "load": "loading",
    "load_config": "run_config",
    "new_config": "run_config",
    "override": "config",
    "prepare": "preparing",
    "size": "run_config",
    "tiny": "run_config",
    "train": "run",
    "variant": "run_config",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfx_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tfx_jax.{_MODULES[name]}"), name)
