"""A data set made ready once, and scored as often as training asks."""

import importlib
import math
import os
from typing import Any

import jax

from tfx_jax import config
from tfx_jax.batch import Batch
from tfx_jax.console import say_once
from tfx_jax.data import readers, tfds
from tfx_jax.data.columns import Layout
from tfx_jax.data.config import ReadingConfig
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.plan import Rows
from tfx_jax.errors import require
from tfx_jax.evaluation.in_context import ask
from tfx_jax.evaluation.label_metrics import class_metrics, correlations, entity_metrics
from tfx_jax.evaluation.text_metrics import GENERATION_METRICS, generation_metrics, squad_metrics
from tfx_jax.metrics import perplexity
from tfx_jax.objectives.answer import ExtractAnswer
from tfx_jax.objectives.base import Objective, Variables
from tfx_jax.objectives.causal import Causal, NextToken
from tfx_jax.objectives.classify import Classify, Regress
from tfx_jax.objectives.seq2seq import Seq2Seq
from tfx_jax.objectives.tag import Tag
from tfx_jax.objectives.task import Task
from tfx_jax.pipeline.model import Model
from tfx_jax.pipeline.prediction import task_forward
from tfx_jax.pipeline.running import rows_of, run

Metrics = dict[str, Any]
_TASKS: dict[str, Layout] = {"last_word": "text", "choice": "choice", "generate": "pair"}

# What can pick a best checkpoint besides the loss, for the first class that an objective belongs to.
_METRICS: dict[type, tuple[str, ...]] = {
    Causal: ("perplexity", "bits_per_byte"),
    Seq2Seq: ("perplexity", *GENERATION_METRICS),
    NextToken: ("perplexity",),
    Regress: ("pearson", "spearman"),
    Classify: ("accuracy", "f1", "matthews"),
    Tag: ("accuracy", "f1", "precision", "recall"),
    ExtractAnswer: ("exact_match", "f1"),
    Objective: (),
}


def metric_names(kind: type[Objective]) -> tuple[str, ...]:
    return "loss", *next(names for base, names in _METRICS.items() if issubclass(kind, base))


def evaluate(
    model: Model,
    data: str | os.PathLike[str],
    *,
    columns: str | tuple[str, ...] = (),
    prefix: str | None = None,
    limit: int | None = None,
    encoding: str = "utf-8",
    header: bool | None = None,
    bleu_words: str | None = None,
    stride: int | None = None,
    task: str | None = None,
    shots: int = 0,
    choices: str | tuple[str, ...] = (),
    **options: Any,
) -> Metrics:
    """Every metric that fits the model, or those of a `task`. `options` are those of `generate`.

    A model that writes text is scored on pairs if it is given two files or two columns, whatever it was trained on.
    """
    require(limit is None or limit > 0, f"limit is {limit}, but must be 1 or more.")
    prefix = model.prefix if prefix is None else prefix
    reading = config.from_mapping(ReadingConfig, dict(columns=columns, prefix=prefix, encoding=encoding, header=header))
    objective, spec = model.objective, tfds.with_split(os.fspath(data), "validation")
    if isinstance(objective, NextToken) and not task and (len(reading.columns) == 2 or readers.is_aligned(spec)):
        if shots or isinstance(objective, Causal):
            task = "generate"
        elif not isinstance(objective, Seq2Seq):
            objective = Seq2Seq(objective.setting)
    require(
        stride is None or (isinstance(objective, Causal) and not task), "stride is for a language model's perplexity."
    )
    require(task or not shots, "shots needs a task, or pairs, and a model that writes text.")
    require(task == "choice" or not choices, "choices goes with the task `choice`.")
    if not task:
        corpus = Corpus(spec, objective.layout, reading, limit=limit)
        return Evaluator(objective, corpus, bleu_words, stride)(model, **options)
    require(task in _TASKS, f"There is no task {task!r}. Choose from: {', '.join(_TASKS)}.")
    choices = tuple(
        choice.strip() for choice in (choices.split(",") if isinstance(choices, str) else choices) if choice
    )
    corpus = Corpus(spec, "labelled" if choices else _TASKS[task], reading, limit=limit)
    return ask(model, task, corpus, shots, choices, bleu_words, options)


class Evaluator:
    def __init__(
        self, objective: Objective, corpus: Corpus, bleu_words: str | None = None, stride: int | None = None
    ) -> None:
        self.objective, self.corpus, self.bleu_words = objective, corpus, bleu_words
        if isinstance(objective, Task):
            importlib.import_module("sklearn.metrics")  # Now, or its seconds would count as training.
            self.records = list(corpus)
            self.encoded = objective.encode(self.records, labelled=True)
            self.rows, self.count = rows_of(self.encoded.examples, objective.targets), len(self.records)
        else:
            self.rows = Rows(
                objective.prepare(corpus, stride) if isinstance(objective, Causal) else objective.prepare(corpus)
            )
            self.count = self.rows.examples.records

    def __call__(self, model: Model, generate: bool = True, **options: Any) -> Metrics:
        """Without `generate`, the slow scores of written text are left out."""
        objective = self.objective
        forward = task_forward if isinstance(objective, Task) else _loss_forward
        (sums, counts), outputs = run(forward, objective, model.variables, self.rows)
        metrics: Metrics = {"examples": self.count}
        metrics |= {name: float(mean) for name, mean in objective.means(sums, counts).items()}
        if isinstance(objective, NextToken):
            metrics |= {"perplexity": perplexity(metrics["loss"]), "tokens": int(counts["next"])}
        if self.rows.examples.num_bytes:
            metrics["bits_per_byte"] = float(sums["next"]["loss"]) / math.log(2) / self.rows.examples.num_bytes
        if isinstance(objective, Task):
            metrics |= self._task_metrics(objective, self.encoded.decode(outputs))
        if isinstance(objective, Seq2Seq) and generate:
            metrics |= self._generation_metrics(model, options)
        return metrics

    def _task_metrics(self, task: Task, predictions: list[Any]) -> Metrics:
        truths = [(record.values[-1], record.place) for record in self.records]
        if isinstance(task, Regress):
            return correlations([p["score"] for p in predictions], [task.target(*truth) for truth in truths])
        if isinstance(task, Classify):
            outputs = [task.labels.index(p["label"]) for p in predictions]
            return class_metrics(
                outputs, [task.target(*truth) for truth in truths], 1 if len(task.labels) == 2 else None
            )
        if isinstance(task, Tag):
            tags = [[task.labels[task.label_id(tag, place)] for tag in sentence] for sentence, place in truths]
            return entity_metrics(predictions, tags)
        return squad_metrics([p["answer"] for p in predictions], [[a.text for a in answers] for answers, _ in truths])

    def _generation_metrics(self, model: Model, options: dict[str, Any]) -> Metrics:
        generator = model.generator(**{"temperature": 0} | options)
        tokenizer, records = model.tokenizer, list(self.corpus)
        sources = [encoding.ids for encoding in tokenizer.encode_all([record.values[0] for record in records])]
        if generator.positions:
            sides_in_a_row = 1 if model.objective.setting.model.has_source else 2
            room = generator.positions // sides_in_a_row - tokenizer.frame_size()
            if cut := sum(len(ids) > room for ids in sources):
                say_once(f"{self.corpus}: {cut} of {len(sources)} sources were cut to {room} tokens, to fit the model.")
            sources = [ids[:room] for ids in sources]
        outputs = generator.texts(sources, [record.place for record in records])
        return generation_metrics(outputs, [record.values[1].strip() for record in records], self.bleu_words)


def _loss_forward(objective: Objective, variables: Variables, batch: Batch) -> tuple[Any, None]:
    sums, _ = objective.apply(variables, batch, {"noise": jax.random.key(0)})
    return (sums, batch.counts()), None
