"""Looking inside a model: the probability of each token, and everything that one text makes it compute."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from tfx_jax import runtime, sharding
from tfx_jax.batch import Batch
from tfx_jax.data.examples import Example, RowShape, collate
from tfx_jax.errors import require
from tfx_jax.layers.vocabulary import log_probability
from tfx_jax.objectives.base import Objective, Variables
from tfx_jax.objectives.causal import NextToken
from tfx_jax.objectives.seq2seq import TextToText
from tfx_jax.pipeline.running import hidden_states, in_blocks, rows_of, run


@dataclass(frozen=True)
class Trace:
    tokens: list[str]
    hidden: Float[np.ndarray, "layers+1 t d"]  # The input of each layer, then the output of the last.
    attention: Float[np.ndarray, "layers heads t t"]
    probabilities: Float[np.ndarray, "t outputs"]  # Of the next token, the masked token or the labels.
    cross_attention: Float[np.ndarray, "layers heads t s"] | None = None
    source: "Trace | None" = None  # The encoder of an encoder-decoder, which has no probabilities.


def score(
    objective: Objective, variables: Variables, texts: list[list[int]], sources: list[list[int]] | None
) -> list[Float[np.ndarray, " t"]]:
    require(isinstance(objective, NextToken), "Only a model that writes text can score it.")
    require(
        isinstance(objective, TextToText) == (sources is not None), "Give sources to a model that reads them, only."
    )
    if isinstance(objective, TextToText):
        pairs = zip(sources or [], texts, strict=True)
        examples = [objective.example(np.array(source, int), np.array(text, int)) for source, text in pairs]
    else:
        first = objective.tokenizer.as_prompt([])
        examples = [Example(np.array(first + ids[:-1]), {"next": (slice(len(ids)), ids)}) for ids in texts]
    return [scores for scores, _ in token_scores(objective, variables, examples)]


def token_scores(objective: Objective, variables: Variables, examples: list[Example]) -> list[tuple[Any, Any]]:
    """For each example's targets: their log-probabilities, and whether each is the likeliest token."""
    for example in examples:
        _check_length(objective, example)
    _, hidden = run(hidden_states, objective, variables, rows_of(examples, {"next": np.int32}), at="next")
    ids = np.concatenate([example.targets["next"][1] for example in examples]).astype(np.int32)
    results = in_blocks(_log_probabilities, objective, variables, np.concatenate(hidden), ids)
    return list(zip(*(np.split(result, np.cumsum([len(h) for h in hidden])[:-1]) for result in results), strict=True))


def trace(objective: Objective, variables: Variables, example: Example) -> Trace:
    _check_length(objective, example)
    shape = RowShape(len(example.tokens), 0 if example.source is None else len(example.source), {})
    traced = runtime.jit(_traced, static_argnums=0)
    probabilities, recorded = sharding.fetch(
        traced(objective, variables, collate([[example._replace(targets={})]], shape))
    )

    def of_stack(stack: dict[str, Any], tokens: Any, probabilities: Any, source: Trace | None = None) -> Trace:
        layers = [stack[f"layer_{i}"] for i in range(len(stack)) if f"layer_{i}" in stack]

        def weights(part: str) -> Any:
            found = [weights[0] for layer in layers for weights in layer.get(part, {}).get("weights", [])]
            return np.array(found) if found else np.zeros((0, 0, len(tokens), 0))

        return Trace(
            tokens=objective.tokenizer.spell(tokens),
            hidden=np.array(stack["hidden"], np.float32)[:, 0],
            attention=weights("attention"),
            probabilities=probabilities,
            cross_attention=weights("cross_attention") if source else None,
            source=source,
        )

    if example.source is None:
        return of_stack(recorded.get("decoder") or recorded["encoder"], example.tokens, probabilities)
    source = of_stack(recorded["encoder"], example.source, np.zeros((len(example.source), 0)))
    return of_stack(recorded["decoder"], example.tokens, probabilities, source)


def _check_length(objective: Objective, example: Example) -> None:
    model = objective.setting.model
    length = max(len(side) for side in (example.tokens, example.source) if side is not None)
    require(
        not model.positions.bounded or length <= (model.max_length or 0),
        f"A text has {length} tokens, but the model has {model.max_length} positions. Shorten it.",
    )


def _log_probabilities(objective: Objective, variables: Variables, hidden: Any, ids: Any) -> tuple[Any, Any]:
    logits = objective.network.bind(variables).logits(hidden)
    return log_probability(logits, ids), logits.argmax(-1) == ids


def _traced(objective: Objective, variables: Variables, batch: Batch) -> Any:
    logits, recorded = objective.network.apply(variables, batch.sequence, batch.source, mutable="trace")
    probabilities = jax.nn.softmax(logits[0]) if logits.ndim == 3 else jax.nn.sigmoid(logits[0, :, None])
    return probabilities, recorded["trace"]["backbone"]
