import jax
import optax
import pytest

import tfx_jax
from tests import meshes
from tests.support import build, corpus_of, prose, random_variables, read_metrics, small_run
from tfx_jax.batch import already_summed
from tfx_jax.data.plan import Rows
from tfx_jax.training.step import State, make_step


def test_eight_devices_agree_with_one(tmp_path):
    """tests/slow has every split for every family."""
    meshes.compare("gpt", ["pmap", "mixed"], tmp_path)


def test_several_steps_to_a_dispatch_give_the_same_run(tmp_path):
    data = corpus_of(tmp_path, [prose(seed, 12) for seed in range(12)]).spec
    changes = {"model.num_layers": 1, "model.dropout": 0.1, "train.steps": 12, "train.log_every": 5}
    for count in (1, 3):
        tfx_jax.train(small_run("gpt2", data, changes | {"parallel.steps_per_dispatch": count}), tmp_path / str(count))
    assert read_metrics(tmp_path / "3") == [pytest.approx(row, rel=1e-5) for row in read_metrics(tmp_path / "1")]


def test_parts_of_a_batch_never_share_a_dropout_mask(tmp_path):
    objective = build("gpt2", {"model.dropout": 0.5, "model.num_layers": 1})
    batch = next(Rows(objective.prepare(corpus_of(tmp_path, [prose(0, 9)]))).batches(2))
    state, step = State.create(random_variables(objective), optax.sgd(0.0)), make_step(objective, optax.sgd(0.0))
    loss = jax.jit(lambda rows: step(state, batch.replace(rows=rows), jax.random.key(0), already_summed)[1]["loss"])
    assert loss(batch.rows) == loss(batch.rows) != loss(batch.rows + 2)
