"""From the root config to a run that is ready: its tokenizer, data and program. No workdir is written here."""

import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ml_collections import ConfigDict

from tfx_jax import config, hosts, runtime, sharding
from tfx_jax.data.plan import Plan
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.data.tokenizer_training import Needs, equipped, make_tokenizer
from tfx_jax.errors import require
from tfx_jax.loading import Stored, make_objective, open_stored
from tfx_jax.objectives.catalog import objective_named
from tfx_jax.run_config import RunConfig
from tfx_jax.splits import Part, Validation, describe_data, find_splits, fingerprints_of
from tfx_jax.training.checkpoints import saved_steps
from tfx_jax.training.program import Program
from tfx_jax.warm_start import inherit
from tfx_jax.workdir import LENGTH_KEYS, Record, Workdir, may_differ


@dataclass(frozen=True)
class Prepared:
    record: Record
    program: Program
    plan: Plan
    scorers: dict[str, Validation]  # For "valid" and, if there is one, "test".
    start: Stored | None  # The model that `init` names, unless the run has a checkpoint of its own.

    @property
    def cfg(self) -> RunConfig:
        return self.record.config


def prepare(settings: ConfigDict | Mapping[str, Any] | RunConfig, folder: Workdir | None = None) -> Prepared:
    """A run that has begun in `folder` keeps the tokenizer and the settings that it has."""
    requested = settings if isinstance(settings, RunConfig) else config.from_mapping(RunConfig, settings)
    before = folder.resumable(requested) if folder else None
    runtime.start()
    splits = find_splits(requested)
    fingerprints = fingerprints_of(splits)
    require(
        all(theirs == fingerprints for theirs in hosts.gather(fingerprints)),
        "The hosts' data files differ. Give every host the same files under the same paths.",
    )
    if folder and before:
        changed = [split for split in splits if before.data[split] != fingerprints[split]]
        folder.refuse([f"the content of data.{name} has changed" for name in changed if getattr(requested.data, name)])
    start = None
    if folder and before and saved_steps(folder.checkpoints):
        free = {key: value for key, value in config.flatten(requested).items() if may_differ(key) or key in LENGTH_KEYS}
        cfg, tokenizer = config.replace(before.config, free), folder.tokenizer()
    else:
        start = open_stored(requested.init) if requested.init else None
        cfg, tokenizer = _settle(requested, splits["train"], start)

    describe_data(splits)
    sources = [make_objective(cfg, tokenizer, part.objective).prepare(part.corpus) for part in splits["train"]]
    plan = Plan(sources, [part.weight for part in splits["train"]], cfg.train.batch_size, cfg.seed)
    scored = {"valid": cfg, "test": config.replace(cfg, {"data.length": cfg.data.test_length or cfg.data.length})}
    scorers = {split: Validation(splits[split], scored[split], tokenizer) for split in scored if splits[split]}
    steps = cfg.train.num_steps(plan.steps_per_epoch)
    program = Program.shared(make_objective(cfg, tokenizer), cfg.train, cfg.optimizer, cfg.parallel, steps)
    return Prepared(Record(cfg, requested, steps, fingerprints), program, plan, scorers, start)


def check_devices(cfg: RunConfig) -> None:
    runtime.start()
    devices = sharding.row_shards(cfg.parallel.mesh)
    size, parts = cfg.train.batch_size, devices * cfg.train.accumulation
    require(
        size % parts == 0,
        f"train.batch_size ({size}) is not divisible by {devices} devices x train.accumulation "
        f"({cfg.train.accumulation}). Use a multiple of {parts}, such as {-(-size // parts) * parts}.",
    )


def _settle(cfg: RunConfig, parts: list[Part], start: Stored | None) -> tuple[RunConfig, Tokenizer]:
    """The config with everything that follows from the data or from `init` filled in, and the tokenizer."""
    corpora, names = [part.corpus for part in parts], {part.objective for part in parts}
    kinds = [cfg.objective.kind, *map(objective_named, names)]
    needs = Needs(*map(max, *(kind.needs for kind in kinds)))
    if start:
        cfg, tokenizer = inherit(cfg, start.config), equipped(start.tokenizer, needs)
        vocab_size = max(cfg.model.vocab_size or 0, tokenizer.vocab_size)
    else:
        needs = needs._replace(opening=needs.opening or cfg.model.architecture == "encoder")
        own = make_tokenizer(cfg.data.tokenizer, corpora, needs, cfg.data.lowercase)
        # Training a tokenizer twice need not give the same one, so every host takes the first's.
        first = hosts.gather(own.json if hosts.is_first() else "")[0]
        tokenizer = own if own.json == first else Tokenizer.from_json(first, "The first host's tokenizer")
        vocab_size = tokenizer.vocab_size
        require(
            cfg.model.vocab_size in (None, vocab_size),
            f"model.vocab_size is {cfg.model.vocab_size}, but the tokenizer has {vocab_size} tokens. Leave it unset.",
        )
    for name in names:
        dataclasses.replace(cfg.objective, name=name).check_architecture(cfg.model.architecture)  # type: ignore[arg-type]
    longest = max(cfg.data.length, cfg.data.test_length or 0, (cfg.model.has_source and cfg.data.source_length) or 0)
    require(
        (cfg.model.max_length or longest) >= longest,
        f"Rows have {longest} tokens, but model.max_length is {cfg.model.max_length}. Raise it, or shorten the rows.",
    )
    model = dataclasses.replace(cfg.model, vocab_size=vocab_size, max_length=cfg.model.max_length or longest)
    # A label that happens to be only in the held-out part is still one of the user's training labels.
    records = itertools.chain.from_iterable(dataclasses.replace(corpus, part="all") for corpus in corpora)
    return dataclasses.replace(cfg, model=model, objective=cfg.objective.fitted_to(records)), tokenizer
