"""`predict`."""

import argparse
from pathlib import Path
from typing import Any

from tfx_jax.cli.inputs import load_model, read_input
from tfx_jax.cli.printing import one_line, print_json
from tfx_jax.data.files import Record, format_of
from tfx_jax.errors import require
from tfx_jax.objectives.answer import ExtractAnswer


def run(flags: argparse.Namespace) -> None:
    require(not (flags.input and flags.pair), "--pair goes with --text. In a file, give two --columns.")
    model = load_model(flags)
    texts, pairs, places = flags.text, flags.pair, None
    if flags.input:
        if isinstance(model.objective, ExtractAnswer) and format_of(Path(flags.input)) == "json":
            records = [Record(values[1::-1], place) for values, place in read_input(flags, "question")]
        else:
            records = read_input(flags)
        texts, places = [record.values[0] for record in records], [record.place for record in records]
        pairs = [record.values[1] for record in records if len(record.values) > 1] or None
    for result in model.predict(texts, pairs, embed=flags.embed, places=places):
        if flags.json or flags.embed:
            print_json(result)
        else:
            print(one_line(_readable(result)))


def _readable(result: dict[str, Any]) -> str:
    if "entities" in result:
        return "; ".join(f"{entity['text']} ({entity['label']})" for entity in result["entities"])
    if "masks" in result:
        return " | ".join(
            ", ".join(f"{c['token']} ({c['score']:.3f})" for c in m["candidates"]) for m in result["masks"]
        )
    answer = result.get("answer", result.get("label"))
    return f"{answer:.4f}" if isinstance(answer, float) else f"{answer}\t{result['score']:.3f}"
