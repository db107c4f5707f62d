"""Our scores with published checkpoints, beside the published ones: the table in docs/hugging_face.md.

    python experiments/published_scores.py DATA [ROW ...]

DATA holds lambada/test.jsonl.gz, wikitext2/test.txt.gz, wmt14/newstest2014.{en,de}, sst2/dev.tsv,
squad1/dev-v1.1.json.gz, dialogsum/dev.jsonl, and GLUE's mrpc/ and rte/. `wikitext2_start` and `summaries`
need `transformers`. Finished rows are kept in the workdir, so the command can be stopped and repeated.
"""

import argparse
import functools
import gzip
import itertools
import json
import math
from pathlib import Path

import tfx_jax

GPT2 = "openai-community/gpt2"
Row = tuple[str, str, str]  # What is measured, ours, and the reference.


def lambada(flags: argparse.Namespace) -> Row:
    scores = tfx_jax.evaluate(tfx_jax.load(f"hf:{GPT2}"), flags.data / "lambada/test.jsonl.gz", task="last_word")
    ours = f"{scores['accuracy']:.2%}, {scores['perplexity']:.2f}"
    return "GPT-2, LAMBADA: accuracy, perplexity", ours, "32.56%, 40.06"


def wikitext2(flags: argparse.Namespace) -> Row:
    perplexity = tfx_jax.evaluate(tfx_jax.load(f"hf:{GPT2}"), flags.data / "wikitext2/test.txt.gz")["perplexity"]
    return "GPT-2, WikiText-2: perplexity by token, in windows of 1,024", f"{perplexity:.2f}", "29.41 (detokenised)"


def wikitext2_start(flags: argparse.Namespace) -> Row:
    import torch
    import transformers as hf

    text, path = (
        gzip.decompress((flags.data / "wikitext2/test.txt.gz").read_bytes()).decode()[:100_000],
        flags.workdir / "start.txt",
    )
    path.write_text(text, encoding="utf-8")
    ours = tfx_jax.evaluate(tfx_jax.load(f"hf:{GPT2}"), path)["perplexity"]
    model, tokenizer = hf.GPT2LMHeadModel.from_pretrained(GPT2), hf.AutoTokenizer.from_pretrained(GPT2)
    stream = torch.tensor([50256, *tokenizer(text).input_ids, 50256])
    with torch.no_grad():
        total = sum(
            torch.nn.functional.cross_entropy(model(inputs[None]).logits[0], targets, reduction="sum").item()
            for inputs, targets in zip(stream[:-1].split(1024), stream[1:].split(1024), strict=True)
        )
    theirs = f"{math.exp(total / (len(stream) - 1)):.3f} (`transformers`)"
    return "The same, on its first 100,000 characters", f"{ours:.3f}", theirs


def newstest(flags: argparse.Namespace) -> Row:
    pairs, prefix = (
        ",".join(str(flags.data / f"wmt14/newstest2014.{side}") for side in ("en", "de")),
        "translate English to German: ",
    )
    search = dict(beams=4, early_stopping="eager")  # What its config gives for translation.
    scores = tfx_jax.evaluate(tfx_jax.load("hf:google-t5/t5-small"), pairs, prefix=prefix, limit=100, **search)
    return "T5-small, first 100 lines of newstest2014: BLEU with 4 beams", f"{scores['bleu']:.2f}", "20.67"


def sst2(flags: argparse.Namespace) -> Row:
    model = tfx_jax.load("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    return (
        "DistilBERT, SST-2 dev: accuracy",
        f"{tfx_jax.evaluate(model, flags.data / 'sst2/dev.tsv')['accuracy']:.2%}",
        "91.06%",
    )


def squad(flags: argparse.Namespace) -> Row:
    model = tfx_jax.load("hf:distilbert/distilbert-base-cased-distilled-squad")
    scores = tfx_jax.evaluate(model, flags.data / "squad1/dev-v1.1.json.gz")
    ours = f"{100 * scores['exact_match']:.2f}, {100 * scores['f1']:.2f}"
    return "DistilBERT, SQuAD 1.1 dev: exact match, F1", ours, "79.60, 87.00 (its model card)"


def summaries(flags: argparse.Namespace) -> Row:
    import transformers

    name = "facebook/bart-large-cnn"
    with (flags.data / "dialogsum/dev.jsonl").open(encoding="utf-8") as file:
        texts = [json.loads(line)["dialogue"] for line in itertools.islice(file, 4)]
    ours = tfx_jax.load(f"hf:{name}").generate(texts)
    model, tokenizer = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    outputs = model.generate(**tokenizer(texts, return_tensors="pt", padding=True))
    theirs = tokenizer.batch_decode(outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    same = sum(a == b.strip() for a, b in zip(ours, theirs, strict=True))
    return "BART-large-CNN, DialogSum: summaries equal to `transformers`'", f"{same} of {len(texts)}", ""


def glue(task: str, rows: int, published: str, flags: argparse.Namespace) -> Row:
    """`rows` of 128 tokens hold about the published batch of 32 pairs."""
    changes = {
        "init": "hf:google-bert/bert-base-uncased",
        "data.train": flags.data / task / "train.tsv",
        "data.valid": flags.data / task / "dev.tsv",
        "model.dtype": "bfloat16",
        "train.batch_size": rows,
        "train.best_metric": None,  # The last checkpoint is scored, so dev chooses nothing.
        "train.eval_every": 1000,
        "optimizer.learning_rate": 2e-5,
        "optimizer.warmup_steps": 0,
        "optimizer.weight_decay": 0,
    }
    tfx_jax.train(tfx_jax.override(tfx_jax.load_config("finetune:classify"), changes), flags.workdir / task)
    accuracy = json.loads((flags.workdir / task / "summary.json").read_text())["valid"]["accuracy"]
    return f"BERT-base fine-tuned here, {task.upper()} dev: accuracy, one seed", f"{accuracy:.2%}", published


ROWS = {row.__name__: row for row in (lambada, wikitext2, wikitext2_start, newstest, sst2, squad, summaries)} | {
    "mrpc": functools.partial(glue, "mrpc", 12, "84.07%"),
    "rte": functools.partial(glue, "rte", 16, "65.70%"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--workdir", type=Path, default="runs/published_scores")
    flags = parser.parse_args()
    flags.workdir.mkdir(parents=True, exist_ok=True)
    print("| what | ours | reference |\n| --- | --- | --- |")
    for name in flags.rows:
        if not (result := flags.workdir / f"{name}.json").exists():
            result.write_text(json.dumps(tfx_jax.variant(ROWS, name, "row")(flags)))
        print(f"| {' | '.join(json.loads(result.read_text()))} |", flush=True)


if __name__ == "__main__":
    main()
