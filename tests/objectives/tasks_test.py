"""With logits that copy the labels, each task must give back exactly what it was given, however long the text."""

import numpy as np
import pytest

from tests.support import build, prose
from tfx_jax.data.annotated import Answer
from tfx_jax.data.files import Record
from tfx_jax.errors import UserError
from tfx_jax.objectives.tag import entities
from tfx_jax.objectives.task import label_names


def perfect_logits(example, outputs):
    logits = np.zeros((len(example.tokens), outputs), np.float32)
    for column, (at, values) in enumerate(example.targets.values()):
        logits[at, values if "label" in example.targets else column] = 10
    return logits


@pytest.mark.parametrize("preset", ["bert", "gpt2"])
def test_every_word_is_tagged_exactly_once_in_a_text_of_any_length(preset):
    task, rng = build(preset, {"objective.name": "tag", "objective.labels": "O,B-x,I-x"}), np.random.default_rng(0)
    sentences = [[*prose(n, n).split(), "a" * 100, "end"] for n in (1, 3, 10, 60)]
    records = [Record((words, rng.choice(task.labels, len(words)).tolist()), "") for words in sentences]
    examples, decode = task.encode(records, labelled=True)
    assert max(len(example.tokens) for example in examples) == 32
    assert sum(len(example.targets["label"][0]) for example in examples) == sum(map(len, sentences))
    assert decode([perfect_logits(example, 3) for example in examples]) == [record.values[1] for record in records]


@pytest.mark.parametrize("preset", ["bert", "gpt2", "t5"])
def test_every_answer_is_within_reach_and_offsets_are_the_users(preset):
    task = build(preset, {"objective.name": "qa", "objective.qa.abstain": True, "data.length": 48})
    passage = f"Où  est 北京? {prose(0, 12)}  naïve 😀 end"
    words = [(word, i) for word in set(passage.split()) if (i := passage.rindex(word)) >= 0]
    records = [Record((passage, "Which?", answers), "") for answers in [*((Answer(*word),) for word in words), ()]]
    examples, decode = task.encode(records, labelled=True)
    outputs = [perfect_logits(example, 2) for example in examples]
    found = decode(outputs)
    assert [(p["answer"], p["start"]) for p in found] == [*words, ("", 0)]
    assert all(passage[p["start"] : p["end"]] == p["answer"] for p in found)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-a I-a O B-a B-a I-b", [("a", 0, 1), ("a", 3, 3), ("a", 4, 4), ("b", 5, 5)]),
        ("I-a I-a B-a O I-a", [("a", 0, 1), ("a", 2, 2), ("a", 4, 4)]),
        ("B-a E-a S-a I-a", [("a", 0, 1), ("a", 2, 2), ("a", 3, 3)]),
        ("NOUN NOUN O", [("NOUN", 0, 0), ("NOUN", 1, 1)]),
    ],
)
def test_entities_in_each_scheme(tags, expected):
    assert entities(tags.split()) == expected


def test_labels_by_name_or_index_and_the_place_of_an_unknown_one():
    task = build("bert", {"objective.name": "classify", "objective.labels": "no,yes"})
    assert [task.label_id(label, "") for label in ("Yes", " no ", "1")] == [1, 0, 1]
    assert label_names(["yes", "No ", "yes", "YES", "10", "9"]) == ("9", "10", "No", "yes")
    with pytest.raises(UserError, match=r"dev\.tsv:7: the label 'maybe'"):
        task.encode([Record(("text", "maybe"), "dev.tsv:7")], labelled=True)


def test_scores_take_decimal_commas_and_refuse_ambiguous_ones():
    task = build("bert", {"objective.name": "regress"})
    assert [task.target(score, "") for score in ("3,5", "0,125", "-2.5e1")] == [3.5, 0.125, -25]
    for bad in ("1,250", "high", "nan"):
        with pytest.raises(UserError, match="f:2"):
            task.target(bad, "f:2")
