import flax.linen as nn
import jax
import numpy as np

from tests.support import build, random_variables
from tfx_jax.batch import Sequence
from tfx_jax.data.examples import Example, RowShape, collate
from tfx_jax.layers.block import Source
from tfx_jax.layers.dense import InitConfig
from tfx_jax.layers.view import KeysValues
from tfx_jax.models.recurrent import Recurrence, _summary

X = np.random.default_rng(0).normal(size=(2, 7, 5)).astype(np.float32)


def test_the_lstm_equals_flaxs_in_both_directions():
    for reverse in (False, True):
        ours, segments = Recurrence(True, 4, InitConfig(kind="fan_in"), reverse), np.ones((2, 7), np.int32)
        params = ours.init(jax.random.key(0), X, segments)["params"]
        cell = {}
        for gate, driven, recurrent in zip(
            "ifgo", np.split(params["input"]["kernel"], 4, 1), np.split(params["kernel"], 4, 1), strict=True
        ):
            cell |= {
                f"i{gate}": {"kernel": driven},
                f"h{gate}": {"kernel": recurrent, "bias": np.full(4, gate == "f", "f")},
            }
        theirs = nn.RNN(nn.LSTMCell(4), reverse=reverse, keep_order=True).apply({"params": {"cell": cell}}, X)
        np.testing.assert_allclose(ours.apply({"params": params}, X, segments)[0], theirs, atol=1e-6)


def test_the_convolution_equals_a_causal_gated_one():
    objective = build("convolution", {"model.num_layers": 1})
    params, tokens = random_variables(objective)["params"], np.arange(9)[None]
    x, dense = params["backbone"]["tokens"]["embedding"][tokens], params["backbone"]["decoder"]["convolution_0"]
    weights = {"params": dense | {"kernel": dense["kernel"].reshape(3, 16, 32)}}
    expected = (x + nn.glu(nn.Conv(32, 3, padding="CAUSAL").apply(weights, x))) * 0.5**0.5
    np.testing.assert_allclose(
        objective.network.bind({"params": params}).backbone(Sequence.of(tokens)), expected, atol=1e-5
    )


def test_without_attention_a_decoder_reads_the_two_last_states_of_its_own_source():
    examples = [Example(np.arange(2), source=np.arange(length)) for length in (3, 2)]
    batch = collate([examples], RowShape(4, 6, {}))
    states = np.arange(6, dtype=np.float32)[None, None, :, None]
    summary = _summary(batch.sequence, Source(KeysValues(10 + states, 20 + states), batch.source))
    assert summary[0].tolist() == [[12, 20], [12, 20], [14, 23], [14, 23]]
