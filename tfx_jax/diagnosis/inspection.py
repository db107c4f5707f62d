"""A config's sizes and costs, and its examples as the model will see them."""

import collections
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from tfx_jax import config
from tfx_jax.console import say_once
from tfx_jax.data.examples import Example
from tfx_jax.errors import require
from tfx_jax.objectives.base import Objective
from tfx_jax.objectives.task import Task
from tfx_jax.preparing import prepare
from tfx_jax.run_config import RunConfig

_STAND_INS = {"text": "builtin:python-stdlib", "pair": "builtin:dates", "labelled": "builtin:word-order"}


def inspect(settings: ConfigDict | Mapping[str, Any], examples: int = 3) -> dict[str, Any]:
    """Memory is in bytes. An example's `spans` are its input's pieces, each "plain", "special" or "predicted"."""
    require(examples >= 0, f"examples is {examples}, but must be 0 or more.")
    run = prepare(with_some_data(config.from_mapping(RunConfig, settings)))
    program, plan, shape = run.program, run.plan, run.plan.shape
    parts: collections.Counter[str] = collections.Counter()
    for name, leaf in flatten_dict(program.model_shapes["params"], sep="/").items():
        path = re.sub(r"backbone/|layer_\d+/|_\d+", "", name).split("/")[:-1]
        path = ["norms" if part.endswith("norm") else part for part in path]
        parts["/".join(path[: 2 if path[0] in ("encoder", "decoder", "generator") else 1])] += leaf.size
    tokens, rows = plan.tokens_per_step(), range(plan.steps_per_epoch * plan.batch_size)
    shown = itertools.islice(itertools.chain.from_iterable(map(plan.row, rows)), examples)
    return {
        "parameters": program.parameters,
        "parameters_by_part": dict(parts),
        "flops_per_token": program.flops_per_step / tokens,
        "steps": program.steps,
        "tokens": round(tokens * program.steps),
        "flops": program.flops_per_step * program.steps,
        "padding": 1 - tokens / (plan.batch_size * (shape.length + shape.source_length)),
        "memory": program.memory(),
        "examples": [_as_text(program.objective, example) for example in shown],
    }


def with_some_data(cfg: RunConfig) -> RunConfig:
    """A paper's config names no data, and can be looked at all the same."""
    if cfg.data.train or cfg.objective.kind.layout not in _STAND_INS or cfg.objective.name == "regress":
        return cfg
    spec = _STAND_INS[cfg.objective.kind.layout]
    say_once(f"This config has no data.train, so {spec} stands in. Its tokenizer may differ, and be smaller.")
    tokenizer = re.sub(r"^unigram(?=:\d+$)", "bpe", cfg.data.tokenizer)  # As large, and trained ten times sooner.
    return config.replace(cfg, {"data.train": spec, "data.tokenizer": tokenizer})


def _as_text(objective: Objective, example: Example) -> dict[str, Any]:
    tokenizer, places = objective.tokenizer, np.arange(len(example.tokens))
    at = {name: np.atleast_1d(places[where]) for name, (where, _) in example.targets.items()}
    described = []
    for name, (_, values) in example.targets.items():
        values = np.broadcast_to(values, at[name].shape)[np.argsort(at[name])].tolist()
        if name == "next":
            described.append(tokenizer.show(values))
        elif name == "masked":
            described.append(" | ".join(tokenizer.show([token]) for token in values))
        elif name == "end":
            described.append(tokenizer.show(example.tokens[at["start"][0] : at["end"][0] + 1]))
        elif name == "label" and isinstance(objective, Task):
            described.append(" ".join(objective.labels[v] if objective.labels else f"{v:g}" for v in values))
        elif name not in ("start", "replaced"):
            described.append(f"({name}: {' '.join(map(str, values))})")

    read = example.tokens if example.source is None else example.source
    if example.source is None and "next" in at and example.type_ids is not None:
        read = read[example.type_ids == 0]
    kinds = np.where(tokenizer.is_special[read], "special", "plain").astype(object)
    for name in at.keys() - {"next", "replaced"} if example.source is None else ():
        kinds[at[name]] = "predicted"
    spans, text = [], tokenizer.show(read)
    shown = 0
    for kind, group in itertools.groupby(range(len(read)), kinds.__getitem__):
        end = len(tokenizer.show(read[: list(group)[-1] + 1]).rstrip("\ufffd"))  # Decoding in context keeps spaces.
        spans.append([kind, text[shown : (shown := max(end, shown))]])
    return {"input": text, "target": " ".join(described), "spans": [*spans, ["plain", text[shown:]]]}
