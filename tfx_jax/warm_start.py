"""Starting a run from a stored model: the settings that it inherits, and the weights that it reuses."""

import re
from collections.abc import Iterable
from typing import Any

from flax.traverse_util import flatten_dict

from tfx_jax import config
from tfx_jax.console import say
from tfx_jax.errors import require
from tfx_jax.loading import Stored
from tfx_jax.objectives.base import Variables
from tfx_jax.run_config import RunConfig

# The model's keys that belong to a run and not to its weights.
_RUN_KEYS = re.compile(r"model\.(.*dropout|remat.*|scan|fp8|dtype)")


def inherit(cfg: RunConfig, start: RunConfig) -> RunConfig:
    """`cfg` with the architecture of the model that it starts from, and rows no longer than its learned positions."""
    cfg.objective.check_architecture(start.model.architecture)
    values = {key: value for key, value in config.flatten(start).items() if _is_inherited(key)}
    if not start.model.positions.bounded:
        values["model.max_length"] = max(start.model.max_length or 0, cfg.data.length, cfg.data.source_length or 0)
    else:
        for key, length in {"data.length": cfg.data.length, "data.source_length": cfg.data.source_length}.items():
            if (length or 0) > (start.model.max_length or 0):
                values[key] = start.model.max_length
                say(f"{key} is {start.model.max_length}, not {length}, as {cfg.init} has only that many positions.")
    if cfg.objective.name == start.objective.name == "replaced_token":
        values["objective.replaced_token.generator_size"] = start.objective.replaced_token.generator_size
    return config.replace(cfg, values)


def refuse_inherited(cfg: RunConfig, keys: Iterable[str]) -> None:
    """Rather than pass over what the user has asked for."""
    fixed = [key for key in keys if cfg.init and _is_inherited(key)]
    require(not fixed, f"{', '.join(fixed)} cannot be set: a run with `init` takes that from {cfg.init}.")


def _is_inherited(key: str) -> bool:
    """Whether a run that has `init` takes this key from that model."""
    return key in ("data.tokenizer", "data.lowercase") or (key.startswith("model.") and not _RUN_KEYS.fullmatch(key))


def reusable(start: Stored, cfg: RunConfig, shapes: Variables) -> dict[str, Any]:
    """By name, the variables of `init` that a network has a place for. A classifier fits only the very same labels."""
    wanted = flatten_dict(shapes, sep="/")
    variables = flatten_dict(start.read_variables(cfg.parallel.mesh), sep="/")
    stored = {re.sub("^unused/", "params/", name): array for name, array in variables.items()}
    before, now = start.config.objective, cfg.objective
    same_task = (before.name, before.labels) == (now.name, now.labels)
    kept = {k: v for k, v in stored.items() if k in wanted and (same_task or not k.startswith("params/classifier/"))}
    new, left = ({name.split("/")[1] for name in side if name not in kept} for side in (wanted, stored))
    require("backbone" not in new, f"{cfg.init}: lacks part of the backbone that this task needs.")
    notes = {"New": new, "Left behind": left - {"backbone"}}
    say(f"Starting from {cfg.init}." + "".join(f" {k}: {', '.join(sorted(v))}." for k, v in notes.items() if v))
    return kept
