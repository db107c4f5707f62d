"""Whole runs: stopping and resuming, workdirs, choosing the model, and starting from another."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfx_jax
from tests.support import ROOT, assert_trees_close, prose, read_metrics, read_summary, small_run, write_jsonl
from tfx_jax import runtime, storage
from tfx_jax.config import flatten, from_mapping
from tfx_jax.data import files
from tfx_jax.run_config import RunConfig
from tfx_jax.workdir import Workdir

ONE_LAYER = {"model.num_layers": 1}


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return write_jsonl(
        tmp_path_factory.mktemp("data") / "texts.jsonl", [{"text": prose(seed, 12)} for seed in range(20)]
    )


@pytest.fixture(scope="module")
def finished(texts, tmp_path_factory):
    config = small_run("gpt2", texts, ONE_LAYER | {"train.checkpoint_every": 2, "train.average_last": 3})
    workdir = tmp_path_factory.mktemp("finished")
    return config, workdir, tfx_jax.train(config, workdir)


def changed(config, changes):
    return tfx_jax.override(tfx_jax.new_config(None, flatten(config)), changes)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_killed_runs_end_bit_identical_to_an_undisturbed_one(texts, tmp_path):
    changes = {
        "data.train": texts,
        "data.tokenizer": "bytes",
        "data.length": 16,
        "model.num_layers": 1,
        "model.width": 16,
    }
    changes |= {"model.dropout": 0.1, "train.accumulation": 2, "train.steps": 90, "train.log_every": 1}
    changes |= {"train.checkpoint_every": 13, "train.eval_every": 20, "train.best_metric": "loss"}
    config, killed = tfx_jax.override(tfx_jax.load_config("gpt2:tiny"), changes), tmp_path / "killed"
    tfx_jax.train(config, tmp_path / "calm")

    command = [sys.executable, "launch.py", "--config=gpt2:tiny", f"--workdir={killed}"]
    moments = [  # Before any checkpoint, in the middle of a save, and between saves.
        lambda: (killed / "config.json").exists(),
        lambda: any((killed / "checkpoints").glob("39*")),
        lambda: (killed / "metrics.jsonl").read_bytes().count(b"\n") > 60,
    ]
    for moment in moments:
        process = subprocess.Popen(command + [f"--config.{key}={value}" for key, value in changes.items()], cwd=ROOT)
        while process.poll() is None and not moment():
            time.sleep(0.001)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    with (killed / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7')
    tfx_jax.train(config, killed)

    assert read_metrics(killed) == read_metrics(tmp_path / "calm")
    for at in ("", "@90"):
        assert_trees_close(
            *(tfx_jax.load(f"{tmp_path / run}{at}").params for run in ("killed", "calm")), atol=0, rtol=0
        )
    summaries = [{k: v for k, v in read_summary(tmp_path / run).items() if "_s" not in k} for run in ("killed", "calm")]
    assert summaries[0] == summaries[1]


def test_the_runs_model_is_the_mean_of_its_last_checkpoints_wherever_it_is_moved(finished, tmp_path):
    _, workdir, model = finished
    moved = shutil.copytree(workdir, tmp_path / "moved")
    mean = jax.tree.map(
        lambda *arrays: np.mean(arrays, 0), *(tfx_jax.load(f"{moved}@{step}").params for step in (2, 4, 6))
    )
    assert_trees_close(model.params, mean, atol=1e-7)
    assert_trees_close(tfx_jax.load(moved).params, mean, atol=1e-7)


def test_tensorboard_reads_the_losses(finished):
    losses = [
        (row["step"], pytest.approx(row["train/loss"])) for row in read_metrics(finished[1]) if "train/loss" in row
    ]
    events = EventAccumulator(str(finished[1] / "tensorboard")).Reload()
    assert losses and [(event.step, event.value) for event in events.Scalars("train/loss")] == losses


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.width": 32, "seed": 1}, "model.width was 16, now 32; seed was 0, now 1"),
        ({"train.steps": 3}, "train.steps came to 6, now only 3"),
    ],
)
def test_another_experiment_is_refused_and_nothing_is_overwritten(changes, message, finished):
    config, workdir, _ = finished
    before = contents(workdir)
    with pytest.raises(tfx_jax.UserError, match=message):
        tfx_jax.train(changed(config, changes), workdir)
    assert contents(workdir) == before


def test_changed_data_a_live_run_a_strangers_folder_and_a_newer_format_are_refused(finished, tmp_path, monkeypatch):
    config, workdir, _ = finished
    with storage.locked(workdir), pytest.raises(tfx_jax.UserError, match="another process"):
        tfx_jax.train(config, workdir)

    monkeypatch.setattr(files, "digest", lambda path: "the hash of other content")
    with pytest.raises(tfx_jax.UserError, match=r"the content of data\.train has changed"):
        tfx_jax.train(config, workdir)

    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(tfx_jax.UserError, match="from something else"):
        tfx_jax.train(config, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(tfx_jax.UserError, match="newer"):
        tfx_jax.load(tmp_path)


def test_a_longer_run_goes_on_and_says_so(finished, tmp_path, capsys):
    config, workdir, _ = finished
    longer = shutil.copytree(workdir, tmp_path / "longer")
    tfx_jax.train(changed(config, {"train.steps": 9, "train.log_every": 3}), longer)
    assert "schedule is recomputed" in capsys.readouterr().err
    assert [row["step"] for row in read_metrics(longer)[len(read_metrics(workdir)) :]] == [9, 9]
    assert read_summary(longer)["steps"] == 9


def test_divergence_stops_the_run_before_anything_is_saved(texts, tmp_path):
    config = small_run("gpt2", texts, ONE_LAYER | {"optimizer.learning_rate": 1e30, "train.log_every": 5})
    with pytest.raises(tfx_jax.UserError, match="not finite at step 2"):
        tfx_jax.train(config, tmp_path)
    assert not any((tmp_path / "checkpoints").iterdir())


def test_lora_changes_only_its_kernels_by_a_low_rank(finished, texts, tmp_path):
    _, workdir, start = finished
    config = small_run(None, texts, {"init": workdir, "train.lora_rank": 2, "optimizer.learning_rate": 0.05})
    tuned = tfx_jax.train(config, tmp_path)
    ranks = jax.tree.map(lambda a, b: np.linalg.matrix_rank(np.atleast_2d(a - b), 1e-5), tuned.params, start.params)
    attention = ranks["backbone"]["decoder"]["layer_0"]["attention"]
    assert attention["query"]["kernel"] == attention["value"]["kernel"] == 2 and sum(jax.tree.leaves(ranks)) == 4
    assert_trees_close(tfx_jax.load(tmp_path).params, tuned.params)


def test_fine_tuning_learns_keeps_the_best_checkpoint_and_leaves_frozen_weights_alone(finished, tmp_path, capsys):
    _, workdir, start = finished
    rows = [{"text": f"{prose(i, 1, (1, 2))} {'xz'[i % 2] * 3}", "label": ["ex", "zed"][i % 2]} for i in range(120)]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    changes = {"init": workdir, "data.train": data, "data.valid": data, "train.freeze": "backbone/tokens/*"}
    changes |= {"optimizer.learning_rate": 0.01, "train.epochs": 8}
    model = tfx_jax.train(tfx_jax.override(tfx_jax.load_config("finetune:classify"), changes), tmp_path / "run")
    assert "120 of the 120 rows" in capsys.readouterr().err

    accuracies = {row["step"]: row["valid/accuracy"] for row in read_metrics(tmp_path / "run") if "valid/loss" in row}
    summary = read_summary(tmp_path / "run")
    assert summary["checkpoints"] == [max(accuracies, key=accuracies.get)] != [summary["steps"]]
    assert summary["valid"]["accuracy"] == summary["valid"]["f1"] == 1
    assert [p["label"] for p in tfx_jax.load(tmp_path / "run").predict(["a cat. zzz", "dog. xxx"])] == ["zed", "ex"]
    assert_trees_close(model.params["backbone"]["tokens"], start.params["backbone"]["tokens"], atol=0, rtol=0)


def test_a_mixture_of_tasks_with_prefixes_trains_and_reports_each(texts, tmp_path):
    pairs = write_jsonl(tmp_path / "pairs.jsonl", [{"a": f"{i}", "b": f"{i + 1}"} for i in range(50)])
    mixture = {texts: 1, pairs: {"weight": 3, "objective": "seq2seq", "prefix": "next: ", "columns": ("a", "b")}}
    config = small_run("t5", mixture, ONE_LAYER)
    tfx_jax.train(config, tmp_path / "run")
    valid = read_summary(tmp_path / "run")["valid"]
    assert valid["loss"] == pytest.approx((valid[f"{texts}/loss"] + 3 * valid[f"{pairs}/loss"]) / 4)
    assert valid["chrf"] == valid[f"{pairs}/chrf"]
    assert Workdir(tmp_path / "run").resumable(from_mapping(RunConfig, config))


def test_an_nvidia_gpu_that_jax_cannot_see_is_reported(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if jax.config.jax_platforms or jax.default_backend() != "cpu":
        pytest.skip("JAX was told which devices to use, or has a GPU.")
    with pytest.raises(tfx_jax.UserError, match=r"pip install -U \"jax\[cuda"):
        runtime.start.__wrapped__()
