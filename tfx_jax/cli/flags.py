"""The verbs and their flags."""

import argparse
import sys
from pathlib import Path
from typing import Any, NoReturn

from tfx_jax.config import field_notes
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.errors import UserError, require

_VERBS = {
    "train": "train a model, or resume its run (the default)",
    "generate": "continue prompts, or translate them",
    "predict": "fill masks, classify, tag, answer questions, or embed",
    "evaluate": "score a model on a data set",
    "export": "write a folder that `transformers` loads",
    "sweep": "run an experiment's arms over seeds, and say which differ from the baseline",
    "report": "write one HTML page about a run or a sweep",
    "inspect": "show a config's sizes and costs, and its examples as the model sees them",
    "check": "test that a config's model obeys the laws of its kind",
}
_TAKE_A_CONFIG = ("train", "sweep", "inspect", "check")
_DECODING = field_notes(DecodingConfig)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def program() -> str:
    return f"python {sys.argv[0]}" if Path(sys.argv[0]).name == "launch.py" else "tfx-jax"


def parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog=program(), description="Train, fine-tune and ablate Transformers.")
    chooser = parser.add_subparsers(dest="verb", required=True, metavar="VERB")
    verbs = {
        verb: chooser.add_parser(verb, help=text, description=text, allow_abbrev=False) for verb, text in _VERBS.items()
    }
    for verb, flags in verbs.items():
        if verb in _TAKE_A_CONFIG:
            flags.add_argument(
                "--config", required=True, metavar="FILE[:VARIANT]", help="a file, or a bundled one's name"
            )
            flags.epilog = "--config.KEY=VALUE sets any key of the config, as in --config.data.train=book.txt."
        elif verb != "report":
            flags.add_argument(
                "--model", required=True, metavar="M", help="a workdir, DIR@STEP, a Hugging Face folder, or hf:ID"
            )
            for axis in ("fsdp", "tensor"):
                flags.add_argument(f"--{axis}", type=int, metavar="N", help=f"splits the model as parallel.{axis} does")
            flags.add_argument("--dtype", choices=["float32", "bfloat16"], help="to compute in, as model.dtype says")
        flags.add_argument(
            "--import", dest="imports", action="append", default=[], metavar="MODULE", help="lets stored models use it"
        )
        flags.add_argument("--hosts", metavar="ADDRESS:PORT,I/N", help="this is host I of N; host 0 is at ADDRESS")
        flags.add_argument("--json", action="store_true", help="print one JSON object a line, and nothing else")

    train, generate, predict, evaluate = (verbs[verb] for verb in ("train", "generate", "predict", "evaluate"))
    sweep, report = verbs["sweep"], verbs["report"]
    train.add_argument("--workdir", metavar="DIR", help="by default under runs/, named after the config and overrides")
    sweep.add_argument("--workdir", metavar="DIR", help="by default under runs/, named after the experiment")
    sweep.add_argument("--data", default="data", metavar="DIR", help="what {data} stands for in the experiment's paths")
    sweep.add_argument("--shard", default="0/1", metavar="I/N", help="run only this part, as one of N jobs")
    sweep.add_argument("--dry_run", action="store_true", help="list the runs and their cost, and run none")
    report.add_argument("--workdir", required=True, metavar="DIR", help="of a run or a sweep")
    report.add_argument("--text", help="to sample from, and to draw attention maps for")
    verbs["inspect"].add_argument("--examples", type=int, default=3, metavar="N", help="how many to show")
    verbs["export"].add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    prompts, texts = (flags.add_mutually_exclusive_group(required=True) for flags in (generate, predict))
    prompts.add_argument("--prompt", action="append", metavar="TEXT", help="may be repeated")
    texts.add_argument("--text", action="append", help="may be repeated; for question answering, the question")
    predict.add_argument("--pair", action="append", metavar="TEXT", help="the second text, or the question's passage")
    predict.add_argument("--embed", action="store_true", help="give each token's contextual vector instead")
    for group in (prompts, texts):
        group.add_argument("--input", metavar="FILE", help="a text a line, or a table; gives one line for each")
    evaluate.add_argument("--data", required=True, metavar="SPEC", help="a file, folder, glob or source,target")
    evaluate.add_argument("--prefix", metavar="TEXT", help="put before each source")
    evaluate.add_argument("--limit", type=int, metavar="N", help="read only the first N examples")
    evaluate.add_argument("--stride", type=int, metavar="N", help="tokens between a language model's windows")
    evaluate.add_argument("--task", choices=["last_word", "choice", "generate"], help="for a language model")
    evaluate.add_argument(
        "--shots", type=int, default=0, metavar="K", help="solved examples to put before each question"
    )
    evaluate.add_argument("--choices", default="", metavar="A,B", help="the same answers for every row, in label order")
    words = ["13a", "zh", "intl", "char", "split"]
    evaluate.add_argument("--bleu_words", choices=words, help="how BLEU cuts words; `split` is for tokenised text")
    for flags in (generate, predict, evaluate):
        flags.add_argument(
            "--columns", default="", metavar="A,B", help="by name or number from 0, label or target last"
        )
        flags.add_argument("--header", choices=["true", "false"], help="whether a table's first row names its columns")
        flags.add_argument("--encoding", default="utf-8", help="of the files")
    for flags in (generate, evaluate):
        for name, note in _DECODING.items():
            flags.add_argument(f"--{name}", metavar="X", help=note)

    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help"):
        argv = ["train", *argv]
    overrides, rest, words_left = {}, [], iter(argv or ["--help"])
    for word in words_left:
        if word.startswith("--config.") and argv[0] in _TAKE_A_CONFIG:
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(words_left, "--")
            require(equals or not overrides[key].startswith("--"), f"{word} has no value. Write {word}=VALUE.")
        else:
            rest.append(word)
    return parser.parse_args(rest, argparse.Namespace(overrides=overrides))


def decoding_options(flags: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in _DECODING if getattr(flags, name) is not None}


def reading_options(flags: argparse.Namespace) -> dict[str, Any]:
    return {"columns": flags.columns, "header": flags.header, "encoding": flags.encoding}
