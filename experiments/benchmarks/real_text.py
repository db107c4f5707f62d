"""Published models on real sentences of mixed lengths: ours beside `transformers`, on the CPU.

    python experiments/benchmarks/real_text.py DATA [JOB ...]

DATA holds sst2/dev.tsv, mrpc/train.tsv, wmt14/newstest2014.en and wikitext2/test.txt.gz. Each side of each job is a
new process. `load` ends when the model is in memory, `command` when the work has been done once, imports and
compilation included, and `again` times the same work a second time. `transformers` pads to the longest in a batch,
and for inference is given its inputs sorted by length.
"""

import argparse
import gzip
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

MODELS = {
    "predict": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "translate": "google-t5/t5-small",
    "continue": "openai-community/gpt2",
    "perplexity": "openai-community/gpt2",
    "finetune": "google-bert/bert-base-uncased",
}


def inputs(job: str, data: Path) -> list[str]:
    if job == "perplexity":
        return [gzip.decompress((data / "wikitext2/test.txt.gz").read_bytes()).decode()[:26_000]]
    if job in ("translate", "continue"):
        lines = (data / "wmt14/newstest2014.en").read_text(encoding="utf-8").splitlines()
        return [f"translate English to German: {line}" for line in lines[:32]] if job == "translate" else lines[:16]
    if job == "predict":
        return [row.split("\t")[0] for row in (data / "sst2/dev.tsv").read_text(encoding="utf-8").splitlines()[1:]]
    return (data / "mrpc/train.tsv").read_text(encoding="utf-8-sig").splitlines()[:193]


def ours(job: str, texts: list[str], scratch: Path) -> Callable[[], Any]:
    import tfx_jax

    name, file, runs = (
        f"hf:{MODELS[job]}",
        scratch / ("rows.tsv" if job == "finetune" else "text.txt"),
        itertools.count(),
    )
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
        "continue": lambda: model.generate(texts, temperature=0, max_new_tokens=32),
        "perplexity": lambda: tfx_jax.evaluate(model, file),
    }[job]


def theirs(job: str, texts: list[str], scratch: Path) -> Callable[[], Any]:
    import torch
    import transformers as hf

    kind = {"translate": "Seq2SeqLM", "continue": "CausalLM", "perplexity": "CausalLM"}.get(
        job, "SequenceClassification"
    )
    model = getattr(hf, f"AutoModelFor{kind}").from_pretrained(MODELS[job])
    tokenizer = hf.AutoTokenizer.from_pretrained(MODELS[job], padding_side="left" if job == "continue" else "right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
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

    def windows() -> Any:
        return tokenizer(texts, return_tensors="pt").input_ids.split(1024, dim=1)

    return {
        "predict": lambda: [model(**batch).logits.softmax(-1) for batch in batches()],
        "translate": lambda: [model.generate(**batch, num_beams=4, max_new_tokens=64) for batch in batches()],
        "continue": lambda: [model.generate(**batch, do_sample=False, max_new_tokens=32) for batch in batches()],
        "perplexity": lambda: [model(window, labels=window).loss for window in windows()],
        "finetune": finetune,
    }[job]


def measure(side: str, job: str, data: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        work = {"ours": ours, "theirs": theirs}[side](job, inputs(job, data), Path(scratch))
        loaded = time.perf_counter()
        work()
        once = time.perf_counter()
        result = work()  # Our fine-tuning gives the seconds of its steps, as the peer neither loads nor saves here.
        return [loaded - started, once - started, result if isinstance(result, float) else time.perf_counter() - once]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--side", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.side:
        return print(json.dumps(measure(flags.side, flags.jobs[0], flags.data)))
    print("| job | load, s | command, s | again, s |\n| --- | --- | --- | --- |")
    for job in flags.jobs:
        commands = ([sys.executable, __file__, flags.data, job, f"--side={side}"] for side in ("ours", "theirs"))
        mine, peer = (json.loads(subprocess.check_output(command).splitlines()[-1]) for command in commands)
        cells = [f"{a:.1f} against {b:.1f} ({b / a:.2f}x)" for a, b in zip(mine, peer, strict=True)]
        print(f"| {job} | {' | '.join(['' if job == 'finetune' else cells[0], *cells[1:]])} |", flush=True)


if __name__ == "__main__":
    main()
