"""Kills training with SIGKILL at random moments, and checks that every run ends bit-identical to an undisturbed one.

    python experiments/kill_at_random.py [KILLS]

The kills, 50 by default, are shared among the families. One in ten falls anywhere in a process's start. The others fall
within a second of its first step, where checkpoints follow each other so closely that many land in a save.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import tfx_jax

CONFIGS = ("gpt2:tiny", "transformer:tiny", "t5:tiny", "bert:tiny", "electra:tiny")
CHANGES = {"model.num_layers": 1, "model.width": 32, "model.dropout": 0.1, "train.batch_size": 4, "train.steps": 400}
CHANGES |= {"train.checkpoint_every": 7, "train.log_every": 1, "train.eval_every": 150}


def kill_once(name: str, workdir: Path, rng: random.Random) -> bool:
    """Whether the kill left a checkpoint half written."""
    flags = [f"--config={name}", f"--workdir={workdir}", *(f"--config.{key}={value}" for key, value in CHANGES.items())]
    command = [sys.executable, Path(__file__).parents[1] / "launch.py", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        if rng.random() < 0.1:
            time.sleep(rng.uniform(0, 4))
        else:
            next(line for line in process.stderr if line.startswith("step"))
            time.sleep(rng.random())
        assert process.poll() is None, f"{name} ended before it could be killed."
        process.kill()
    return any(workdir.glob("checkpoints/*tmp*"))


def main(kills: int) -> None:
    rng = random.Random(0)
    print("| config | kills | in a save | same bits |\n| --- | --- | --- | --- |")
    for number, name in enumerate(CONFIGS):
        config, share = tfx_jax.override(tfx_jax.load_config(name), CHANGES), len(range(number, kills, len(CONFIGS)))
        with tempfile.TemporaryDirectory() as folder:
            workdirs = [Path(folder, "calm"), Path(folder, "killed")]
            calm = tfx_jax.train(config, workdirs[0])
            in_a_save = sum(kill_once(name, workdirs[1], rng) for _ in range(share))
            same = jax.tree.all(jax.tree.map(np.array_equal, calm.params, tfx_jax.train(config, workdirs[1]).params))
            same &= len({(workdir / "metrics.jsonl").read_bytes() for workdir in workdirs}) == 1
        print(f"| {name} | {share} | {in_a_save} | {'yes' if same else 'NO'} |", flush=True)
        if not same:
            sys.exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
