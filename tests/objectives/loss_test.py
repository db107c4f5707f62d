"""Packing and padding change no objective's loss or gradient."""

import dataclasses
import json

import jax
import numpy as np
import pytest

from tests.support import assert_trees_close, build, corpus_of, prose, random_variables, write_jsonl
from tfx_jax.batch import already_summed
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import collate
from tfx_jax.data.plan import Rows

KEYS = {"noise": jax.random.key(0)}
LABELS = {"objective.labels": "a,b"}
CASES = {
    "transformer": ("transformer", {}),
    "t5": ("t5", {}),
    "bart": ("bart", {}),
    "span_on_prefix_lm": ("llama", {"objective.name": "span", "model.architecture": "prefix_lm"}),
    "bert": ("bert", {}),
    "classify_by_encoder": ("bert", {"objective.name": "classify"} | LABELS),
    "classify_by_both": ("bart", {"objective.name": "classify"} | LABELS),
    "answer_by_decoder": ("gpt2", {"objective.name": "qa"}),
}


def corpus_for(objective, folder):
    texts = [prose(seed, 2, words=(1, 2)) for seed in range(6)]
    if objective.layout == "text":
        return corpus_of(folder, texts)
    if objective.layout == "question":
        qas = [
            {"context": t, "qas": [{"question": "?", "answers": [{"text": t[1:3], "answer_start": 1}]}]} for t in texts
        ]
        (folder / "qa.json").write_text(json.dumps({"data": [{"paragraphs": qas}]}))
        return Corpus(str(folder / "qa.json"), "question")
    rows = [
        {"text": text, "target": "ab"[i % 2] * (1 if objective.layout == "labelled" else i + 1)}
        for i, text in enumerate(texts)
    ]
    return Corpus(write_jsonl(folder / "rows.jsonl", rows), objective.layout)


def loss_function(objective):
    def loss(variables, batch):
        return objective.means(objective.apply(variables, batch, KEYS)[0], batch.counts())["loss"]

    return jax.jit(jax.value_and_grad(loss))


@pytest.mark.parametrize("name", CASES)
def test_a_packed_batch_equals_its_examples_one_by_one(name, tmp_path):
    objective = build(CASES[name][0], CASES[name][1] | {"data.length": 64, "model.num_layers": 1})
    rows, shape = Rows(objective.prepare(corpus_for(objective, tmp_path))), objective.row_shape
    packed = [rows.make(row) for row in range(len(rows))]
    alone = [[example] for row in packed for example in row]
    assert len(packed) < len(alone) == 6

    variables, loss = random_variables(objective), loss_function(objective)
    spoiled = collate(packed + [[]] * (6 - len(packed)), shape)
    for side in filter(None, (spoiled.sequence, spoiled.source)):
        side.tokens[~side.real] = 77
    expected = loss(variables, collate(alone, shape))
    assert expected[0] > 0
    assert_trees_close(loss(variables, spoiled), expected)
    assert all((np.array(leaf) == 0).all() for leaf in jax.tree.leaves(loss(variables, collate([[]] * 6, shape))))


@pytest.fixture(scope="module")
def electra(tmp_path_factory):
    objective = build("electra", {"model.num_layers": 1, "objective.replaced_token.generator_size": 0.5})
    corpus = corpus_of(tmp_path_factory.mktemp("electra"), [prose(seed, 40) for seed in range(4)])
    return objective, random_variables(objective), next(Rows(objective.prepare(corpus)).batches(32))


def replacements(objective, variables, batch):
    replace = jax.jit(
        lambda v: objective.replace_tokens(objective.network.bind(v, rngs=KEYS), batch, already_summed)[0]
    )
    return np.array(replace(variables))


@pytest.mark.parametrize("kind", ["generator", "uniform"])
def test_electra_replaces_only_masked_tokens_and_never_with_special_ones(kind, electra):
    objective, variables, batch = electra
    objective = type(objective)(
        objective.setting, objective.cfg, dataclasses.replace(objective.detection, replacements=kind)
    )
    variables = jax.tree.map(np.copy, variables)
    variables["params"]["generator_head"]["bias"][:4] = 50  # The generator longs for special tokens.
    tokens, masked = replacements(objective, variables, batch), batch.targets["masked"].weights > 0
    assert (tokens == batch.sequence.tokens)[~masked].all()
    assert not objective.tokenizer.is_special[tokens[masked]].any() and len(set(tokens[masked])) > 20


def test_electra_counts_a_right_sample_as_original_and_sends_no_gradient_through_sampling(electra):
    objective, variables, batch = electra
    variables, (space,) = jax.tree.map(np.copy, variables), objective.tokenizer.encode(" ")
    variables["params"]["generator_head"]["bias"][space] = 50
    variables["params"]["detector"]["bias"][:] = -50  # It calls everything original, at a cost of 50 for each miss.

    def detection(variables):
        sums = objective.apply(variables, batch, KEYS)[0]["replaced"]
        return sums["loss"], sums["accuracy"]

    gradients, right = jax.jit(jax.grad(detection, has_aux=True))(variables)
    originals = batch.targets["masked"].values[batch.targets["masked"].weights > 0]
    assert (originals == space).sum() > 0 and right == batch.sequence.real.sum() - (originals != space).sum()
    assert not any(
        leaf.any() for part in ("generator", "generator_head") for leaf in jax.tree.leaves(gradients["params"][part])
    )
    assert gradients["params"]["backbone"]["tokens"]["embedding"].any()
