"""What a run's model makes of a text, and where it looks."""

import base64
from typing import Any

import numpy as np

from tfx_jax.console import say_once
from tfx_jax.errors import UserError, require
from tfx_jax.loading import load
from tfx_jax.objectives.answer import ExtractAnswer
from tfx_jax.objectives.causal import NextToken
from tfx_jax.objectives.masked import Masked
from tfx_jax.objectives.task import Task
from tfx_jax.pipeline.insight import Trace
from tfx_jax.pipeline.model import Model
from tfx_jax.splits import sample_inputs
from tfx_jax.workdir import Workdir

_MOST_TOKENS = 128  # On a side of a map.


def look_inside(run: Workdir, text: str | None) -> dict[str, Any]:
    try:
        model, record = load(run.path), run.read()
        assert record is not None
        inputs = [text] if text else sample_inputs(record.config, model)
    except UserError as error:  # Its data has moved, or it needs --import. The rest of the page stands.
        say_once(f"No sample or maps: {error}")
        return {"input": "", "output": str(error)}
    count = len(model.tokenizer.encode(text or ""))
    require(count <= _MOST_TOKENS, f"--text has {count} tokens, and a map can show {_MOST_TOKENS}. Shorten it.")
    output = _output(model, inputs)
    trace = model.trace(text or _opening(model, inputs[0]), _opening(model, output))
    return {"input": "\n".join(inputs), "output": output, "maps": _maps(trace)}


def _opening(model: Model, text: str) -> str:
    """As much as a map and the model's positions have room for, with the tokens that frame it."""
    room = min(_MOST_TOKENS, (model.objective.setting.model.max_length or 0) - model.tokenizer.frame_size())
    return model.tokenizer.show(model.tokenizer.encode(text, specials=True)[:room])


def _output(model: Model, inputs: list[str]) -> str:
    objective = model.objective
    if isinstance(objective, NextToken):
        return model.generate(inputs[0])[0]
    if isinstance(objective, ExtractAnswer):
        return model.predict(*inputs)[0]["answer"] if len(inputs) == 2 else ""
    if isinstance(objective, Task) or (isinstance(objective, Masked) and model.tokenizer.mask_text in inputs[0]):
        found = model.predict(*inputs)[0]
        return "; ".join(f"{name}: {found[name]}" for name in ("token", "label", "score", "entities") if name in found)
    return ""


def _maps(trace: Trace) -> list[dict[str, Any]]:
    maps: dict[str, Any] = {"self-attention": (trace.tokens, trace.tokens, trace.attention)}
    if source := trace.source:
        written = [*trace.tokens[1:], "(end)"]
        maps = {
            "cross-attention, by the token being written": (written, source.tokens, trace.cross_attention),
            "encoder self-attention": (source.tokens, source.tokens, source.attention),
            "decoder self-attention": maps["self-attention"],
        }
    return [
        {"title": title, "queries": queries, "keys": keys, "shape": weights.shape, "weights": _as_bytes(weights)}
        for title, (queries, keys, weights) in maps.items()
        if weights.size
    ]


def _as_bytes(weights: np.ndarray) -> str:
    return base64.b64encode(np.rint(255 * np.clip(weights, 0, 1)).astype(np.uint8).tobytes()).decode()
