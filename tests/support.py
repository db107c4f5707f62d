"""Small models and corpora for tests."""

import functools
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

import tfx_jax
from tfx_jax import config
from tfx_jax.config import flatten
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.tokenizer_training import Needs, make_tokenizer
from tfx_jax.loading import make_objective
from tfx_jax.pipeline.model import Model
from tfx_jax.run_config import RunConfig

ROOT = Path(__file__).parents[1]
SMALL = {"model.num_layers": 2, "model.width": 16, "model.num_heads": 2, "model.dropout": 0.0, "data.length": 32}
WORDS = ["the", "cat", "dog", "sat", "ran", "on", "a", "mat", "by", "old", "river", "bank", "slowly", "home"]


@functools.cache
def byte_tokenizer(needs=None):
    return make_tokenizer("bytes", [], needs or Needs())


def build(preset=None, changes=None, tokenizer=None):
    """The objective of a small model."""
    settings = tfx_jax.new_config(preset, SMALL, changes or {})
    tokenizer = tokenizer or byte_tokenizer(config.from_mapping(RunConfig, settings).objective.kind.needs)
    settings.model.vocab_size = tokenizer.vocab_size
    settings.model.max_length = settings.model.max_length or max(settings.data.length, settings.data.source_length or 0)
    return make_objective(config.from_mapping(RunConfig, settings), tokenizer)


def random_variables(objective, seed=0, spread=0.3):
    """Random everywhere, because a zero or a one in the usual start would hide a fault."""
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(objective.init, jax.random.key(0))

    def draw(path, leaf):
        centre = path[-1].key in ("scale", "variance")
        return (centre + spread * rng.uniform(-1.7, 1.7, leaf.shape)).astype(np.float32)

    return jax.tree.map_with_path(draw, shapes)


def random_model(preset=None, changes=None, seed=0):
    objective = build(preset, changes)
    return Model(objective, jax.device_put(random_variables(objective, seed)))


def prose(seed, sentences, words=(2, 5)):
    rng = random.Random(seed)
    return " ".join(" ".join(rng.choices(WORDS, k=rng.randint(*words))) + "." for _ in range(sentences))


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def corpus_of(folder, texts, name="texts.jsonl"):
    return Corpus(write_jsonl(folder / name, [{"text": text} for text in texts]), "text")


def small_run(preset, data, changes=None):
    """A config that trains in a moment."""
    quick = {
        "data.train": data,
        "data.tokenizer": "bytes",
        "train.steps": 6,
        "train.batch_size": 8,
        "train.log_every": 1,
    }
    return tfx_jax.new_config(preset, SMALL, quick, changes or {})


def read_metrics(workdir):
    return [json.loads(line) for line in Path(workdir, "metrics.jsonl").read_text().splitlines()]


def read_summary(workdir):
    return json.loads(Path(workdir, "summary.json").read_text())


def python(*arguments, devices=1, **environment):
    environment = os.environ | {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"} | environment
    return subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, capture_output=True, text=True
    )


def assert_trees_close(ours, theirs, atol=1e-5, rtol=1e-4):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol, rtol=rtol), ours, theirs)


def sweep_of(preset, data, arms, changes=None, **protocol):
    base = small_run(preset, data, {"model.num_layers": 1, "data.holdout": 0.2} | (changes or {}))
    return tfx_jax.Experiment(base=base, arms=arms, **{"seeds": 2} | protocol)


def launch(config, workdir, *flags, **options):
    """Starts `train` in a process of its own."""
    defaults = flatten(tfx_jax.new_config())
    changes = {key: value for key, value in flatten(config).items() if value != defaults[key]}
    file = Path(workdir).with_suffix(".py")
    if not file.exists():
        file.write_text(f"import tfx_jax\ndef get_config(): return tfx_jax.new_config(None, {changes!r})")
    command = [sys.executable, "launch.py", f"--config={file}", f"--workdir={workdir}", "--json", *flags]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for_rows(process, workdir, count):
    metrics = Path(workdir, "metrics.jsonl")
    while not metrics.exists() or metrics.read_bytes().count(b"\n") < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)
