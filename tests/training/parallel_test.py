"""However a batch is split, the losses are the same. JAX fixes its devices at the start, hence the processes."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import tfx_jax
from tests.support import build, corpus_of, prose, python, random_variables, read_metrics, small_run
from tfx_jax.batch import already_summed
from tfx_jax.data.plan import Rows
from tfx_jax.training.step import State, make_step

SPLITS = {"jit": {}, "pmap": {"parallel.mode": "pmap"}, "accumulated": {"train.accumulation": 4}}
CASES = {
    "gpt": ("gpt2", {}, ["jit", "pmap", "accumulated"]),
    "electra": ("electra", {"objective.sampled_softmax": 32}, ["pmap", "accumulated"]),
    "batch_norm": ("bert", {"model.norm.kind": "batch", "model.bias": False, "data.length": 48}, ["jit", "pmap"]),
}


def losses(case, split, folder):
    """The third step ends the epoch, so most of its rows are empty."""
    preset, changes, _ = CASES[case]
    quick = {"model.num_layers": 1, "train.batch_size": 32, "train.steps": 4, "optimizer.learning_rate": 0.01}
    workdir = Path(folder, f"{case}-{split}-{jax.device_count()}")
    tfx_jax.train(small_run(preset, f"{folder}/texts.jsonl", quick | changes | SPLITS[split]), workdir)
    return [value for row in read_metrics(workdir) for name, value in row.items() if name.endswith(("loss", "norm"))]


@pytest.mark.parametrize("case", CASES)
def test_one_device_eight_devices_and_accumulation_agree(case, tmp_path):
    corpus_of(tmp_path, [prose(seed, 9 if case == "electra" else 12) for seed in range(12)])
    result = python("-m", "tests.training.parallel_test", case, tmp_path, devices=8)
    assert result.returncode == 0, result.stderr
    assert "8 x cpu" in result.stderr
    expected = losses(case, "jit", tmp_path)
    for split, found in json.loads(result.stdout).items():
        np.testing.assert_allclose(found, expected, rtol=1e-4, err_msg=split)


def test_parts_of_a_batch_never_share_a_dropout_mask(tmp_path):
    objective = build("gpt2", {"model.dropout": 0.5, "model.num_layers": 1})
    batch = next(Rows(objective.prepare(corpus_of(tmp_path, [prose(0, 9)]))).batches(2))
    state, step = State.create(random_variables(objective), optax.sgd(0.0)), make_step(objective, optax.sgd(0.0))
    loss = jax.jit(lambda rows: step(state, batch.replace(rows=rows), jax.random.key(0), already_summed)[1]["loss"])
    assert loss(batch.rows) == loss(batch.rows) != loss(batch.rows + 2)


if __name__ == "__main__":
    case, folder = sys.argv[1:]
    print(json.dumps({split: losses(case, split, folder) for split in CASES[case][2]}))
