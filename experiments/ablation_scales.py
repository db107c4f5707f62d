"""The base configs that the ready experiments share, each at three scales.

`tiny` needs no data and takes a minute or two. `cpu` takes minutes on real data, which `--data` locates. `paper` is the
published size, for accelerators, and reads TensorFlow Datasets.
"""

from typing import Any

from ml_collections import ConfigDict

from tfx_jax import load_config, new_config, override, size, variant

SMALL = size(2, 64, 4) | {"data.length": 64, "train.batch_size": 16, "optimizer.warmup_steps": 30}
SMALL |= {"model.dropout": 0.0, "optimizer.learning_rate": 6e-3, "optimizer.schedule": "linear"}
TINY = SMALL | size(1, 32, 4) | {"data.length": 32, "train.steps": 100, "data.train": "builtin:python-docs"}
TINY |= {"data.holdout": 0.1, "optimizer.learning_rate": 1e-2}
# Muon gets far enough in seconds for differences between models to show.
QUICK = {"optimizer.name": "muon", "optimizer.learning_rate": 1e-2, "optimizer.momentum": 0.9}
MULTI30K = {
    f"data.{split}": f"{{data}}/multi30k/tok/{name.format('en')},{{data}}/multi30k/tok/{name.format('de')}"
    for split, name in {"train": "train.{}.gz", "valid": "val.{}", "test": "test2016.{}"}.items()
} | {"data.bleu_words": "split", "decoding.beams": 1}
WMT = {f"data.{split}": "tfds:wmt14_translate/de-en" for split in ("train", "valid", "test")}
WMT |= {"data.columns": "en,de"}
BOOKS = {"data.train": "{data}/books_en/train-00.jsonl.gz", "data.holdout": 0.01}
C4 = {"data.train": "tfds:c4"}


def at_scale(scale: str, preset: str, published: str, **changes: dict[str, Any]) -> ConfigDict:
    """A preset made `tiny` or `cpu`, or the config that `published` names."""
    common = variant({"tiny": TINY, "cpu": SMALL, "paper": C4}, scale)
    return override(load_config(published) if scale == "paper" else new_config(preset), common | changes.get(scale, {}))


def seeds(scale: str, cpu: int = 3) -> int:
    return cpu if scale == "cpu" else 3


def language_model(scale: str) -> ConfigDict:
    characters = {"data.tokenizer": "chars", "model.init.kind": "fan_in", "model.init.embedding_std": 0.1}
    shakespeare = {"data.train": "{data}/shakespeare/input.txt.gz", "data.holdout": 0.1, "train.steps": 500}
    schedule = {"train.eval_every": 100}
    return at_scale(scale, "gpt2", "gpt2:small", tiny=characters, cpu=characters | shakespeare | schedule)


def translator(scale: str) -> ConfigDict:
    dates = {"data.train": "builtin:dates", "data.tokenizer": "chars", "data.holdout": 0.02, "train.steps": 150}
    captions = MULTI30K | QUICK | {"data.tokenizer": "bpe:2000", "train.steps": 400, "model.dropout": 0.1}
    start = {"model.init.embedding_std": 0.125}
    return at_scale(scale, "transformer", "transformer:base", tiny=dates | start, cpu=captions | start, paper=WMT)


def text_to_text(scale: str, preset: str) -> tuple[ConfigDict, ConfigDict]:
    """Pre-training, and then translation."""
    captions = {"data.train": {f"{{data}}/multi30k/tok/train.{language}.gz": 1 for language in ("en", "de")}}
    captions |= QUICK | {"data.tokenizer": "bpe:2000", "data.holdout": 0.005, "train.steps": 300}
    first = at_scale(scale, preset, f"{preset}:base", tiny={"data.tokenizer": "bytes", "train.steps": 60}, cpu=captions)
    task = override(translator(scale), {"model.dropout": 0.1 * (scale == "paper"), "objective.label_smoothing": 0})
    return first, override(
        task, variant({"tiny": {"train.steps": 60}, "cpu": {"train.steps": 150}, "paper": {}}, scale)
    )


def encoder(scale: str, preset: str) -> ConfigDict:
    books = BOOKS | QUICK | {"data.tokenizer": "wordpiece:2000", "data.lowercase": True, "train.steps": 700}
    books |= {"model.positions.kind": "rotary", "model.init.kind": "fan_in"}
    return at_scale(scale, preset, f"{preset}:base", tiny={"data.tokenizer": "wordpiece:500"}, cpu=books)


def encoder_task(scale: str) -> ConfigDict:
    """Word order, entities in WNUT 2017, or MNLI."""
    quick = {"data.length": 64, "optimizer.learning_rate": 2e-3, "model.dropout": 0.0}
    tasks = {
        "tiny": ("classify", quick | {"data.train": "builtin:word-order", "data.holdout": 0.3, "train.epochs": 1}),
        "cpu": ("tag", quick | {"data.train": "{data}/wnut17/train.conll", "data.test": "{data}/wnut17/dev.conll"}),
        "paper": ("classify", {"data.train": "tfds:glue/mnli", "optimizer.learning_rate": 3e-5}),
    }
    head, changes = variant(tasks, scale)
    return override(load_config(f"finetune:{head}"), changes)


def task_metric(scale: str) -> str:
    return "f1" if scale == "cpu" else "accuracy"
