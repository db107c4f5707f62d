"""Published models on real sentences of mixed lengths. Run as `real_text.py JOB DATA`, it is the peer.

Each side's figure is its second time through the work. `transformers` pads to the longest in a batch, and for inference
is given its inputs sorted by length.
"""

import itertools
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MODELS = {
    "predict": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "translate": "google-t5/t5-small",
    "finetune": "google-bert/bert-base-uncased",
}


def inputs(job: str, data: Path) -> list[str]:
    if job == "translate":
        lines = (data / "wmt14/newstest2014.en").read_text(encoding="utf-8").splitlines()
        return [f"translate English to German: {line}" for line in lines[:32]]
    if job == "predict":
        return [row.split("\t")[0] for row in (data / "sst2/dev.tsv").read_text(encoding="utf-8").splitlines()[1:]]
    return (data / "mrpc/train.tsv").read_text(encoding="utf-8-sig").splitlines()[:193]


def ours(job: str, texts: list[str], scratch: Path) -> Callable[[], Any]:
    import tfx_jax

    name, file, runs = f"hf:{MODELS[job]}", scratch / "rows.tsv", itertools.count()
    file.write_text("\n".join(texts), encoding="utf-8")

    def finetune() -> float:
        changes = {"init": name, "data.train": file, "data.holdout": 0.001, "train.epochs": 1, "train.batch_size": 12}
        workdir = scratch / str(next(runs))
        tfx_jax.train(tfx_jax.override(tfx_jax.load_config("finetune:classify"), changes), workdir)
        summary = json.loads((workdir / "summary.json").read_text())
        return summary["train_seconds"] - summary["valid_seconds"] - summary["save_seconds"]

    if job == "finetune":
        return finetune
    model = tfx_jax.load(name)
    return {
        "predict": lambda: model.predict(texts),
        "translate": lambda: model.generate(texts, beams=4, max_new_tokens=64),
    }[job]


def theirs(job: str, texts: list[str], scratch: Path) -> Callable[[], Any]:
    import torch
    import transformers as hf

    kind = hf.AutoModelForSeq2SeqLM if job == "translate" else hf.AutoModelForSequenceClassification
    model, tokenizer = kind.from_pretrained(MODELS[job]), hf.AutoTokenizer.from_pretrained(MODELS[job])
    torch.set_grad_enabled(job == "finetune")

    def batches() -> Iterator[Any]:
        ordered = sorted(texts, key=len)
        return (tokenizer(ordered[i : i + 32], padding=True, return_tensors="pt") for i in range(0, len(texts), 32))

    def finetune() -> None:
        optimizer, rows = (
            torch.optim.AdamW(model.train().parameters(), fused=True),
            [row.split("\t") for row in texts[1:]],
        )
        for i in range(0, len(rows), 32):
            labels, _, _, first, second = map(list, zip(*rows[i : i + 32], strict=True))
            batch = tokenizer(first, second, padding=True, return_tensors="pt")
            model(**batch, labels=torch.tensor(list(map(int, labels)))).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return {
        "predict": lambda: [model(**batch).logits.softmax(-1) for batch in batches()],
        "translate": lambda: [model.generate(**batch, num_beams=4, max_new_tokens=64) for batch in batches()],
        "finetune": finetune,
    }[job]


def seconds(side: Callable[..., Any], job: str, data: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        work = side(job, inputs(job, data), Path(scratch))
        work()
        started = time.perf_counter()
        result = work()  # Our fine-tuning gives the seconds of its steps, as the peer neither loads nor saves here.
        return result if isinstance(result, float) else time.perf_counter() - started


if __name__ == "__main__":
    print(json.dumps({"seconds": seconds(theirs, sys.argv[1], Path(sys.argv[2]))}))
