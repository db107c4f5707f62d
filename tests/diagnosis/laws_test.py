import json

import pytest

import tfx_jax
from tests.support import small_run
from tfx_jax.cli import main
from tfx_jax.diagnosis import laws

FAULTS = "tests.diagnosis.faults"


def failed(preset, changes, data="builtin:python-docs"):
    results = tfx_jax.check(small_run(preset, data, {"model.num_layers": 1, "model.width": 32} | changes))
    return {result["check"] for result in results if not result["passed"]}


@pytest.mark.parametrize(
    ("changes", "law"),
    [
        ({"model.attention.kind": f"{FAULTS}:LeakingMask"}, "no_sight_of_the_future"),
        ({"model.attention.kind": f"{FAULTS}:DeadParameter"}, "every_parameter_gets_a_gradient"),
        ({"model.positions.kind": f"{FAULTS}:WrongCache"}, "cached_decoding_equals_the_full_pass"),
        ({"objective.name": f"{FAULTS}:Unshifted"}, "targets_are_not_inputs"),
        ({"model.head.tied": True, "model.init.embedding_std": 9.0}, "first_loss_is_sane"),
    ],
)
def test_a_planted_fault_is_caught_though_outputs_start_at_zero(changes, law, monkeypatch):
    monkeypatch.setattr(laws._Subject, "laws", lambda subject: [getattr(subject, law)])
    assert failed("speedrun", changes) == {law}


@pytest.mark.parametrize("preset", ["lstm", "convolution"])
def test_the_baselines_obey_every_law(preset):
    changes = {"model.architecture": "encoder_decoder", "objective.name": "seq2seq", "model.num_layers": 2}
    assert not failed(preset, changes, "builtin:dates")


def test_the_command_exits_with_1_if_a_law_is_broken(capsys):
    with pytest.raises(SystemExit) as stopped:
        main(
            ["check", "--config=gpt_fast:tiny", "--config.model.causal=false", "--config.model.num_layers=1", "--json"]
        )
    results = {row["check"]: row["passed"] for row in map(json.loads, capsys.readouterr().out.splitlines())}
    broken = {name for name, passed in results.items() if not passed}
    assert stopped.value.code == 1 and len(results) == 8
    assert broken == {"no_sight_of_the_future", "cached_decoding_equals_the_full_pass"}


def test_inspect_counts_every_parameter_and_shows_the_noise():
    found = tfx_jax.inspect(small_run("t5", "builtin:python-docs"), examples=2)
    assert sum(found["parameters_by_part"].values()) == found["parameters"] == found["memory"]["parameters"] / 4
    assert len(found["examples"]) == 2
    for example in found["examples"]:
        assert "<extra_id_0>" in example["input"] and example["target"].startswith("<extra_id_0>")
        assert "".join(text for _, text in example["spans"]) == example["input"]
    recomputed = tfx_jax.inspect(small_run("t5", "builtin:python-docs", {"model.remat": True}))
    assert recomputed["memory"]["activations"] < found["memory"]["activations"] / 2


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent:X", "cannot be imported"), (f"{FAULTS}:X", "has no X"), ("os:system", r"subclass of tfx_jax\.Positions")],
)
def test_a_wrong_component_is_explained(name, message):
    with pytest.raises(tfx_jax.UserError, match=message):
        tfx_jax.check(tfx_jax.new_config(None, {"model.positions.kind": name}))
