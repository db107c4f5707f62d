"""Laws that every setting of the block's switches must obey."""

import jax
import numpy as np
import pytest

from tests.support import assert_trees_close, build, random_variables
from tfx_jax.batch import Batch, Sequence
from tfx_jax.data.examples import Example, RowShape, collate, padded_on_the_left
from tfx_jax.models.decoder import CachedDecoder, TreeDecoder, make_decoder

# Every value of every switch occurs at least once.
SWITCHES = {
    "gpt2": {},
    "post_sinusoidal": {
        "norm.placement": "post",
        "positions.kind": "sinusoidal",
        "embedding.scale": True,
        "attention.score": "bilinear",
        "feed_forward.activation": "relu",
    },
    "llama_like": {
        "norm.kind": "rms",
        "positions.kind": "rotary",
        "attention.kv_heads": 1,
        "attention.qk_norm": True,
        "feed_forward.activation": "swiglu",
        "bias": False,
        "head.tied": False,
        "head.logit_cap": 3.0,
    },
    "banded_alibi": {
        "positions.kind": "alibi",
        "attention.window": 3,
        "attention.dense_every": 2,
        "feed_forward.activation": "squared_relu",
        "share": "attention",
    },
    "t5_like": {
        "positions.kind": "relative",
        "positions.buckets": 6,
        "positions.max_distance": 8,
        "attention.score": "dot",
        "feed_forward.activation": "geglu",
        "head_size": 6,
        "head.rescale": True,
        "remat": True,
        "remat_keeps": "matmuls",
        "scan": True,
    },
    "additive_shared": {
        "positions.kind": "none",
        "attention.score": "additive",
        "attention.kv_heads": 1,
        "attention.window": 4,
        "feed_forward.activation": "gelu",
        "embedding.width": 8,
        "embedding.norm": True,
        "head.transform": True,
        "head.bias": True,
        "share": "all",
    },
}


def model_of(name, architecture="decoder"):
    changes = {f"model.{key}": value for key, value in SWITCHES[name].items()}
    objective = build(None, changes | {"model.architecture": architecture, "objective.name": "seq2seq"})
    return objective, random_variables(objective)


@pytest.mark.parametrize("name", SWITCHES)
def test_no_token_sees_the_future_and_each_sees_the_past(name):
    objective, variables = model_of(name)
    tokens = np.tile(np.arange(1, 11), (11, 1))
    np.fill_diagonal(tokens, 99)  # Row i differs from the last row at position i alone.
    logits = np.array(jax.jit(objective.network.apply)(variables, Sequence.of(tokens)))
    changed = np.abs(logits[:-1] - logits[-1]).max(-1) > 0
    assert not np.tril(changed, -1).any()
    assert changed.diagonal().all() and changed.diagonal(1).all()


@pytest.mark.parametrize(
    ("name", "architecture"),
    [*((name, kind) for name in SWITCHES for kind in ("decoder", "encoder_decoder")), ("t5_like", "prefix_lm")],
)
def test_cached_decoding_equals_the_full_pass(name, architecture):
    objective, variables = model_of(name, architecture)
    rng = np.random.default_rng(0)
    examples = [objective.example(rng.integers(1, 200, n), rng.integers(1, 200, 5)) for n in (2, 7)]
    whole = collate([[example] for example in examples], objective.row_shape)
    prompts = [
        e._replace(tokens=e.tokens[:-5], targets={}, type_ids=None if e.type_ids is None else e.type_ids[:-5])
        for e in examples
    ]
    start = collate([[prompt] for prompt in prompts], RowShape(9, objective.row_shape.source_length, {}))
    order = np.argsort(start.sequence.real, axis=1, kind="stable")
    start = Batch(jax.tree.map(lambda array: np.take_along_axis(array, order, 1), start.sequence), start.source)

    @jax.jit
    def both(variables, fed):
        decoder = CachedDecoder(objective.network, variables)
        shared, state = decoder.start(start, 6)
        _, stepwise = jax.lax.scan(lambda state, tokens: decoder.step(shared, state, tokens)[::-1], state, fed)
        return stepwise, objective.network.apply(variables, whole.sequence, whole.source)

    stepwise, full = both(variables, np.stack([example.tokens[-6:] for example in examples], 1))
    for row, example in enumerate(examples):
        np.testing.assert_allclose(stepwise[:, row], full[row, : len(example.tokens)][-6:], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "architecture"), [("t5_like", "encoder_decoder"), ("banded_alibi", "prefix_lm"), ("llama_like", "decoder")]
)
def test_beams_that_share_a_row_equal_beams_with_rows_of_their_own(name, architecture):
    objective, variables = model_of(name, architecture)
    rng = np.random.default_rng(0)
    prompts = [[objective.prompt(rng.integers(1, 200, n))] for n in (2, 7)]
    start = padded_on_the_left(collate(prompts, RowShape(9, objective.row_shape.source_length, {})))
    fed = rng.integers(1, 200, (6, 2 * 3)), rng.integers(0, 3, (6, 2, 3))

    def logits(decoder, start):
        def step(state, given):
            logits, state = decoder.step(shared, state, given[0])
            return decoder.fork(state, given[1]), logits

        shared, state = decoder.start(start, 6)
        return jax.lax.scan(step, decoder.fork(state, np.zeros((2, 3), int)), fed)[1]

    decoders = TreeDecoder(objective.network, variables, 3), CachedDecoder(objective.network, variables)
    np.testing.assert_allclose(*jax.jit(lambda start: [logits(one, start) for one in decoders])(start), atol=1e-4)


def test_narrowing_the_weights_before_decoding_changes_no_logit():
    objective = build("gpt2", {"model.dtype": "bfloat16", "model.num_layers": 1})

    def logits(variables, kind):
        decoder = kind(objective.network, variables)
        return decoder.step(*decoder.start(Batch(Sequence.of([[5, 6, 7]])), 1), np.array([7]))[0]

    exactly = jax.jit(logits, static_argnums=1, compiler_options={"xla_allow_excess_precision": False})
    np.testing.assert_array_equal(*(exactly(random_variables(objective), k) for k in (make_decoder, CachedDecoder)))


def test_a_window_hides_exactly_the_tokens_beyond_it():
    objective = build(None, {"model.attention.window": 3, "model.attention.dense_every": 2})
    batch = collate([[Example(np.arange(1, 9))]], RowShape(8, 0, {}))
    _, recorded = objective.network.apply(random_variables(objective), batch.sequence, mutable="trace")
    dense, banded = (recorded["trace"]["backbone"]["decoder"][f"layer_{i}"]["attention"]["weights"][0] for i in (0, 1))
    causal = np.tri(8, dtype=bool)
    assert ((dense[0, 0] > 0) == causal).all()
    assert ((banded[0, 0] > 0) == causal & ~np.tri(8, k=-3, dtype=bool)).all()


def test_rematerialising_changes_no_gradient_even_with_dropout():
    def gradients(remat):
        objective = build(None, {"model.remat": remat, "model.dropout": 0.2, "model.num_layers": 1})
        batch = collate([[Example(np.arange(1, 9), {"next": (slice(None), 5)})]], objective.row_shape)
        keys = dict.fromkeys(["noise", "dropout"], jax.random.key(1))
        return jax.jit(jax.grad(lambda v: objective.apply(v, batch, keys)[0]["next"]["loss"]))(
            random_variables(objective)
        )

    assert_trees_close(gradients(True), gradients(False))


def test_scanned_layers_give_the_same_gradients_and_each_its_own_dropout():
    batch = collate(
        [[Example(np.arange(1, 9), {"next": (slice(None), 5)}, source=np.arange(9))]], RowShape(8, 9, {"next": int})
    )
    unrolled, scanned = (build("t5", {"model.scan": scan, "model.remat": scan}) for scan in (False, True))
    variables = random_variables(unrolled)
    assert_trees_close(
        *(
            jax.jit(jax.grad(lambda v, o=o: o.apply(v, batch, {})[0]["next"]["loss"]))(variables)
            for o in (unrolled, scanned)
        )
    )

    # With only the last biases set, a layer adds 2 or 0 to each channel. Layers with one mask would add 4 or 0.
    objective = build(None, {"model.scan": True, "model.dropout": 0.5})
    variables = jax.tree.map_with_path(
        lambda path, leaf: np.full_like(
            leaf, path[-1].key == "scale" or str(path[-2:]).count("'down'") * ("bias" in str(path))
        ),
        random_variables(objective),
    )
    backbone = objective.network.bind(variables, rngs={"dropout": jax.random.key(0)}).backbone
    assert max(len(np.unique(vector)) for vector in backbone(batch.sequence)[0]) == 3


@pytest.mark.parametrize("share", ["all", "attention", "feed_forward"])
def test_shared_layers_equal_separate_layers_with_copied_weights(share):
    shared, separate = (build("albert", {"model.share": mode, "model.embedding.width": 8}) for mode in (share, "none"))
    variables = random_variables(shared)
    stack = variables["params"]["backbone"]["encoder"]
    own = set(stack.get("layer_1", {}))
    assert own == {name for name in stack["layer_0"] if share != "all" and not name.startswith(share)}

    copied = jax.tree.map(lambda array: array, variables)
    copied["params"]["backbone"]["encoder"]["layer_1"] = stack["layer_0"] | stack.get("layer_1", {})
    sequence = Sequence.of(np.arange(5, 15)[None])
    assert_trees_close(
        jax.jit(shared.network.apply)(variables, sequence), jax.jit(separate.network.apply)(copied, sequence)
    )
