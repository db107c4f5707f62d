"""Stored models: opening one, and exporting one."""

import dataclasses
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
from jax.sharding import Mesh

from tfx_jax import config, runtime, sharding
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
