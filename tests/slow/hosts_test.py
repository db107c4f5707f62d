"""Two real processes on loopback, with two devices each."""

import json
import os
import signal
import socket
import time

import numpy as np
import pytest

import tfx_jax
from tests.meshes import numbers
from tests.support import corpus_of, launch, prose, read_metrics, read_summary, small_run, wait_for_rows
from tfx_jax.metrics import scores


def start_two(config, workdir, *flags, slurm=False):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def host(i):
        environment = os.environ | {
            "XLA_FLAGS": "--xla_force_host_platform_device_count=2",
            "TFX_JAX_CACHE": f"{workdir}-cache-{i}",
            "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        }
        if not slurm:
            return launch(config, workdir, f"--hosts=127.0.0.1:{port},{i}/2", *flags, env=environment)
        job = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "STEP_NUM_TASKS": 2, "PROCID": i, "LOCALID": i}
        environment |= {f"SLURM_{name}": str(value) for name, value in job.items()}
        return launch(config, workdir, *flags, env=environment | {"JAX_COORDINATOR_PORT": str(port)})

    return [host(0), host(1)]


def ended(hosts):
    try:
        return [(*host.communicate(timeout=150), host.returncode) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


def test_two_hosts_match_one_through_a_lost_host_a_signal_and_other_meshes(tmp_path):
    data = corpus_of(tmp_path, [prose(seed, 12) for seed in range(30)]).spec
    changes = {"model.num_layers": 1, "train.steps": 120, "train.checkpoint_every": 20, "train.eval_every": 60}
    config, workdir = small_run("gpt2", data, changes), tmp_path / "two"
    tfx_jax.train(config, tmp_path / "one")

    hosts = start_two(config, workdir, "--config.parallel.fsdp=4")
    wait_for_rows(hosts[0], workdir, 30)
    hosts[1].kill()
    killed_at = time.time()
    (_, message, status), _ = ended(hosts)
    assert status != 0 and "contact with another host was lost" in message and time.time() - killed_at < 60

    hosts = start_two(config, workdir, "--config.parallel.tensor=2")
    wait_for_rows(hosts[0], workdir, len(read_metrics(workdir)) + 5)
    hosts[1].send_signal(signal.SIGINT)
    (_, message, status), (_, _, other_status) = ended(hosts)
    assert (status, other_status) == (143, 130), message
    assert f"Saved at step {read_metrics(workdir)[-1]['step']}." in message and "Resuming" in message

    (printed, message, status), (other_printed, other_message, _) = ended(start_two(config, workdir, slurm=True))
    assert status == 0 and "4 x cpu on 2 hosts" in message, message
    assert not other_printed and "step" not in other_message
    np.testing.assert_allclose(numbers(workdir), numbers(tmp_path / "one"), rtol=1e-4)
    summary, alone = json.loads(printed), read_summary(tmp_path / "one")
    assert summary["tokens"] == alone["tokens"] and summary["valid"] == pytest.approx(alone["valid"], rel=1e-4)


def test_hosts_share_one_trained_tokenizer_and_generate_together(tmp_path):
    pairs = tmp_path / "pairs.tsv"
    pairs.write_text("".join(f"{prose(i, 1)}\t{prose(i, 1).upper()}\n" for i in range(60)))
    changes = {"model.num_layers": 1, "data.tokenizer": "wordpiece:90", "parallel.fsdp": 2, "decoding.beams": 2}
    config = small_run("transformer", str(pairs), changes | {"data.valid": str(pairs), "data.columns": ("0", "1")})
    (printed, message, status), _ = ended(start_two(config, tmp_path / "run"))
    assert status == 0, message
    alone = tfx_jax.evaluate(tfx_jax.load(tmp_path / "run"), pairs, columns="0,1")
    assert scores(json.loads(printed)["valid"]) == pytest.approx(scores(alone), rel=1e-4)
