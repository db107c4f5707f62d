"""From a prepared run to a trained model in its workdir."""

import contextlib
import errno
import os
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from tfx_jax import heap, hosts, runtime, sharding, storage
from tfx_jax.announcing import announce
from tfx_jax.config import from_mapping
from tfx_jax.console import say
from tfx_jax.errors import Diverged
from tfx_jax.evaluation.text_metrics import GENERATION_METRICS
from tfx_jax.loading import as_model
from tfx_jax.pipeline.model import Model
from tfx_jax.preparing import Prepared, check_devices, prepare
from tfx_jax.run_config import RunConfig
from tfx_jax.training.checkpoints import Checkpoints, Progress, cannot_write, read_variables, restore
from tfx_jax.training.logs import Logs
from tfx_jax.training.loop import Member, train_to_end
from tfx_jax.training.optimizers import RATES
from tfx_jax.training.recorder import Recorder
from tfx_jax.training.step import State
from tfx_jax.training.trainable import merged
from tfx_jax.warm_start import reusable
from tfx_jax.workdir import Workdir

_MEMORY_ADVICE = (
    "Raise train.accumulation, or on several devices parallel.fsdp or parallel.tensor: a run can resume with those. "
    "Or start one with model.remat=true, or a smaller train.batch_size or data.length."
)


def train(config: ConfigDict | Mapping[str, Any], workdir: str | os.PathLike[str]) -> Model:
    """Trains to the end, or goes on from the workdir's newest checkpoint, and returns the run's model."""
    requested, folder = from_mapping(RunConfig, config), Workdir(workdir)
    check_devices(requested)
    (result,) = train_all([(prepare(requested, folder), folder)])
    if isinstance(result, Diverged):
        raise result
    return result


def train_all(runs: list[tuple[Prepared, Workdir]], together: bool = False) -> list[Model | Diverged]:
    """One run or, `together`, any number that share a program. One that diverges does not stop the others."""
    with _explained_failures(runs[0][1]), contextlib.ExitStack() as opened:
        members, states = map(list, zip(*(_open(run, folder, opened) for run, folder in runs), strict=True))
        opened.callback(heap.release_freed_memory)
        starts = [member.recorder.progress.step for member in members]
        for start in sorted(set(starts)):  # An interruption can leave them at different checkpoints.
            group = [i for i, step in enumerate(starts) if step == start]
            ended = train_to_end(runs[0][0].program, [members[i] for i in group], [states[i] for i in group], together)
            for i, state in zip(group, ended, strict=True):
                states[i] = state
        return [
            member.recorder.failure or _finish(*run, member.recorder, state)
            for run, member, state in zip(runs, members, states, strict=True)
        ]


def _open(run: Prepared, folder: Workdir, opened: contextlib.ExitStack) -> tuple[Member, State]:
    cfg, program, steps = run.cfg, run.program, run.record.steps
    if hosts.is_first():
        opened.enter_context(storage.locked(folder.path))
    before = folder.resumable(run.record.requested)
    if before and before.steps > steps:
        folder.refuse([f"train.steps came to {before.steps}, now only {steps}"])
    hosts.wait_for_all()  # So that none reads a workdir that is half written.
    if before and before.steps < steps:
        say(f"The run grows from {before.steps} to {steps} steps, so its schedule is recomputed.")
    if hosts.is_first():
        folder.write(run.record, program.objective.tokenizer, keep_summary=bool(before and before.steps == steps))
    announce(run, folder)

    if restored := restore(folder.checkpoints, program.shapes, program.mesh):
        state, progress = restored
        say(f"Resuming from step {progress.step}." if progress.step < steps else "This run has finished.")
    else:
        reused = reusable(run.start, cfg, program.model_shapes) if run.start else {}
        state, progress = program.create(cfg.seed, reused), Progress()
    rates = sharding.place({name: np.float32(getattr(cfg.optimizer, name)) for name in RATES}, program.mesh)
    checkpoints = Checkpoints(folder.checkpoints, cfg.train.keep_every, progress.chosen)
    opened.callback(checkpoints.close)
    slow = cfg.train.best_metric in GENERATION_METRICS
    recorder = Recorder(
        cfg=cfg.train,
        steps=steps,
        steps_per_epoch=run.plan.steps_per_epoch,
        validate=lambda variables: run.scorers["valid"](as_model(cfg, program.objective, variables), generate=slow),
        checkpoints=checkpoints,
        logs=opened.enter_context(Logs(folder.path, progress.step, steps, program.flops_per_step)),
        progress=progress,
    )
    return Member(cfg.seed, run.plan, recorder), state.replace(rates=rates)


def _finish(run: Prepared, folder: Workdir, recorder: Recorder, state: State) -> Model:
    """The run's model. Its summary is written unless an earlier process did so."""
    cfg, program, progress = run.cfg, run.program, recorder.progress
    is_last = progress.chosen in ([], [progress.step])
    variables = merged(state.variables) if is_last else read_variables(folder.checkpoints, program.mesh)
    model = as_model(cfg, program.objective, variables)
    if recorder.valid is None and hosts.gather(folder.summary() is not None)[0]:
        return model
    complete = cfg.train.best_metric in GENERATION_METRICS or not run.scorers["valid"].generates
    known = {"valid": recorder.valid} if is_last and complete else {}
    summary = {
        "steps": progress.step,
        "tokens": progress.tokens,
        "parameters": program.parameters,
        "devices": jax.device_count(),
        "compile_seconds": progress.compile_seconds,
        "train_seconds": progress.train_seconds,
        "valid_seconds": progress.valid_seconds,
        "save_seconds": progress.save_seconds,
        "tokens_per_s": progress.tokens / progress.train_seconds,
        "checkpoints": progress.chosen or [progress.step],
    }
    summary |= {split: known.get(split) or scorer(model) for split, scorer in run.scorers.items()}
    if hosts.is_first():
        folder.write_json("summary.json", summary)
    return model


@contextlib.contextmanager
def _explained_failures(folder: Workdir) -> Iterator[None]:
    try:
        with runtime.out_of_memory_means(_MEMORY_ADVICE):
            yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise cannot_write(folder.checkpoints, error) from None
