"""Training part of a model: frozen parameters, and LoRA (Hu et al. 2022).

A state's "params" are what the optimizer sees. The rest wait in "frozen", and cost no gradient and no moments.
"""

import fnmatch
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PRNGKeyArray

from tfx_jax.config import Count
from tfx_jax.errors import require
from tfx_jax.objectives.base import Variables


@dataclass(frozen=True, kw_only=True)
class TrainableConfig:
    # Patterns for parameters that stay as they are, such as backbone/tokens/* or */layer_[0-5]/*.
    freeze: tuple[str, ...] = ()
    lora_rank: Count | None = None  # Trains low-rank updates and a task's head, and freezes the rest.
    lora_layers: tuple[str, ...] = ("*attention/query", "*attention/value")  # Patterns for the layers that get them.


def transplant(fresh: Variables, stored: dict[str, Any]) -> Variables:
    """Tokens that a run adds to the vocabulary keep their fresh rows."""
    variables = flatten_dict(fresh, sep="/")
    for name, old in stored.items():
        variables[name] = old if old.shape == variables[name].shape else variables[name].at[: len(old)].set(old)
    return unflatten_dict(variables, sep="/")


def split_trainable(variables: Variables, cfg: TrainableConfig, key: PRNGKeyArray) -> Variables:
    params = flatten_dict(variables["params"], sep="/")

    def matching(patterns: tuple[str, ...], suffix: str, setting: str) -> list[str]:
        found = {pattern: fnmatch.filter(params, pattern + suffix) for pattern in patterns}
        for pattern, names in found.items():
            example = next(name for name in params if "query" in name)
            require(names, f"{setting} has {pattern!r}, which matches no parameter. Their names read: {example}.")
        return sorted(set().union(*found.values()))

    fixed = matching(cfg.freeze, "", "train.freeze")
    if cfg.lora_rank:
        fixed += [name for name in params if name.startswith(("backbone/", "vocabulary/"))]
        for i, name in enumerate(matching(cfg.lora_layers, "/kernel", "train.lora_layers")):
            (fan_in, fan_out), layer = params[name].shape, name.removesuffix("kernel")
            down = jax.random.normal(jax.random.fold_in(key, i), (fan_in, cfg.lora_rank))
            params |= {f"{layer}lora_down": down * fan_in**-0.5, f"{layer}lora_up": jnp.zeros((cfg.lora_rank, fan_out))}
    frozen = {name: params.pop(name) for name in sorted(set(fixed))}
    require(params, "train.freeze matches every parameter, so nothing would be trained.")
    parts = {"params": params, "frozen": frozen}
    return variables | {name: unflatten_dict(part, sep="/") for name, part in parts.items() if part}


def joined(variables: Variables) -> Variables:
    """As the network reads them."""
    params = flatten_dict(variables.get("frozen", {})) | flatten_dict(variables["params"])
    return {name: value for name, value in variables.items() if name != "frozen"} | {"params": unflatten_dict(params)}


def merged(variables: Variables) -> Variables:
    """An ordinary model: joined, with each low-rank update added to its kernel."""
    variables = joined(variables)
    params = flatten_dict(variables["params"], sep="/")
    for layer in [name.removesuffix("lora_up") for name in params if name.endswith("lora_up")]:
        update = params.pop(f"{layer}lora_down") @ params.pop(f"{layer}lora_up")
        params[f"{layer}kernel"] = params[f"{layer}kernel"] + update
    return variables | {"params": unflatten_dict(params, sep="/")}
