"""The data path: tokenizing against the library's own speed, memory, a second start, and batches for each objective.

    python experiments/benchmarks/data_path.py DATA [SIZE ...]

DATA holds the files that are named below. A SIZE is a number of copies of the books, or `line` for one file of 1 GB
with no line break; `none` times the batches alone. Each size runs in new processes, with a cache of its own.
"""

import argparse
import dataclasses
import gzip
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import tfx_jax
from tfx_jax import config, loading, run_config
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.plan import Plan
from tfx_jax.data.tokenizer_training import make_tokenizer

TOKENIZER = "hf:openai-community/gpt2"
BOOKS = "books_en/train-*.jsonl.gz"
PRETRAINING = ("gpt2:small", "t5:base", "bart:base", "bert:base", "albert:base", "roberta:base", "electra:small")
SPECS = dict.fromkeys(PRETRAINING, "{0}/" + BOOKS) | {
    "transformer:multi30k": "{0}/multi30k/tok/train.en.gz,{0}/multi30k/tok/train.de.gz",
    "finetune:classify": "{0}/sst2/train.tsv.gz",
    "finetune:regress": "{0}/stsb/train.tsv",
    "finetune:tag": "{0}/wnut17/train.conll",
    "finetune:qa": "{0}/squad1/train-subset-v1.1.json.gz",
}


def config_of(name: str) -> Any:
    return config.from_mapping(run_config.RunConfig, tfx_jax.load_config(name))


def objective_of(name: str, corpus: Corpus | None = None) -> Any:
    """Translation gets its config's own tokenizer, as GPT-2's would make German sentences long and the job easy."""
    cfg = config_of(name)
    tokenizer = cfg.data.tokenizer if cfg.objective.name == "seq2seq" else TOKENIZER
    cfg = dataclasses.replace(cfg, objective=cfg.objective.fitted_to([] if corpus is None else corpus))
    return loading.make_objective(cfg, make_tokenizer(tokenizer, [corpus], cfg.objective.kind.needs))


def ready(spec: str) -> tuple[float, float, int]:
    """Seconds from a spec to its first batch, peak GiB, and tokens."""
    objective, started = objective_of(PRETRAINING[0]), time.perf_counter()
    parts = [objective.prepare(Corpus(spec, "text", part=part, holdout=0.01)) for part in ("kept", "held out")]
    Plan(parts[:1], [1], 32, 0).batch(0)
    seconds, status = time.perf_counter() - started, Path("/proc/self/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 2**20  # `getrusage` would count the parent's peak too.
    return seconds, peak, sum(int(part.sizes.sum()) for part in parts)


def library_speed(texts: list[str]) -> float:
    backend, tokens = objective_of(PRETRAINING[0]).tokenizer.backend, 0
    parts = [text[i : i + 16_384] for text in texts for i in range(0, len(text), 16_384)]
    started = time.perf_counter()
    for i in range(0, len(parts), 256):
        tokens += sum(map(len, backend.encode_batch_fast(parts[i : i + 256])))
    return tokens / (time.perf_counter() - started)


def batch_speed(name: str, spec: str) -> float:
    corpus = Corpus(spec, config_of(name).objective.kind.layout, limit=2 if name in PRETRAINING else None)
    plan = Plan([objective_of(name, corpus).prepare(corpus)], [1], 64, 0)
    started = time.process_time()
    return sum(plan.batch(step).num_tokens() for step in range(40)) / (time.process_time() - started)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_corpus(texts: list[str], size: str, folder: Path) -> Path:
    path = folder / ("line.txt" if size == "line" else "copies.jsonl")
    with path.open("w", encoding="utf-8") as file:
        while size == "line" and file.tell() < 10**9:
            file.writelines(" ".join(text.split()) + " " for text in texts)
        for copy in range(0 if size == "line" else int(size)):
            file.writelines(json.dumps({"text": f"{copy} {text}"}) + "\n" for text in texts)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("sizes", nargs="*", default=["1", "10", "line"])
    flags = parser.parse_args()
    lines = (gzip.decompress(path.read_bytes()).splitlines() for path in sorted(flags.data.glob(BOOKS)))
    texts = [json.loads(line)["text"] for file in lines for line in file]
    print("| objective of | tokens/s on one core |\n| --- | --- |")
    for name, spec in SPECS.items():
        print(f"| {name} | {batch_speed(name, spec.format(flags.data)):,.0f} |", flush=True)
    if flags.sizes == ["none"]:
        return
    library = apart(library_speed, texts[: len(texts) // 3])
    print("\n| size | tokens | seconds | of the library's speed | peak GiB | second start, s |\n" + "| --- " * 6 + "|")
    for size in flags.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["TFX_JAX_CACHE"], spec = scratch, str(write_corpus(texts, size, Path(scratch)))
            (seconds, peak, tokens), (again, _, _) = apart(ready, spec), apart(ready, spec)
        print(
            f"| {size} | {tokens:,} | {seconds:.0f} | {tokens / seconds / library:.0%} | {peak:.2f} | {again:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
