"""What a model's head says about users' texts. Offsets count characters of those texts."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import regex

from tfx_jax.batch import Batch
from tfx_jax.data.examples import Example
from tfx_jax.data.files import Record
from tfx_jax.errors import UserError, require
from tfx_jax.objectives.answer import ExtractAnswer
from tfx_jax.objectives.base import Objective, Variables
from tfx_jax.objectives.masked import Masked
from tfx_jax.objectives.replaced_token import ReplacedToken
from tfx_jax.objectives.tag import Tag, entities
from tfx_jax.objectives.task import Task
from tfx_jax.pipeline.running import hidden_states, in_blocks, rows_of, run

Prediction = dict[str, Any]

# Words as tagged corpora cut them: links, handles and tags whole, clitics apart, and each Chinese character alone.
_WORD = regex.compile(r"(?V1)https?://\S+|(?<=\w)['’](?:s|re|ve|ll|d|m|t)\b|[@#]?[\w--\p{Han}]+|(?=\S)\X")
_CANDIDATES = 5


def predict(objective: Objective, variables: Variables, inputs: list[Record]) -> list[Prediction]:
    """Each input is a text or a pair of texts. For a question, the pair is its passage."""
    if isinstance(objective, ExtractAnswer):
        for values, place in inputs:
            require(len(values) == 2, f"{place}: a question needs its passage. Give it as the pair.")
        return _run_task(objective, variables, [Record(values[::-1], place) for values, place in inputs])
    if isinstance(objective, Tag):
        return _tag(objective, variables, inputs)
    if isinstance(objective, Task):
        return _run_task(objective, variables, inputs)
    if isinstance(objective, ReplacedToken) and "generator" not in variables["params"]:
        raise UserError("This ELECTRA has no generator, so it cannot fill masks. Fine-tune it, or use --embed.")
    require(isinstance(objective, Masked), "This model has no head that predicts. Use generate, or --embed.")
    return _fill_masks(objective, variables, inputs)


def embed(objective: Objective, variables: Variables, inputs: list[Record]) -> list[Prediction]:
    """The last layer's vector for each token of the first text, and their mean."""
    examples, encodings, starts = _framed(objective, inputs)
    _, outputs = run(hidden_states, objective, variables, rows_of(examples))
    results = []
    for record, encoding, start, hidden in zip(inputs, encodings, starts, outputs, strict=True):
        vectors, text = hidden[start : start + len(encoding.ids)], record.values[0]
        tokens = [{"text": text[low:high], "start": low, "end": high} for low, high in encoding.offsets]
        results.append({"tokens": tokens, "vectors": vectors, "mean": (vectors if len(vectors) else hidden).mean(0)})
    return results


def task_forward(task: Task, variables: Variables, batch: Batch) -> tuple[Any, Any]:
    logits = task.network.apply(variables, batch.sequence, batch.source)
    return (task.sums(logits, batch), batch.counts()) if batch.targets else (), logits  # type: ignore[arg-type]


def _run_task(task: Task, variables: Variables, records: list[Record]) -> list[Any]:
    examples, decode = task.encode(records, labelled=False)
    return decode(run(task_forward, task, variables, rows_of(examples))[1])


def _tag(task: Tag, variables: Variables, inputs: list[Record]) -> list[Prediction]:
    texts = [record.values[0] for record in inputs]
    words = [list(_WORD.finditer(text)) for text in texts]
    records = [
        Record(([word[0] for word in found],), record.place) for found, record in zip(words, inputs, strict=True)
    ]
    results = []
    for text, found, tags in zip(texts, words, _run_task(task, variables, records), strict=True):
        spans = [(label, found[first].start(), found[last].end()) for label, first, last in entities(tags)]
        results.append({"entities": [dict(label=label, text=text[a:b], start=a, end=b) for label, a, b in spans]})
    return results


def _fill_masks(objective: Objective, variables: Variables, inputs: list[Record]) -> list[Prediction]:
    """Each text's first mask at the top level, and all of them under "masks"."""
    tokenizer, (examples, _, _) = objective.tokenizer, _framed(objective, inputs)
    for example, (values, place) in zip(examples, inputs, strict=True):
        require(
            tokenizer.mask in example.tokens or not values[0].strip(),
            f"{place}: has no {tokenizer.mask_text}. Put one at the gap.",
        )
    _, outputs = run(_masked_hidden, objective, variables, rows_of(examples))
    at_masks = [hidden[example.tokens == tokenizer.mask] for example, hidden in zip(examples, outputs, strict=True)]
    rankings = zip(*in_blocks(_best_tokens, objective, variables, np.concatenate(at_masks)), strict=True)
    results = []
    for found in at_masks:
        masks = []
        for scores, ids in itertools.islice(rankings, len(found)):
            ranked = [dict(token=tokenizer.show([i]).strip(), score=float(p)) for i, p in zip(ids, scores, strict=True)]
            masks.append(ranked[0] | {"candidates": ranked})
        results.append((masks[0] if masks else {"token": "", "score": 0.0, "candidates": []}) | {"masks": masks})
    return results


def _framed(objective: Objective, inputs: list[Record]) -> tuple[list[Example], list[Any], list[int]]:
    """Each input as an example, with its first text's encoding and place in the example."""
    tokenizer, positions = objective.tokenizer, objective.setting.model.max_length or 0
    encodings = iter(tokenizer.encode_all([text for r in inputs for text in r.values], specials=True, offsets=True))
    examples, firsts, starts = [], [], []
    for values, place in inputs:
        parts = [next(encodings) for _ in values]
        framed = tokenizer.frame(*(part.ids for part in parts))
        require(
            len(framed.tokens) <= positions,
            f"{place}: has {len(framed.tokens)} tokens, but the model has {positions} positions. Shorten it.",
        )
        examples.append(Example(framed.tokens, type_ids=framed.type_ids))
        firsts.append(parts[0])
        starts.append(framed.starts[0])
    return examples, firsts, starts


def _masked_hidden(objective: Masked, variables: Variables, batch: Batch) -> tuple[Any, Any]:
    return (), objective.masked_hidden(objective.network.bind(variables), batch.sequence).astype(jnp.float32)


def _best_tokens(objective: Objective, variables: Variables, hidden: Any) -> Any:
    features, vocabulary = objective.network.bind(variables).features(hidden)
    return jax.lax.top_k(jax.nn.softmax(vocabulary.logits(features)), _CANDIDATES)
