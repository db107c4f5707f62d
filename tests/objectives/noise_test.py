"""Properties of every objective's noise."""

import collections
import itertools

import numpy as np
import pytest

from tests.support import build, byte_tokenizer, corpus_of, prose
from tfx_jax.data.plan import Rows
from tfx_jax.data.tokenizer_training import Needs
from tfx_jax.errors import UserError
from tfx_jax.objectives.denoising import DenoisingConfig, add_noise
from tfx_jax.objectives.masked import MaskedConfig, mask_tokens
from tfx_jax.objectives.span import SpanConfig, corrupt_spans

SENTINELS, MASK = np.arange(5000, 6000), 3
IS_SPECIAL = np.arange(5000) < 10
QUIET = dict(infilling=0.0, permutation=False)


def examples_of(objective, corpus, epoch=0):
    rows = Rows(objective.prepare(corpus))
    return [example for row in range(len(rows)) for example in rows.make(row, epoch)]


@pytest.mark.parametrize(
    "cfg", [SpanConfig(), SpanConfig(rate=0.5, mean_length=1.0), SpanConfig(rate=0.9, mean_length=2.0)]
)
def test_t5s_text_is_recoverable_at_every_length(cfg):
    rng = np.random.default_rng(0)
    for length in range(1, 200):
        source, target = corrupt_spans(np.arange(length), rng, cfg, SENTINELS)
        spans = {int(part[0]): part[1:].tolist() for part in np.split(target, np.flatnonzero(target >= 5000))[1:]}
        assert [t for token in source for t in spans.get(token, [token])] == list(range(length))
        assert list(spans) == source[source >= 5000].tolist() == SENTINELS[: len(spans)].tolist()
        assert all(spans.values()) and not ((source[1:] >= 5000) & (source[:-1] >= 5000)).any()
        assert (len(source), len(target)) == cfg.lengths(length)


def test_t5s_spans_have_the_papers_rate_and_length_and_fall_everywhere():
    rng = np.random.default_rng(0)
    targets = np.concatenate([corrupt_spans(np.arange(200), rng, SpanConfig(), SENTINELS)[1] for _ in range(2000)])
    dropped = np.bincount(targets[targets < 5000]) / 2000
    assert dropped.mean() == pytest.approx(0.15) and (targets < 5000).sum() / (targets >= 5000).sum() == 3
    assert dropped.min() > 0.04 and dropped.max() < 0.19


def test_t5s_rows_are_the_papers_512_and_114():
    objective = build("t5", {"data.source_length": 512, "data.length": 114})
    assert objective.longest_text(objective.cfg.lengths) == 568


def bart(length, seed, sentences=(), **cfg):
    rng, starts = np.random.default_rng(seed), np.array(sentences, int)
    return add_noise(np.arange(10, 10 + length), starts, rng, DenoisingConfig(**QUIET | cfg), MASK, IS_SPECIAL)


def test_barts_masking_and_deletion_have_their_rates():
    masked, deleted = (
        np.concatenate([bart(33, seed, **{name: 0.15}) for seed in range(300)]) for name in ("masking", "deletion")
    )
    assert len(masked) == 9900 and (masked == MASK).mean() == pytest.approx(0.15, abs=0.005)
    assert MASK not in deleted and len(deleted) / 9900 == pytest.approx(0.85, abs=0.005)


def test_barts_infilled_spans_are_poisson_with_empty_ones_and_fall_everywhere():
    lengths, hidden = [], np.zeros(400)
    for seed in range(300):
        noised = np.array([9, *bart(400, seed, infilling=0.3), 410])
        masks = np.flatnonzero(noised == MASK)
        lengths += (noised[masks + 1] - noised[masks - 1] - 1).tolist()
        hidden += ~np.isin(np.arange(10, 410), noised)
    assert sum(lengths) == hidden.sum() == 0.3 * 400 * 300
    poisson = [0.0498, 0.1494, 0.2240, 0.2240, 0.1680]
    np.testing.assert_allclose(np.bincount(lengths)[:5] / len(lengths), poisson, atol=0.015)
    np.testing.assert_allclose(hidden.reshape(8, -1).mean(1) / 300, 0.3, atol=0.03)


def test_barts_permutation_and_rotation_reach_every_arrangement():
    orders = collections.Counter(tuple(bart(6, seed, [1, 3], permutation=True) - 10) for seed in range(600))
    assert set(orders) == {sum(order, ()) for order in itertools.permutations([(0,), (1, 2), (3, 4, 5)])}
    assert min(orders.values()) > 70
    assert {tuple(bart(4, seed, rotation=True)) for seed in range(50)} == {
        tuple(np.roll(range(10, 14), n)) for n in range(4)
    }


@pytest.mark.parametrize("mean_span", [0.3, 3.0])
def test_barts_noises_combine_within_their_bound_and_spare_special_tokens(mean_span):
    cfg = DenoisingConfig(masking=0.2, deletion=0.1, infilling=0.5, mean_span=mean_span, rotation=True)
    rng = np.random.default_rng(0)
    for length, cfg_now in itertools.product(range(1, 150), [cfg, DenoisingConfig(mean_span=mean_span)]):
        tokens = np.where(rng.random(length) < 0.2, 1, np.arange(10, 10 + length))
        noised = add_noise(tokens, np.arange(5, length, 5), rng, cfg_now, MASK, IS_SPECIAL)
        assert (noised == 1).sum() == (tokens == 1).sum() and len(noised) <= cfg_now.longest_source(length)


def test_bart_permutes_chinese_sentences_whole(tmp_path):
    sentences = ["天下大势。", "分久必合！", "“合久必分。”"]
    objective = build("bart", {"objective.denoising.infilling": 0, "data.length": 64})
    corpus = corpus_of(tmp_path, ["".join(sentences)])
    seen = {objective.tokenizer.decode(examples_of(objective, corpus, epoch)[0].source) for epoch in range(40)}
    assert seen == set(map("".join, itertools.permutations(sentences)))


def test_berts_rates_and_special_tokens():
    tokenizer, rng = byte_tokenizer(Needs(opening=True, mask=True)), np.random.default_rng(0)
    tokens = np.concatenate([[0], rng.integers(4, 260, 50), [2], rng.integers(4, 260, 50), [2, 1, 1]])
    results = [mask_tokens(tokens, np.ones(len(tokens), bool), rng, MaskedConfig(), tokenizer) for _ in range(2000)]
    shown, original = (np.concatenate([(noised if s else tokens)[at] for noised, at in results]) for s in (True, False))
    assert len(shown) == 15 * 2000 and not tokenizer.is_special[original].any()
    assert (shown == tokenizer.mask).mean() == pytest.approx(0.8, abs=0.01)
    assert (shown == original).mean() == pytest.approx(0.1, abs=0.01)
    assert not tokenizer.is_special[shown[shown != tokenizer.mask]].any()
    assert all((np.delete(noised, at) == np.delete(tokens, at)).all() for noised, at in results)
    assert len({i for _, at in results for i in at}) == 100


def test_whole_words_are_masked_together(tmp_path):
    changes = {
        "objective.masked.whole_words": True,
        "objective.masked.mask_share": 1,
        "objective.masked.random_share": 0,
    }
    objective = build("roberta", changes | {"data.length": 128})
    examples = examples_of(objective, corpus_of(tmp_path, [prose(seed, 30) for seed in range(5)]))
    for example in examples:
        at, values = example.targets["masked"]
        original = example.tokens.copy()
        original[at] = values
        text = objective.tokenizer.decode(original)
        inside_word = [i + 1 for i in range(1, len(text)) if text[i].isalpha() and text[i - 1] != "."]
        assert all((i in at) == (i - 1 in at) for i in inside_word)
    share = sum(len(e.targets["masked"][0]) for e in examples) / sum(len(e.tokens) - 2 for e in examples)
    assert share == pytest.approx(0.15, abs=0.01)


@pytest.mark.parametrize(("copies", "repeats"), [(None, False), (2, True)])
def test_static_masks_repeat_and_dynamic_ones_do_not(copies, repeats, tmp_path):
    objective, corpus = build("roberta", {"objective.masked.copies": copies}), corpus_of(tmp_path, [prose(0, 20)])
    first, second, third = ([e.tokens.tolist() for e in examples_of(objective, corpus, epoch)] for epoch in range(3))
    assert first != second and (first == third) == repeats


@pytest.mark.parametrize(("preset", "documents"), [("bert", 12), ("bert", 1), ("albert", 12)])
def test_sentence_pair_labels_are_balanced_and_true(preset, documents, tmp_path):
    texts = [" ".join(f"d{d}s{s}." for s in range(3000 // documents)) for d in range(documents)]
    objective = build(preset, {"objective.masked.mask_share": 0, "objective.masked.random_share": 0, "data.length": 48})
    labels = []
    for example in examples_of(objective, corpus_of(tmp_path, texts)):
        if objective.cfg.pairs in example.targets:
            first, second = (objective.tokenizer.decode(example.tokens[example.type_ids == i]).strip() for i in (0, 1))
            labels.append(example.targets[objective.cfg.pairs][1])
            assert any(f"{first} {second}" in text for text in texts) == (labels[-1] == 0)
            assert first.endswith(".") and second.endswith(".") and second.startswith("d")
            if labels[-1] and preset == "albert":
                assert any(f"{second} {first}" in text for text in texts)
            elif labels[-1] and documents > 1:
                assert first.split("s")[0] != second.split("s")[0]
    assert len(labels) > 400 and np.mean(labels) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("texts", "cause"), [(["One.", "Two.", "Three."], "no pair is true"), (["One. Two."], "too short")]
)
def test_a_corpus_with_no_honest_pairs_is_refused(texts, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        build("bert").prepare(corpus_of(tmp_path, texts))


@pytest.mark.parametrize("architecture", ["prefix_lm", "encoder_decoder"])
def test_a_prefix_and_its_target_make_up_the_text(architecture, tmp_path):
    objective, text = (
        build(None, {"objective.name": "prefix_lm", "model.architecture": architecture}),
        "a cat sat on a mat",
    )
    cuts = set()
    for epoch in range(100):
        (example,) = examples_of(objective, corpus_of(tmp_path, [text]), epoch)
        prefix = example.tokens[example.type_ids == 0] if example.source is None else example.source
        assert objective.tokenizer.decode([*prefix, *example.targets["next"][1]]) == text
        cuts.add(len(prefix))
    assert len(cuts) > 15
