"""Does pre-training help? A small encoder learns SST-2 from few labels, with and without masked-LM pre-training.

    python experiments/pretraining_helps.py BOOKS_GLOB SST2_TRAIN SST2_DEV --workdir=runs/pretraining_helps

Pre-training reads the books and SST-2's training sentences without their labels. Both arms have the same model,
tokenizer, labels and seeds. Each arm's learning rate is chosen on held-out training rows, and the scores are on dev.
"""

import argparse
import gzip
import json
import random
import statistics
from pathlib import Path

from ml_collections import ConfigDict

import tfx_jax

LABELLED_ROWS, SEEDS, RATES = 4000, 5, (3e-4, 1e-3, 3e-3)


def fine_tune(config: ConfigDict, rate: float, seed: int, workdir: Path) -> dict[str, float]:
    workdir = workdir / f"rate{rate}-seed{seed}"
    tfx_jax.train(tfx_jax.override(config, {"optimizer.learning_rate": rate, "seed": seed}), workdir)
    summary = json.loads((workdir / "summary.json").read_text())
    return {split: summary[split]["accuracy"] for split in ("valid", "test")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("books", "train", "dev"):
        parser.add_argument(name)
    parser.add_argument("--workdir", type=Path, default="runs/pretraining_helps")
    flags = parser.parse_args()

    pretraining, pretrained = tfx_jax.load_config("roberta:mini"), flags.workdir / "pretrained"
    pretraining.data.train = {flags.books: 2, flags.train: 1}
    pretraining.data.holdout = 0.01
    tfx_jax.train(pretraining, pretrained)

    with (gzip.open if flags.train.endswith(".gz") else open)(flags.train, "rt", encoding="utf-8") as file:
        header, *rows = file
    labelled = flags.workdir / "labelled.tsv"
    labelled.write_text("".join([header, *random.Random(0).sample(rows, LABELLED_ROWS)]), encoding="utf-8")

    for arm, init in {"scratch": None, "pre-trained": pretrained}.items():
        config = tfx_jax.load_config("finetune:classify")
        config.model.update(pretraining.model)
        data = {"data.train": labelled, "data.test": flags.dev, "data.tokenizer": pretrained / "tokenizer.json"}
        tfx_jax.override(config, data | {"init": init, "model.dropout": 0.1, "data.length": 64, "train.epochs": 4})
        rate = max(RATES, key=lambda rate: fine_tune(config, rate, 0, flags.workdir / arm)["valid"])
        scores = [fine_tune(config, rate, seed, flags.workdir / arm)["test"] for seed in range(SEEDS)]
        spread = {"mean": statistics.mean(scores), "deviation": statistics.stdev(scores)}
        print(json.dumps({"arm": arm, "rate": rate, "accuracies": scores} | spread), flush=True)


if __name__ == "__main__":
    main()
