"""However a run is split, it is the same run. JAX fixes its devices at the start, hence the second process."""

import json
import sys
from pathlib import Path

import jax
import numpy as np

import tfx_jax
from tests.support import corpus_of, prose, python, read_metrics, small_run

SPLITS = {
    "jit": {},
    "pmap": {"parallel.mode": "pmap"},
    "accumulated": {"train.accumulation": 4},
    "fsdp": {"parallel.fsdp": 8},
    "tensor": {"parallel.tensor": 2},
    "mixed": {"parallel.fsdp": 2, "parallel.tensor": 2, "train.accumulation": 2, "parallel.steps_per_dispatch": 2},
}
CASES = {
    "gpt": ("gpt2", {}),
    "t5": ("t5", {"optimizer.name": "adafactor", "model.scan": True}),
    "bert": ("bert", {"data.length": 48, "optimizer.epsilon": 1e-6}),
    "electra": ("electra", {"objective.sampled_softmax": 32}),
    "muon": ("speedrun", {"optimizer.name": "muon"}),
    "batch_norm": ("bert", {"model.norm.kind": "batch", "model.bias": False, "data.length": 48}),
}


def config_of(case, split, folder, steps=4):
    """The third step ends the epoch, so most of its rows are empty."""
    preset, changes = CASES[case]
    quick = {"model.num_layers": 1, "train.batch_size": 32, "train.steps": steps, "optimizer.learning_rate": 0.01}
    return small_run(preset, f"{folder}/texts.jsonl", quick | changes | SPLITS[split])


def numbers(workdir):
    return [value for row in read_metrics(workdir) for name, value in row.items() if name.endswith(("loss", "norm"))]


def outcome(case, split, folder):
    workdir = Path(folder, f"{case}-{split}-{jax.device_count()}")
    tfx_jax.train(config_of(case, split, folder), workdir)
    model, texts = tfx_jax.load(workdir), None
    if split in ("jit", "mixed") and case in ("gpt", "t5"):
        texts = model.generate(["the cat", "a", "old river"], max_new_tokens=5, beams=1 + (case == "t5"))
    parts = [array.size // array.addressable_shards[0].data.size for array in jax.tree.leaves(model.params)]
    return numbers(workdir), texts, max(parts)


def compare(case, splits, folder):
    corpus_of(folder, [prose(seed, 9 if case == "electra" else 12) for seed in range(12)])
    result = python("-m", "tests.meshes", case, folder, *splits, devices=8)
    assert result.returncode == 0, result.stderr
    assert "8 x cpu" in result.stderr and "Involuntary full rematerialization" not in result.stderr
    expected, expected_texts, _ = outcome(case, "jit", folder)
    for split, (found, texts, parts) in json.loads(result.stdout).items():
        np.testing.assert_allclose(found, expected, rtol=1e-4, err_msg=split)
        assert texts in (None, expected_texts)
        assert parts == SPLITS[split].get("parallel.fsdp", 1) * SPLITS[split].get("parallel.tensor", 1)


if __name__ == "__main__":
    case, folder, *splits = sys.argv[1:]
    print(json.dumps({split: outcome(case, split, folder) for split in splits}))
