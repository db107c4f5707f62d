"""Each test causes its fault for real."""

import resource
import shutil
import signal
import threading

import pytest

import tfx_jax
from tests.support import assert_trees_close, corpus_of, launch, prose, read_metrics, small_run, wait_for_rows
from tfx_jax import storage
from tfx_jax.errors import Stopped
from tfx_jax.training.checkpoints import saved_steps
from tfx_jax.training.logs import Logs


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calm")
    data = corpus_of(folder, [prose(seed, 12) for seed in range(20)]).spec
    changes = {"model.num_layers": 1, "model.dropout": 0.1, "train.steps": 150, "train.checkpoint_every": 100}
    config = small_run("gpt2", data, changes)
    return config, folder / "run", tfx_jax.train(config, folder / "run")


def assert_ends_as(calm, workdir):
    config, reference, model = calm
    assert_trees_close(tfx_jax.train(config, workdir).params, model.params, atol=0, rtol=0)
    assert read_metrics(workdir) == read_metrics(reference)


def interrupt(calm, workdir, monkeypatch, at):
    train = Logs.train
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Logs, "train", lambda *a: (train(*a), a[1] == at and signal.raise_signal(signal.SIGINT)))
        tfx_jax.train(calm[0], workdir)


def test_ctrl_c_in_python_saves_at_the_next_step(calm, tmp_path, monkeypatch):
    handler = signal.getsignal(signal.SIGINT)
    interrupt(calm, tmp_path, monkeypatch, at=7)
    assert saved_steps(tmp_path / "checkpoints") == [8] and signal.getsignal(signal.SIGINT) is handler
    assert_ends_as(calm, tmp_path)


def test_ctrl_c_after_the_last_step_is_not_lost(calm, tmp_path, monkeypatch):
    interrupt(calm, tmp_path, monkeypatch, at=150)
    assert_ends_as(calm, tmp_path)
    assert (tmp_path / "summary.json").exists()


def test_sigterm_saves_and_exits(calm, tmp_path):
    process = launch(calm[0], tmp_path / "run")
    wait_for_rows(process, tmp_path / "run", 3)
    process.terminate()
    message, step = process.communicate()[1], read_metrics(tmp_path / "run")[-1]["step"]
    assert process.returncode == 143 and f"Saved at step {step}." in message and step < 150
    assert_ends_as(calm, tmp_path / "run")


def test_a_full_disk_leaves_the_earlier_checkpoint_and_names_it(calm, tmp_path, monkeypatch):
    """A limit on the size of files lets the logs through, and stops a checkpoint half-way."""
    interrupt(calm, tmp_path / "run", monkeypatch, at=95)
    shutil.rmtree(tmp_path / "run" / "tensorboard")
    process = launch(calm[0], tmp_path / "run")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    (message,) = (line for line in process.communicate()[1].splitlines() if line.startswith("Error: "))
    assert process.returncode == 2 and "File too large" in message and "the checkpoint at step 96" in message
    assert_ends_as(calm, tmp_path / "run")


def flip_bits(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x10
    file.write_bytes(content)


@pytest.mark.parametrize(
    "harm", [lambda file: file.write_bytes(file.read_bytes()[:99]), flip_bits], ids=["cut", "flip"]
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(harm, calm, tmp_path, capsys):
    workdir = shutil.copytree(calm[1], tmp_path / "run")
    harm(max((workdir / "checkpoints/150/variables").rglob("*/d/*"), key=lambda file: file.stat().st_size))
    assert_trees_close(tfx_jax.load(workdir).params, tfx_jax.load(f"{workdir}@100").params, atol=0, rtol=0)
    assert_ends_as(calm, workdir)
    assert capsys.readouterr().err.count("Taking the checkpoint at step 100.") == 2
    assert any((workdir / "checkpoints").glob("damaged-150-*"))


def test_running_out_of_memory_names_the_settings_that_help(calm, tmp_path):
    changes = {"model.num_layers": 1, "model.positions.kind": "none", "data.length": 2**19}
    with pytest.raises(tfx_jax.UserError, match=r"out of memory.*train\.accumulation.*model\.remat"):
        tfx_jax.train(small_run("gpt2", calm[0].data.train, changes), tmp_path)


def test_a_buckets_lease_refuses_a_live_holder_and_outlasts_a_dead_one(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "is_remote", lambda path: True)
    monkeypatch.setattr(storage, "LEASE_SECONDS", 0.2)
    (tmp_path / ".lock").write_text("of a process that was killed")
    threads = threading.active_count()
    with storage.locked(tmp_path), pytest.raises(tfx_jax.UserError, match="another process"), storage.locked(tmp_path):
        pass
    assert not any(tmp_path.iterdir()) and threading.active_count() <= threads
