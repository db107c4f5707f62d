"""Stored models: opening one, starting a run from one, and exporting one."""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
from flax.traverse_util import flatten_dict
from jax.sharding import Mesh

from tfx_jax import config, runtime, sharding
from tfx_jax.console import say
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.errors import require
from tfx_jax.hf import exporting
from tfx_jax.hf.importing import Checkpoint
from tfx_jax.objectives.base import Objective, Setting, Variables
from tfx_jax.objectives.catalog import OBJECTIVES
from tfx_jax.objectives.causal import NextToken
from tfx_jax.objectives.task import Task
from tfx_jax.pipeline.model import Model
from tfx_jax.run_config import RunConfig
from tfx_jax.training.checkpoints import read_variables
from tfx_jax.training.parallel import ParallelConfig
from tfx_jax.workdir import Workdir

# The model's keys that belong to a run and not to its weights.
_RUN_KEYS = re.compile(r"model\.(.*dropout|remat.*|scan|fp8|dtype)")


class Stored(NamedTuple):
    config: RunConfig
    tokenizer: Tokenizer
    read_variables: Callable[[Mesh], Variables]


def load(
    model: str | os.PathLike[str], *, fsdp: int | None = None, tensor: int | None = None, dtype: str | None = None
) -> Model:
    """A run's workdir, `DIR@STEP` for one of its checkpoints, a Hugging Face folder, or `hf:ID[@REVISION]`.

    Its parameters are split as they were in training if the devices allow it, or as `fsdp` and `tensor` say. A `dtype`
    replaces its own `model.dtype`.
    """
    stored = open_stored(os.fspath(model))
    runtime.start()
    split = stored.config.parallel
    if fsdp or tensor or jax.device_count() % (split.fsdp * split.tensor):
        split = ParallelConfig(fsdp=fsdp or 1, tensor=tensor or 1)
    cfg = config.replace(dataclasses.replace(stored.config, parallel=split), {"model.dtype": dtype} if dtype else {})
    with runtime.out_of_memory_means("On several devices, split the model with --fsdp or --tensor."):
        return as_model(cfg, make_objective(cfg, stored.tokenizer), stored.read_variables(split.mesh))


def open_stored(model: str) -> Stored:
    match = None if Path(model).exists() else re.fullmatch(r"(.+)@(\d+)", model)
    workdir, step = (Workdir(match[1]), int(match[2])) if match else (Workdir(model), None)
    if record := workdir.read():
        return Stored(record.config, workdir.tokenizer(), lambda mesh: read_variables(workdir.checkpoints, mesh, step))
    require(
        model.startswith("hf:") or Path(model, "config.json").is_file(),
        f"{model}: is not a model. Give a run's workdir, a Hugging Face folder, or hf:ID for a model on the hub.",
    )
    checkpoint = Checkpoint(model)
    cfg, tokenizer = config.replace(RunConfig(), checkpoint.values), checkpoint.tokenizer

    def read(mesh: Mesh) -> Variables:
        shapes = jax.eval_shape(make_objective(cfg, tokenizer).init, jax.random.key(0))
        return checkpoint.read_variables(cfg.model, shapes["params"], mesh)

    return Stored(cfg, tokenizer, read)


def export(model: Model, out: str | os.PathLike[str]) -> None:
    """Writes a folder that `transformers` loads. A model that it has no equivalent of is refused."""
    objective, cfg = model.objective, model.objective.setting.model
    names = {kind: name for name, (kind, _) in OBJECTIVES.items()}
    head = next((names[base] for base in type(objective).__mro__ if base in names), "none")
    if isinstance(objective, NextToken):
        head = "seq2seq" if cfg.has_source else "causal"
    labels = objective.labels if isinstance(objective, Task) else ()
    exporting.write(exporting.Export(cfg, head, labels, model.variables, model.tokenizer, model.decoding), Path(out))


def as_model(cfg: RunConfig, objective: Objective, variables: Variables) -> Model:
    return Model(objective, sharding.place(variables, cfg.parallel.mesh), cfg.decoding, cfg.data.prefix)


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


def is_inherited(key: str) -> bool:
    """Whether a run that has `init` takes this key from that model."""
    return key in ("data.tokenizer", "data.lowercase") or (key.startswith("model.") and not _RUN_KEYS.fullmatch(key))


def reusable(cfg: RunConfig, shapes: Variables) -> dict[str, Any]:
    """By name, the variables of `init` that a network has a place for. A classifier fits only the very same labels."""
    start, wanted = open_stored(cfg.init or ""), flatten_dict(shapes, sep="/")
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
