import math

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer

import tfx_jax
from tests.support import prose, random_model, write_jsonl
from tfx_jax.evaluation.label_metrics import entity_metrics
from tfx_jax.evaluation.text_metrics import generation_metrics, squad_metrics


@pytest.fixture(scope="module")
def model():
    return random_model()


def log_probability(model, ids, scored):
    """Of the last `scored` tokens, from one plain forward pass."""
    logits = np.array(model.module.apply({"params": model.params}, tfx_jax.Sequence.of([ids[:-1]])), float)[0]
    return (logits[np.arange(len(logits)), ids[1:]] - np.logaddexp.reduce(logits, -1))[-scored:].sum()


def test_validation_counts_every_token_once_with_the_last_partial_batch(model, tmp_path):
    text, eos = prose(0, 140) + "é", model.tokenizer.eos
    (tmp_path / "text.txt").write_text(text, encoding="utf-8")
    stream = [eos, *model.tokenizer.encode(text), eos]
    assert len(stream) > 2048 and len(stream) % 32 != 1
    windows = [stream[start : start + 33] for start in range(0, len(stream) - 1, 32)]
    total = -sum(log_probability(model, window, len(window) - 1) for window in windows)
    metrics = tfx_jax.evaluate(model, tmp_path / "text.txt")
    assert metrics["tokens"] == len(stream) - 1
    assert metrics["loss"] == pytest.approx(total / (len(stream) - 1), rel=1e-5)
    assert metrics["perplexity"] == pytest.approx(math.exp(metrics["loss"]))
    assert metrics["bits_per_byte"] == pytest.approx(total / math.log(2) / len(text.encode()), rel=1e-5)


def test_last_word_and_choice_score_the_answer_after_its_context_and_shots(model, tmp_path):
    encode = model.tokenizer.encode
    texts = write_jsonl(tmp_path / "texts.jsonl", [{"text": "a cat sat"}, {"text": "an old dog"}])
    for shots, prompts in enumerate(
        [["a cat sat", "an old dog"], ["an old dog\n\na cat sat", "a cat sat\n\nan old dog"]]
    ):
        expected = -np.mean([log_probability(model, encode(prompt), 4) for prompt in prompts])
        assert tfx_jax.evaluate(model, texts, task="last_word", shots=shots)["loss"] == pytest.approx(
            expected, rel=1e-5
        )

    choices = ["cat", "dog", "mat"]
    best = [int(np.argmax([log_probability(model, encode(f"{q} {c}"), 4) for c in choices])) for q in "abcd"]
    labels = [best[0], choices[best[1]], "ABC"[best[2]], (best[3] + 1) % 3]
    rows = [{"question": q, "choices": choices, "label": label} for q, label in zip("abcd", labels, strict=True)]
    assert tfx_jax.evaluate(model, write_jsonl(tmp_path / "quiz.jsonl", rows), task="choice")["accuracy"] == 0.75


def test_squad_scores_follow_the_official_rules():
    outputs = ["The  Eiffel Tower!", "big red barn", "", "something"]
    references = [["Paris", "eiffel tower"], ["a red house"], [], []]
    assert squad_metrics(outputs, references) == {"exact_match": 0.5, "f1": pytest.approx((1 + 0.4 + 1 + 0) / 4)}


def test_an_entity_counts_only_when_whole():
    metrics = entity_metrics([["B-a", "O", "B-b"], ["B-a", "B-b"]], [["B-a", "I-a", "B-b"], ["B-a", "O"]])
    assert metrics == {"precision": 2 / 4, "recall": 2 / 3, "f1": pytest.approx(4 / 7)}


def test_rouge_is_the_librarys_on_english():
    output, reference = "The cats were running home, in 2024.", "A cat runs to its home_town (in 2024)"
    theirs = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True).score(reference, output)
    ours = generation_metrics([output], [reference])
    assert all(ours[name] == pytest.approx(100 * score.fmeasure) for name, score in theirs.items())
    assert "tok:13a" in ours["bleu_signature"]


@pytest.mark.parametrize(("start", "words"), [("我今天很高兴见到", "zh"), ("きょう会えるのは", "char")])
def test_references_without_spaces_are_scored_by_character(start, words):
    metrics = generation_metrics([start + "他"], [start + "你"])
    assert f"tok:{words}" in metrics["bleu_signature"]
    assert metrics["bleu"] == pytest.approx(100 * (8 / 9 * 7 / 8 * 6 / 7 * 5 / 6) ** 0.25)
    assert metrics["rouge1"] == pytest.approx(100 * 8 / 9)
