"""From the root config to a trained model."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from tfx_jax import config as configs
from tfx_jax import runtime
from tfx_jax.console import say
from tfx_jax.data.plan import Plan
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.data.tokenizer_training import Needs, equipped, make_tokenizer
from tfx_jax.errors import require
from tfx_jax.evaluation.text_metrics import GENERATION_METRICS
from tfx_jax.loading import as_model, inherit, make_objective, open_stored, reusable, transplant
from tfx_jax.objectives.base import Objective, Variables
from tfx_jax.objectives.catalog import OBJECTIVES
from tfx_jax.pipeline.model import Model
from tfx_jax.run_config import RunConfig
from tfx_jax.splits import Part, Validation, describe_data, find_splits
from tfx_jax.training.checkpoints import Checkpoints, Progress, read_variables, saved_steps
from tfx_jax.training.logs import Logs
from tfx_jax.training.loop import Loop
from tfx_jax.training.optimizers import make_optimizer
from tfx_jax.training.parallel import parallelize
from tfx_jax.training.step import State, make_step
from tfx_jax.training.trainable import merged, split_trainable
from tfx_jax.workdir import Record, Workdir, may_differ


def train(config: ConfigDict | Mapping[str, Any], workdir: str | os.PathLike[str]) -> Model:
    """Trains to the end, or goes on from the workdir's newest checkpoint, and returns the run's model."""
    requested, folder = configs.from_mapping(RunConfig, config), Workdir(os.fspath(workdir))
    folder.resumable(requested)
    runtime.start()
    _check_devices(requested)
    splits = find_splits(requested)
    fingerprints = {split: [part.corpus.fingerprint for part in parts] for split, parts in splits.items()}
    cfg, tokenizer = _settle(requested, folder, splits, fingerprints)

    describe_data(splits)
    sources = [make_objective(cfg, tokenizer, part.objective).prepare(part.corpus) for part in splits["train"]]
    plan = Plan(sources, [part.weight for part in splits["train"]], cfg.train.batch_size, cfg.seed)
    scorers = {split: Validation(splits[split], cfg, tokenizer) for split in ("valid", "test") if splits[split]}
    record = Record(cfg, requested, cfg.train.num_steps(plan.steps_per_epoch), fingerprints)

    with folder.locked():
        if (before := folder.resumable(requested)) and before.steps != record.steps:
            folder.refuse(
                [f"train.steps came to {before.steps}, now only {record.steps}"] * (record.steps < before.steps)
            )
            say(f"The run grows from {before.steps} to {record.steps} steps, so its schedule is recomputed.")
            (folder.path / "summary.json").unlink(missing_ok=True)
        folder.write(record, tokenizer)
        return _run(record, make_objective(cfg, tokenizer), plan, scorers, folder)


def _check_devices(cfg: RunConfig) -> None:
    size, parts = cfg.train.batch_size, jax.device_count() * cfg.train.accumulation
    require(
        size % parts == 0,
        f"train.batch_size ({size}) is not divisible by {jax.device_count()} devices x train.accumulation "
        f"({cfg.train.accumulation}). Use a multiple of {parts}, such as {-(-size // parts) * parts}.",
    )


def _settle(
    cfg: RunConfig, folder: Workdir, splits: dict[str, list[Part]], fingerprints: dict[str, list[str]]
) -> tuple[RunConfig, Tokenizer]:
    """The config with everything filled in, and the tokenizer. A run that has begun keeps the ones it has."""
    if before := folder.resumable(cfg):
        changed = [split for split in splits if before.data[split] != fingerprints[split]]
        folder.refuse([f"the content of data.{split} has changed" for split in changed if getattr(cfg.data, split)])
        if saved_steps(folder.checkpoints):
            free = {
                k: v for k, v in configs.flatten(cfg).items() if may_differ(k) or k in ("train.steps", "train.epochs")
            }
            return configs.replace(before.config, free), folder.tokenizer()

    corpora, names = [part.corpus for part in splits["train"]], {part.objective for part in splits["train"]}
    needs = Needs(*map(max, zip(cfg.objective.kind.needs, *(OBJECTIVES[name][0].needs for name in names), strict=True)))
    if cfg.init:
        start = open_stored(cfg.init)
        cfg, tokenizer = inherit(cfg, start.config), equipped(start.tokenizer, needs)
        vocab_size = max(cfg.model.vocab_size or 0, tokenizer.vocab_size)
    else:
        needs = needs._replace(opening=needs.opening or cfg.model.architecture == "encoder")
        tokenizer = make_tokenizer(cfg.data.tokenizer, corpora, needs, cfg.data.lowercase)
        vocab_size = tokenizer.vocab_size
        require(
            cfg.model.vocab_size in (None, vocab_size),
            f"model.vocab_size is {cfg.model.vocab_size}, but the tokenizer has {vocab_size} tokens. Leave it unset.",
        )
    for name in names:
        dataclasses.replace(cfg.objective, name=name).check_architecture(cfg.model.architecture)  # type: ignore[arg-type]
    longest = max(cfg.data.length, (cfg.model.has_source and cfg.data.source_length) or 0)
    require(
        (cfg.model.max_length or longest) >= longest,
        f"Rows have {longest} tokens, but model.max_length is {cfg.model.max_length}. Raise it, or shorten the rows.",
    )
    model = dataclasses.replace(cfg.model, vocab_size=vocab_size, max_length=cfg.model.max_length or longest)
    # A label that happens to be only in the held-out part is still one of the user's training labels.
    records = itertools.chain.from_iterable(dataclasses.replace(corpus, part="all") for corpus in corpora)
    return dataclasses.replace(cfg, model=model, objective=cfg.objective.fitted_to(records)), tokenizer


def _run(record: Record, objective: Objective, plan: Plan, scorers: dict[str, Validation], folder: Workdir) -> Model:
    cfg = record.config
    optimizer = make_optimizer(cfg.optimizer, record.steps)
    init_key, step_key = jax.random.split(jax.random.key(cfg.seed))

    def initial(key: jax.Array, stored: Variables) -> State:
        """The compiler drops the random numbers of whatever `stored` replaces."""
        return State.create(split_trainable(transplant(objective.init(key), stored), cfg.train, key), optimizer)

    create = runtime.jit(initial, out_shardings=runtime.sharding(), donate_argnums=1)
    shapes = create.eval_shape(init_key, {})
    parameters = _size(jax.eval_shape(merged, shapes.variables)["params"])
    _announce(record, plan, parameters, folder)
    if "frozen" in shapes.variables:
        say(f"Only {_size(shapes.variables['params']):,} parameters are trained.")

    with contextlib.closing(Checkpoints(folder.checkpoints, cfg.train.keep_every)) as checkpoints:
        if restored := checkpoints.restore(shapes):
            state, progress = restored
            say(f"Resuming from step {progress.step}." if progress.step < record.steps else "This run has finished.")
        else:
            stored = reusable(cfg, jax.eval_shape(merged, shapes.variables)) if cfg.init else {}
            state, progress = create(init_key, stored), Progress()
        slow = cfg.train.best_metric in GENERATION_METRICS
        with Logs(folder.path, progress.step, record.steps, cfg.train.batch_size * objective.flops_per_row()) as logs:
            state, progress, valid = Loop(
                cfg=cfg.train,
                plan=plan,
                step=parallelize(make_step(objective, optimizer, cfg.train.accumulation), cfg.parallel),
                key=step_key,
                validate=lambda variables: scorers["valid"](as_model(cfg, objective, variables), generate=slow),
                checkpoints=checkpoints,
                logs=logs,
            ).run(state, progress)

    is_last = progress.chosen in ([], [progress.step])
    model = as_model(cfg, objective, merged(state.variables) if is_last else read_variables(folder.checkpoints))
    if valid is not None or not (folder.path / "summary.json").exists():
        known = {"valid": valid} if is_last and (slow or not scorers["valid"].generates) else {}
        summary = {
            "steps": progress.step,
            "tokens": progress.tokens,
            "parameters": parameters,
            "devices": jax.device_count(),
            "compile_seconds": progress.compile_seconds,
            "train_seconds": progress.train_seconds,
            "valid_seconds": progress.valid_seconds,
            "save_seconds": progress.save_seconds,
            "tokens_per_s": progress.tokens / progress.train_seconds,
            "checkpoints": progress.chosen or [progress.step],
        }
        folder.write_json(
            "summary.json", summary | {split: known.get(split) or scorers[split](model) for split in scorers}
        )
    return model


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _announce(record: Record, plan: Plan, parameters: int, folder: Workdir) -> None:
    cfg, model = record.config, record.config.model
    dtype = runtime.default_dtype() if model.dtype == "auto" else model.dtype
    examples, rows = sum(len(rows.examples.sizes) for rows in plan.sources), sum(map(len, plan.sources))
    packing = f", {examples / rows:.1f} examples a row" if examples > rows else ""
    say(f"Devices: {jax.device_count()} x {jax.devices()[0].device_kind}, {dtype}, under {cfg.parallel.mode}.")
    say(
        f"Model: {parameters:,} parameters; {model.architecture}, {model.num_layers} layers of width {model.width}, "
        f"a vocabulary of {model.vocab_size:,}."
    )
    say(
        f"Training: {cfg.objective.name}, {record.steps:,} steps ({record.steps / plan.steps_per_epoch:.3g} epochs) of "
        f"{cfg.train.batch_size} rows x {cfg.data.length} tokens{packing}, in {folder.path}."
    )
