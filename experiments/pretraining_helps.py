"""Does pre-training help? A small encoder learns three tasks, with and without masked-LM pre-training.

    python experiments/pretraining_helps.py DATA [TASK ...]

DATA holds books_en/train-*, and sst2/, stsb/ and wnut17/ as their makers ship them. Pre-training reads the books, and
SST-2's training sentences without their labels. Both arms have the same model, tokenizer, labels and seeds. Each
arm's learning rate and each run's checkpoint are chosen on held-out training rows, and the scores are on dev.
"""

import argparse
import gzip
import json
import random
import statistics
from pathlib import Path

from ml_collections import ConfigDict

import tfx_jax

SEEDS, RATES, SST2_ROWS = 5, (3e-4, 1e-3, 3e-3), 4000
TASKS = {
    "sst2": ("classify", "sst2/train.tsv.gz", "sst2/dev.tsv"),
    "stsb": ("regress", "stsb/train.tsv", "stsb/dev.tsv"),
    "wnut17": ("tag", "wnut17/train.conll", "wnut17/dev.conll"),
}


def fine_tune(config: ConfigDict, rate: float, seed: int, workdir: Path) -> dict[str, float]:
    workdir = workdir / f"rate{rate}-seed{seed}"
    tfx_jax.train(tfx_jax.override(config, {"optimizer.learning_rate": rate, "seed": seed}), workdir)
    summary = json.loads((workdir / "summary.json").read_text())
    return {split: summary[split][config.train.best_metric] for split in ("valid", "test")}


def compare(task: str, data: Path, model: ConfigDict, workdir: Path) -> str:
    head, train, dev = TASKS[task][0], *(data / name for name in TASKS[task][1:])
    if task == "sst2":
        header, *rows = gzip.decompress(train.read_bytes()).decode().splitlines(keepends=True)
        train = workdir / "labelled.tsv"
        train.write_text("".join([header, *random.Random(0).sample(rows, SST2_ROWS)]), encoding="utf-8")
    cells = []
    for arm, init in {"scratch": None, "pre-trained": workdir / "pretrained"}.items():
        config = tfx_jax.load_config(f"finetune:{head}")
        config.model.update(model)
        files = {"data.train": train, "data.test": dev, "data.tokenizer": workdir / "pretrained/tokenizer.json"}
        tfx_jax.override(config, files | {"init": init, "model.dropout": 0.1, "data.length": 64, "train.epochs": 4})
        _, rate = max((fine_tune(config, rate, 0, workdir / task / arm)["valid"], rate) for rate in RATES)
        scores = [100 * fine_tune(config, rate, seed, workdir / task / arm)["test"] for seed in range(SEEDS)]
        cells.append(f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}")
    return f"| {task}, {config.train.best_metric} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--workdir", type=Path, default="runs/pretraining_helps")
    flags = parser.parse_args()

    pretraining = tfx_jax.load_config("roberta:mini")
    pretraining.data.train = {f"{flags.data}/books_en/train-*": 2, f"{flags.data}/sst2/train.tsv.gz": 1}
    pretraining.data.holdout = 0.01
    tfx_jax.train(pretraining, flags.workdir / "pretrained")
    print("| task | from scratch | pre-trained |\n| --- | --- | --- |")
    for task in flags.tasks:
        print(compare(task, flags.data, pretraining.model, flags.workdir), flush=True)


if __name__ == "__main__":
    main()
