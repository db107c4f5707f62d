"""Every split for every family, and what the compiled programs hold."""

import json
import math
import re
import shutil
import sys

import jax
import numpy as np
import pytest

import tfx_jax
from tests import meshes
from tests.support import corpus_of, prose, python, small_run, sweep_of
from tfx_jax.config import from_mapping
from tfx_jax.preparing import prepare
from tfx_jax.run_config import RunConfig
from tfx_jax.training.program import step_key

EVERY = ["jit", "pmap", "fsdp", "tensor", "mixed"]
SPLITS = dict.fromkeys(["gpt", "t5", "bert", "electra"], EVERY) | {
    "muon": ["accumulated", "mixed"],
    "batch_norm": ["pmap", "fsdp"],
}


@pytest.mark.parametrize("case", SPLITS)
def test_every_split_gives_the_losses_of_one_device(case, tmp_path):
    meshes.compare(case, SPLITS[case], tmp_path)
    if case not in ("gpt", "t5"):
        return
    # A checkpoint goes on with other devices, on the same data.
    written = {"split": tmp_path / f"{case}-{SPLITS[case][-1]}-8", "whole": tmp_path / f"{case}-jit-1"}
    for name, workdir in written.items():
        tfx_jax.train(meshes.config_of(case, "jit", tmp_path, steps=6), shutil.copytree(workdir, tmp_path / name))
    np.testing.assert_allclose(*(meshes.numbers(tmp_path / name) for name in written), rtol=1e-4)


def test_fsdp_divides_the_state_and_data_parallelism_only_adds_up_gradients_and_metrics(tmp_path):
    result = python("-m", "tests.slow.meshes_test", corpus_of(tmp_path, [prose(0, 200)]).spec, devices=8)
    assert result.returncode == 0, result.stderr
    compiled = json.loads(result.stdout)
    for fsdp in (2, 4, 8):
        assert compiled[str(fsdp)]["state"] == pytest.approx(compiled["1"]["state"] / fsdp, rel=0.01)
    kinds, sizes = zip(*compiled["1"]["collectives"], strict=True)
    assert set(kinds) == {"all-reduce"}
    assert 0 < sum(sizes) - compiled["1"]["parameters"] < 10


def test_a_sweeps_runs_spread_over_devices_give_what_they_would_alone(tmp_path):
    """Five runs on four devices, with batches that those could not share."""
    data = corpus_of(tmp_path, [prose(seed, 12) for seed in range(12)]).spec
    made = f"sweep_of('gpt2', {data!r}, {{'a': {{}}}}, {{'train.batch_size': 3}}, seeds=5, together=5)"
    script = f"import tfx_jax; from tests.support import sweep_of; tfx_jax.sweep({made}, '{tmp_path}/together')"
    assert python("-c", script, devices=4).returncode == 0
    alone = tfx_jax.sweep(sweep_of("gpt2", data, {"a": {}}, {"train.batch_size": 3}, seeds=5), tmp_path / "alone")
    for run in alone.runs["a"]:
        np.testing.assert_allclose(*(meshes.numbers(tmp_path / way / run) for way in ("together", "alone")), rtol=1e-4)


def compiled_step(data, fsdp):
    changes = {"model.width": 64, "model.dropout": 0.1, "parallel.fsdp": fsdp}
    run = prepare(from_mapping(RunConfig, small_run("llama", data, changes)))
    program = run.program
    batches = program.alone.place([jax.tree.map(lambda array: array[None], run.plan.batch(0))], 8)
    step = program.alone.run.lower(program.create(0, {}), batches, step_key(0), np.int32(1)).compile()
    found = re.findall(r"= (.*?) (all-\w+|collective-\w+|reduce-scatter|ragged-all-to-all)[\w-]*\(", step.as_text())
    return {
        "state": step.memory_analysis().alias_size_in_bytes,
        "parameters": program.parameters,
        "collectives": [
            (kind, sum(math.prod(json.loads(shape)) for shape in re.findall(r"\[[\d,]*\]", shapes)))
            for shapes, kind in found
        ],
    }


if __name__ == "__main__":
    print(json.dumps({fsdp: compiled_step(sys.argv[1], fsdp) for fsdp in (1, 2, 4, 8)}))
