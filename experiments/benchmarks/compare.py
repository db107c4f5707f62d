"""Our real training loop and decoding beside a PyTorch peer, taking turns in one run.

    python experiments/benchmarks/compare.py --peer="python torch_peer.py" --data=DATA [WORKLOAD ...]

The peer is run as `PEER train|generate NAME [--batch N] [--beams N] [--new-tokens N] [--compile]`, and prints a JSON
line with `tokens_per_s`. DATA holds shakespeare/input.txt.gz, books_en/train-00.jsonl.gz and multi30k/tok/.
Ours trains on that text, with logging, validation and checkpoints on, and counts only tokens that are not padding.
"""

import argparse
import json
import multiprocessing
import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import tfx_jax


class Training(NamedTuple):
    peer: str
    config: str
    changes: dict[str, Any]
    batches: tuple[int, int]  # The peer's, on a CPU and on a GPU.
    steps: tuple[int, int] = (10, 300)
    examples_per_row: int = 1


class Generation(NamedTuple):
    peer: str
    model: str
    batches: tuple[int, int]
    beams: int = 1


SHAKESPEARE = {"data.train": "{}/shakespeare/input.txt.gz"}
BOOKS = {"data.train": "{}/books_en/train-00.jsonl.gz", "data.holdout": 0.0001, "optimizer.name": "adamw"}
MULTI30K = {"data.train": "{0}/multi30k/tok/train.en.gz,{0}/multi30k/tok/train.de.gz", "data.holdout": 0.001}
MULTI30K |= {"train.average_last": 1, "train.checkpoint_every": 1000}
T5 = BOOKS | {"data.tokenizer": "hf:google-t5/t5-small", "model.dropout": 0, "optimizer.learning_rate": 1e-4}
BART = BOOKS | {"data.tokenizer": "hf:facebook/bart-base", "model.attention.dropout": 0}
BERT = BOOKS | {"data.tokenizer": "hf:google-bert/bert-base-uncased", "objective.masked.pairs": "none"}
WORKLOADS = {
    "gpt-tiny": Training("gpt-tiny", "gpt_char:cpu", SHAKESPEARE | {"data.holdout": 0.01}, (12, 12), (1000, 5000)),
    "gpt2": Training("gpt2-lean", "gpt2:small", BOOKS, (1, 32)),
    "bert": Training("bert", "bert:base", BERT, (8, 256)),
    "t5": Training("t5", "t5:base", T5, (1, 64)),
    "bart": Training("bart", "bart:base", BART, (1, 32)),
    "multi30k": Training("multi30k", "transformer:multi30k", MULTI30K, (128, 512), (50, 2000), examples_per_row=4),
    "gpt2-generate": Generation("gpt2", "hf:openai-community/gpt2", (1, 1)),
    "t5-beams": Generation("t5-small", "hf:google-t5/t5-small", (4, 32), beams=4),
    "bart-beams": Generation("bart", "hf:facebook/bart-base", (2, 32), beams=4),
}
NEW_TOKENS = (64, 128)


def train(workload: Training, data: Path, gpu: bool) -> tuple[float, float]:
    """Tokens a second: with everything, and without the one validation and save that end a short run."""
    changes = {key: value.format(data) if isinstance(value, str) else value for key, value in workload.changes.items()}
    changes |= {"train.batch_size": workload.batches[gpu] // workload.examples_per_row, "train.accumulation": 1}
    config = tfx_jax.override(tfx_jax.load_config(workload.config), changes | {"train.steps": workload.steps[gpu]})
    with tempfile.TemporaryDirectory() as workdir:
        tfx_jax.train(config, workdir)
        summary = json.loads(Path(workdir, "summary.json").read_text())
    stepping = summary["train_seconds"] - summary["valid_seconds"] - summary["save_seconds"]
    return summary["tokens_per_s"], summary["tokens"] / stepping


def generate(workload: Generation, data: Path, gpu: bool) -> tuple[float, float]:
    model, batch, new = tfx_jax.load(workload.model), workload.batches[gpu], NEW_TOKENS[gpu]
    options = dict(beams=workload.beams, temperature=0, min_new_tokens=new, max_new_tokens=new, no_repeat_ngram=0)
    seconds = []
    for _ in range(4):  # The first call compiles.
        started = time.perf_counter()
        model.generate([" ".join(["word"] * 30)] * batch, **options)
        seconds.append(time.perf_counter() - started)
    return (batch * new / statistics.median(seconds[1:]),) * 2


def run_peer(command: str, workload: Training | Generation, gpu: bool) -> float:
    flags = [workload.peer, f"--batch={workload.batches[gpu]}", *["--compile"] * gpu]
    if isinstance(workload, Training):
        flags = ["train", *flags]
    else:
        flags = ["generate", *flags, f"--beams={workload.beams}", f"--new-tokens={NEW_TOKENS[gpu]}"]
    printed = subprocess.run([*shlex.split(command), *flags], check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])["tokens_per_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--peer", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; medians are printed")
    flags, gpu = parser.parse_args(), shutil.which("nvidia-smi") is not None
    print(
        "| workload | batch | ours, tokens/s | steps alone | peer | ratio | ratio, steps alone |\n" + "| --- " * 7 + "|"
    )
    for name in flags.workloads:
        workload, rounds = WORKLOADS[name], []
        for _ in range(flags.rounds):
            # In a process of its own, so that JAX gives the device back before the peer needs it.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                ours = pool.submit(
                    train if isinstance(workload, Training) else generate, workload, flags.data, gpu
                ).result()
            rounds.append((*ours, run_peer(flags.peer, workload, gpu)))
        whole, steps, peer = map(statistics.median, zip(*rounds, strict=True))
        speeds = f"{whole:,.0f} | {steps:,.0f} | {peer:,.0f} | {whole / peer:.2f} | {steps / peer:.2f}"
        print(f"| {name} | {workload.batches[gpu]} | {speeds} |", flush=True)


if __name__ == "__main__":
    main()
