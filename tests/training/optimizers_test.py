import functools

import jax
import numpy as np
import optax
import pytest

from tests.support import assert_trees_close
from tfx_jax.training.optimizers import OptimizerConfig, make_optimizer, make_schedule


def tree(seed):
    rng = np.random.default_rng(seed)
    shapes = {"layer_0": {"a": {"kernel": (6, 4), "bias": (4,)}, "b": {"kernel": (6, 4)}, "norm": {"scale": (6,)}}}
    shapes = {"backbone": shapes | {"tokens": {"embedding": (9, 6)}, "positions": {"table": (4, 2)}}}
    return jax.tree.map(
        lambda shape: rng.normal(size=shape).astype(np.float32), shapes, is_leaf=lambda x: type(x) is tuple
    )


def named(*names):
    return jax.tree.map_with_path(lambda path, _: path[-1].key in names, tree(0))


def after_two_steps(optimizer):
    @jax.jit
    def run(params, gradients):
        state = optimizer.init(params)
        for gradient in gradients:
            updates, state = optimizer.update(gradient, state, params)
            params = optax.apply_updates(params, updates)
        return params

    return run(tree(0), [tree(1), tree(2)])


DECAYED = named("kernel", "embedding")


@pytest.mark.parametrize(
    ("name", "decay", "theirs"),
    [
        ("adamw", 0.1, optax.adamw(0.01, b2=0.95, weight_decay=0.1, mask=DECAYED)),
        ("lamb", 0.1, optax.lamb(0.01, b2=0.95, eps=1e-8, weight_decay=0.1, mask=DECAYED)),
        ("lion", 0.1, optax.lion(0.01, b2=0.95, weight_decay=0.1, mask=DECAYED)),
        ("adafactor", 0.1, optax.adafactor(0.01, weight_decay_rate=0.001, weight_decay_mask=DECAYED)),
        ("muon", 0.0, None),
    ],
)
def test_each_optimizer_is_optaxs_with_decay_on_weights_alone(name, decay, theirs):
    cfg = OptimizerConfig(name=name, learning_rate=0.01, warmup_steps=0, final_rate=1.0, weight_decay=decay, clip=0.5)
    if name == "muon":
        axes = functools.partial(jax.tree.map, lambda _: optax.contrib.MuonDimensionNumbers())
        muon = optax.chain(
            optax.contrib.scale_by_muon(weight_dimension_numbers=axes), optax.scale(-0.01 * 0.2 * 6**0.5)
        )
        theirs = optax.partition({True: muon, False: optax.adam(0.01, b2=0.95)}, named("kernel"))
    expected = after_two_steps(optax.chain(optax.clip_by_global_norm(0.5), theirs))
    assert_trees_close(after_two_steps(make_optimizer(cfg, 10)), expected, atol=1e-6)


def rates(steps, **cfg):
    return np.array(make_schedule(OptimizerConfig(**cfg), steps)(np.arange(steps)))


def test_schedules():
    step = np.arange(1, 1001)
    paper = 512**-0.5 * np.minimum(step**-0.5, step * 100**-1.5)
    np.testing.assert_allclose(
        rates(1000, schedule="inverse_sqrt", learning_rate=(512 * 100) ** -0.5), paper, rtol=1e-5
    )
    cosine = optax.cosine_decay_schedule(1e-3, 900, alpha=0.1)(np.arange(900))
    np.testing.assert_allclose(rates(1000, final_rate=0.1)[100:], cosine, rtol=1e-5)
    np.testing.assert_allclose(rates(4, schedule="linear", learning_rate=1.0), [0.5, 1, 1, 0.5])  # Warm-up is clipped.
    plateau = rates(10, schedule="constant_then_decay", learning_rate=1.0, warmup_steps=0, decay_share=0.4)
    np.testing.assert_allclose(plateau, [1] * 7 + [0.75, 0.5, 0.25], rtol=1e-5)
