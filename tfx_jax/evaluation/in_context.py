"""Tasks that a language model is asked rather than trained for, after some solved examples (Brown et al. 2020)."""

import dataclasses
import string
from typing import Any, NamedTuple

import numpy as np

from tfx_jax.console import say_once
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Example
from tfx_jax.data.files import Record
from tfx_jax.errors import UserError, require
from tfx_jax.evaluation.text_metrics import generation_metrics
from tfx_jax.metrics import perplexity
from tfx_jax.objectives.seq2seq import TextToText
from tfx_jax.pipeline.insight import token_scores
from tfx_jax.pipeline.model import Model


class Question(NamedTuple):
    context: str
    answers: tuple[str, ...]  # The right one, or all that it is chosen among.
    right: int
    place: str


def ask(
    model: Model,
    task: str,
    corpus: Corpus,
    shots: int,
    choices: tuple[str, ...],
    bleu_words: str | None,
    options: dict[str, Any],
) -> dict[str, Any]:
    """The solved examples are other rows of the same data, drawn anew for each question."""
    generator = model.generator(**{"temperature": 0, "max_new_tokens": 64} | options)
    pool = [
        _question(task, record, choices) for record in (dataclasses.replace(corpus, limit=None) if shots else corpus)
    ]
    require(0 <= shots < len(pool), f"shots is {shots}, but {corpus} has only {len(pool) - 1} other examples.")
    questions, rng, prompts = pool[: corpus.limit], np.random.default_rng(generator.cfg.seed), []
    for index, question in enumerate(questions):
        solved = [pool[i + (i >= index)] for i in rng.choice(len(pool) - 1, shots, replace=False)] if shots else []
        prompts.append("\n\n".join([*(f"{q.context} {q.answers[q.right]}" for q in solved), question.context]))
    contexts = [encoding.ids for encoding in model.tokenizer.encode_all(prompts)]
    metrics: dict[str, Any] = {"examples": len(questions)}

    if task == "generate":
        contexts = _fitted(model, contexts, [generator.cfg.max_new_tokens or 0] * len(contexts))
        outputs = [text.strip().partition("\n")[0] for text in generator.texts(contexts, [q.place for q in questions])]
        return metrics | generation_metrics(outputs, [question.answers[0] for question in questions], bleu_words)

    scores = iter(_answer_scores(model, contexts, questions))
    by_question = [[next(scores) for _ in question.answers] for question in questions]
    if task == "last_word":
        loss = -float(np.mean([log_probability for ((log_probability, _),) in by_question]))
        accuracy = float(np.mean([greedy for ((_, greedy),) in by_question]))
        return metrics | {"loss": loss, "perplexity": perplexity(loss), "accuracy": accuracy}
    for name, size in {"accuracy": lambda text: 1, "accuracy_per_byte": lambda text: len(text.encode()) + 1}.items():
        picks = [
            np.argmax([score / size(text) for (score, _), text in zip(found, question.answers, strict=True)])
            == question.right
            for found, question in zip(by_question, questions, strict=True)
        ]
        metrics[name] = float(np.mean(picks))
    return metrics


def _question(task: str, record: Record, choices: tuple[str, ...]) -> Question:
    (text, *rest), place = record
    if task == "last_word":
        context, _, word = text.rstrip().rpartition(" ") if isinstance(text, str) else ("", "", "")
        require(context, f"{place}: has no word before its last. Give a passage a record, as in a .jsonl file.")
        return Question(context, (word,), 0, place)
    if task == "generate":
        return Question(f"{text} =", (rest[0],), 0, place)
    *given, label = rest
    if choices:
        text = "\n".join([text, *given])
    answers = choices or (given[0] if len(given) == 1 and isinstance(given[0], tuple) else tuple(given))
    require(len(answers) > 1, f"{place}: has no choices. Name their columns, or give the same for all with --choices.")
    # A number is always a place, even among answers that are numbers.
    for names in (list(map(str, range(len(answers)))), answers, string.ascii_uppercase[: len(answers)]):
        if label in list(names):
            return Question(text, answers, names.index(label), place)
    raise UserError(f"{place}: the label {label!r} is none of the choices, their numbers from 0, or their letters.")


def _answer_scores(model: Model, contexts: list[list[int]], questions: list[Question]) -> list[tuple[float, bool]]:
    """For every answer: its log-probability, and whether greedy decoding would write it."""
    objective, tokenizer = model.objective, model.tokenizer
    space = "" if isinstance(objective, TextToText) else " "
    texts = [space + text for question in questions for text in question.answers]
    answers = [encoding.ids for encoding in tokenizer.encode_all(texts, continued=bool(space))]
    contexts = [context for context, question in zip(contexts, questions, strict=True) for _ in question.answers]
    examples = []
    for context, answer in zip(_fitted(model, contexts, list(map(len, answers))), answers, strict=True):
        if isinstance(objective, TextToText):
            examples.append(objective.example(np.array(context, int), np.array(answer, int)))
        else:
            tokens = np.array(tokenizer.as_prompt(context) + answer[:-1])
            examples.append(Example(tokens, {"next": (slice(len(tokens) - len(answer), None), answer)}))
    return [(scores.sum(), greedy.all()) for scores, greedy in token_scores(objective, model.variables, examples)]


def _fitted(model: Model, contexts: list[list[int]], answer_lengths: list[int]) -> list[list[int]]:
    """Without their beginnings, where the model has too few positions."""
    cfg = model.objective.setting.model
    frame = 2 * model.tokenizer.frame_size() if isinstance(model.objective, TextToText) else 0
    rooms = [max((cfg.max_length or 0) - frame - length * (not cfg.has_source), 1) for length in answer_lengths]
    if cut := sum(len(context) > room for context, room in zip(contexts, rooms, strict=True)):
        say_once(
            f"{cut} of {len(contexts)} prompts lost their beginning, to fit the model's {cfg.max_length} positions."
        )
    return [context[-room:] for context, room in zip(contexts, rooms, strict=True)]
