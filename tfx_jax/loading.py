"""Opening a stored model, to use it or to start a run from it."""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from flax.traverse_util import flatten_dict, unflatten_dict

from tfx_jax import config, runtime
from tfx_jax.console import say
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.errors import UserError, require
from tfx_jax.objectives.base import Objective, Setting, Variables
from tfx_jax.pipeline.model import Model
from tfx_jax.run_config import RunConfig
from tfx_jax.training.checkpoints import read_variables
from tfx_jax.workdir import Workdir

# The model's keys that belong to a run and not to its weights.
_RUN_KEYS = re.compile(r"model\.(.*dropout|remat|dtype)")


class Stored(NamedTuple):
    config: RunConfig
    tokenizer: Tokenizer
    read_variables: Callable[[], Variables]


def load(model: str | os.PathLike[str]) -> Model:
    """A run's workdir, or `DIR@STEP` for one of its checkpoints."""
    stored = open_stored(os.fspath(model))
    runtime.start()
    return as_model(stored.config, make_objective(stored.config, stored.tokenizer), stored.read_variables())


def open_stored(model: str) -> Stored:
    match = None if Path(model).exists() else re.fullmatch(r"(.+)@(\d+)", model)
    workdir, step = (Workdir(match[1]), int(match[2])) if match else (Workdir(model), None)
    record = workdir.read()
    if record is None:
        raise UserError(f"{model}: is not a run's workdir. Give the folder that holds config.json and checkpoints.")
    return Stored(record.config, workdir.tokenizer(), lambda: read_variables(workdir.checkpoints, step))


def as_model(cfg: RunConfig, objective: Objective, variables: Variables) -> Model:
    return Model(objective, runtime.replicate(variables), cfg.decoding, cfg.data.prefix)


def make_objective(cfg: RunConfig, tokenizer: Tokenizer, name: str | None = None) -> Objective:
    source_length = (cfg.data.source_length or cfg.data.length) if cfg.model.has_source else 0
    setting = Setting(
        model=cfg.model, tokenizer=tokenizer, length=cfg.data.length, source_length=source_length, loss=cfg.objective
    )
    return dataclasses.replace(cfg.objective, name=name or cfg.objective.name).build(setting)  # type: ignore[arg-type]


def inherit(cfg: RunConfig, start: RunConfig) -> RunConfig:
    """`cfg` with the architecture of the model that it starts from, and rows no longer than its learned positions."""
    cfg.objective.check_architecture(start.model.architecture)
    values = {key: value for key, value in config.flatten(start).items() if is_inherited(key)}
    if start.model.positions.kind != "learned":
        values["model.max_length"] = None
    else:
        for key, length in {"data.length": cfg.data.length, "data.source_length": cfg.data.source_length}.items():
            if (length or 0) > (start.model.max_length or 0):
                values[key] = start.model.max_length
                say(f"{key} is {start.model.max_length}, not {length}, as {cfg.init} has only that many positions.")
    if cfg.objective.name == start.objective.name == "replaced_token":
        values["objective.replaced_token.generator_size"] = start.objective.replaced_token.generator_size
    return config.replace(cfg, values)


def is_inherited(key: str) -> bool:
    """Whether a run that has `init` takes this key from that model."""
    return key in ("data.tokenizer", "data.lowercase") or (key.startswith("model.") and not _RUN_KEYS.fullmatch(key))


def transplant(fresh: Variables, cfg: RunConfig, start: Stored) -> Variables:
    """Fresh variables with the stored ones in their places. A classifier is kept only for the very same labels."""
    stored, merged = flatten_dict(start.read_variables(), sep="/"), flatten_dict(fresh, sep="/")
    before, now = start.config.objective, cfg.objective
    same_task = (before.name, before.labels) == (now.name, now.labels)
    new = set()
    for name, array in merged.items():
        old: Any = stored.get(name)
        if old is None or (name.startswith("params/classifier/") and not same_task):
            require("/backbone/" not in name, f"{cfg.init}: has no weights for {name}, which this task needs.")
            new.add(name.split("/")[1])
        else:  # Tokens that this run added to the vocabulary keep their fresh rows.
            merged[name] = old if old.shape == array.shape else array.at[: len(old)].set(old)
    say(f"Starting from {cfg.init}" + (f", with a new {' and '.join(sorted(new))}." if new else "."))
    return unflatten_dict(merged, sep="/")
