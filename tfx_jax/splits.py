"""A run's training, validation and test data, each a mixture of one or more corpora."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from tfx_jax.console import say
from tfx_jax.data import tfds
from tfx_jax.data.builtin import BUILTIN
from tfx_jax.data.cache import fingerprint_of, remembered
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.text import pieces
from tfx_jax.data.tokenizer import Tokenizer
from tfx_jax.errors import require
from tfx_jax.evaluation.evaluator import Evaluator
from tfx_jax.loading import make_objective
from tfx_jax.metrics import scores
from tfx_jax.objectives.catalog import objective_named
from tfx_jax.objectives.causal import NextToken
from tfx_jax.pipeline.model import Model
from tfx_jax.run_config import RunConfig


class Part(NamedTuple):
    corpus: Corpus
    objective: str
    weight: float


def find_splits(cfg: RunConfig) -> dict[str, list[Part]]:
    require(cfg.data.train, "This config has no data of its own. Give yours with --config.data.train=FILE.")
    splits = {split: _parts(cfg, split) for split in ("train", "valid", "test")}
    if not splits["valid"]:
        for split, side in (("valid", "held out"), ("train", "kept")):
            splits[split] = [
                part._replace(corpus=dataclasses.replace(part.corpus, part=side, holdout=cfg.data.holdout))  # type: ignore[arg-type]
                for part in splits["train"]
            ]
    if cfg.data.split_valid and not splits["test"]:
        splits["valid"], splits["test"] = (
            [part._replace(corpus=dataclasses.replace(part.corpus, half=half)) for part in splits["valid"]]
            for half in (0, 1)
        )
    return splits


def fingerprints_of(splits: dict[str, list[Part]]) -> dict[str, list[str]]:
    return {split: [part.corpus.fingerprint for part in parts] for split, parts in splits.items()}


def describe_data(splits: dict[str, list[Part]]) -> None:
    for corpus, *_ in splits["train"]:
        if corpus.spec in BUILTIN:
            say(f"Data: {BUILTIN[corpus.spec].description}. Nothing is downloaded.")
    if splits["valid"][0].corpus.part == "held out":
        say("Validation: a fixed part of the training data is held out. Set data.valid to give your own.")
    for split in ("valid", "test"):
        for corpus, *_ in splits[split]:
            if corpus.part == "all" and corpus.layout != "text":
                _report_overlap(corpus, [part.corpus for part in splits["train"] if part.corpus.layout != "text"])


class Validation:
    """A mixture's score is its parts' weighted mean, and each part's own is given after its spec."""

    def __init__(self, parts: list[Part], cfg: RunConfig, tokenizer: Tokenizer) -> None:
        self._parts, self.generates = parts, any(part.objective == "seq2seq" for part in parts)
        self._evaluators = [
            Evaluator(make_objective(cfg, tokenizer, part.objective), part.corpus, cfg.data.bleu_words)
            for part in parts
        ]

    def __call__(self, model: Model, generate: bool = True) -> dict[str, Any]:
        results = [evaluator(model, generate) for evaluator in self._evaluators]
        if len(results) == 1:
            return results[0]
        combined: dict[str, Any] = {"examples": sum(result["examples"] for result in results)}
        for name in {name: None for result in results for name in scores(result)}:
            values, weights = zip(
                *((r[name], p.weight) for r, p in zip(results, self._parts, strict=True) if name in r), strict=True
            )
            combined[name] = float(np.average(values, weights=weights))
        for part, result in zip(self._parts, results, strict=True):
            combined |= {f"{part.corpus.spec}/{name}": value for name, value in scores(result).items()}
        return combined


def sample_inputs(cfg: RunConfig, model: Model) -> list[str]:
    """What to try a run's model on: a prompt, or the one or two texts of a prediction."""
    writes = isinstance(model.objective, NextToken)
    if writes and cfg.sample_prompt:
        return [cfg.sample_prompt]
    if not writes and model.objective.layout == "text":
        return [f"This is {'an' if model.tokenizer.mask is None else model.tokenizer.mask_text} example."]
    corpus = find_splits(cfg)["valid"][0].corpus
    values = ("",) if corpus.token_files else next(iter(corpus)).values
    if corpus.layout == "question":
        return [values[1], values[0][:300]]
    if not writes:
        return [(text if isinstance(text, str) else " ".join(text))[:200] for text in values[:-1]]
    # The first tokens of a text, or as much of a source as surely fits.
    setting = model.objective.setting
    room = setting.source_length - 2 if setting.source_length else setting.length // 3
    ids = model.tokenizer.encode(next(pieces(values[0]))[0].strip())
    return [model.tokenizer.decode(ids[: max(room if corpus.layout == "pair" else min(room, 8), 1)]).rstrip("\ufffd")]


def _parts(cfg: RunConfig, split: str) -> list[Part]:
    parts = []
    for ingredient in cfg.data.ingredients(split):
        name = ingredient.objective or cfg.objective.name
        kind = objective_named(name)
        require(
            name == cfg.objective.name or (issubclass(kind, NextToken) and issubclass(cfg.objective.kind, NextToken)),
            f"data.{split} mixes {name} with {cfg.objective.name}. Only objectives that write text share a network.",
        )
        spec = tfds.with_split(ingredient.spec, "validation" if split == "valid" else split)
        parts.append(Part(Corpus(spec, kind.layout, ingredient), name, ingredient.weight))
    return parts


def _report_overlap(corpus: Corpus, training: list[Corpus]) -> None:
    def count() -> list[int]:
        inputs = [record.values[:-1] for record in corpus]
        unseen = set(inputs)
        for other in training:
            unseen.difference_update(record.values[:-1] for record in other)
        return [sum(values not in unseen for values in inputs), len(inputs)]

    seen, total = remembered(fingerprint_of("overlap", [part.fingerprint for part in (corpus, *training)]), count)
    if seen:
        say(f"Warning: {seen} of the {total} rows in {corpus} also occur in training, which flatters its scores.")
