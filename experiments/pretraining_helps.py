"""Does pre-training help? A small encoder learns three tasks, with and without masked-LM pre-training.

    python experiments/pretraining_helps.py DATA [TASK ...]

DATA holds books_en/train-*, and sst2/, stsb/ and wnut17/ as their makers ship them. Pre-training reads the books, and
SST-2's training sentences without their labels. Both arms have the same model, tokenizer, labels and seeds. Each
arm's learning rate and each run's checkpoint are chosen on held-out training rows, and the scores are on dev.
"""

import argparse
import gzip
import random
from pathlib import Path

from ml_collections import ConfigDict

import tfx_jax

SST2_ROWS = 4000
TASKS = {
    "sst2": ("classify", "sst2/train.tsv.gz", "sst2/dev.tsv"),
    "stsb": ("regress", "stsb/train.tsv", "stsb/dev.tsv"),
    "wnut17": ("tag", "wnut17/train.conll", "wnut17/dev.conll"),
}


def fine_tuning(task: str, data: Path, model: ConfigDict, workdir: Path) -> tfx_jax.Experiment:
    head, train, dev = TASKS[task][0], *(data / name for name in TASKS[task][1:])
    if task == "sst2":
        header, *rows = gzip.decompress(train.read_bytes()).decode().splitlines(keepends=True)
        train = workdir / "labelled.tsv"
        train.write_text("".join([header, *random.Random(0).sample(rows, SST2_ROWS)]), encoding="utf-8")
    base = tfx_jax.load_config(f"finetune:{head}")
    base.model.update(model)
    files = {"data.train": train, "data.test": dev, "data.tokenizer": workdir / "pretrained/tokenizer.json"}
    settings = {"model.dropout": 0.1, "data.length": 64, "train.epochs": 4, "optimizer.learning_rate": 1e-3}
    return tfx_jax.Experiment(
        base=tfx_jax.override(base, files | settings),
        arms={"from scratch": {}, "pre-trained": {"init": workdir / "pretrained"}},
        metric=base.train.best_metric,
        rate_factors=(0.3, 1, 3),
    )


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
    for task in flags.tasks:
        tfx_jax.sweep(fine_tuning(task, flags.data, pretraining.model, flags.workdir), flags.workdir / task)
        print(task, (flags.workdir / task / "results.md").read_text(encoding="utf-8"), sep="\n\n", flush=True)


if __name__ == "__main__":
    main()
