"""The searches, on a decoder that is a table of trigram probabilities."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from tfx_jax.batch import Batch, Sequence
from tfx_jax.decoding import sampling
from tfx_jax.decoding.beam import beam_search
from tfx_jax.decoding.config import DecodingConfig
from tfx_jax.decoding.constraints import EMPTY, Limits

END, SIZE = 0, 4
TABLE = scipy.special.log_softmax(1.5 * np.random.default_rng(3).normal(size=(SIZE,) * 3), -1).astype(np.float32)


class Trigrams:
    def start(self, batch, new_tokens):
        return None, batch.sequence.tokens[:, -2]

    def step(self, shared, before, tokens):
        return jnp.array(TABLE)[before, tokens], tokens

    def fork(self, before, parents):
        return jnp.take_along_axis(before.reshape(len(parents), -1), parents, 1).ravel()


def limits(rows, least, most):
    return Limits(jnp.full(rows, least), jnp.full(rows, most), jnp.array([END]))


def exhaustive(prompt, cfg, most):
    def score(new):
        tokens = [*prompt, *new]
        grams = [tuple(tokens[i : i + cfg.no_repeat_ngram]) for i in range(len(tokens) - cfg.no_repeat_ngram + 1)]
        ends_well = END not in new[:-1] and (len(new) > cfg.min_new_tokens if new[-1] == END else len(new) == most)
        if not ends_well or (cfg.no_repeat_ngram and len(set(grams)) < len(grams)):
            return -np.inf
        return sum(TABLE[tuple(tokens[i : i + 3])] for i in range(len(new))) / len(new) ** cfg.length_penalty

    return list(max((new for n in range(1, most + 1) for new in itertools.product(range(SIZE), repeat=n)), key=score))


@pytest.mark.parametrize(
    "options",
    [dict(length_penalty=0.0), dict(length_penalty=1.0), dict(length_penalty=2.0, min_new_tokens=2, no_repeat_ngram=2)],
)
def test_a_wide_beam_equals_exhaustive_search(options):
    cfg, prompts = (
        DecodingConfig(beams=SIZE**4, early_stopping="exact", **options),
        list(itertools.product([1, 2, 3], repeat=2)),
    )
    batch = Batch(Sequence.of(prompts))
    found = np.array(jax.jit(lambda: beam_search(Trigrams(), cfg, batch, 4, limits(9, cfg.min_new_tokens, 4)))())[:, 2:]
    assert [row[row != EMPTY].tolist() for row in found] == [exhaustive(prompt, cfg, 4) for prompt in prompts]


def sample(cfg, rows, most):
    shared, samples = sampling.begin(Trigrams(), Batch(Sequence.of([[1, 2]] * rows)), most)
    seeds = jnp.arange(rows, dtype=jnp.uint32)
    return np.array(sampling.advance(Trigrams(), cfg, 2, shared, samples, limits(rows, 0, most), seeds, most).history)[
        :, 2:
    ]


def test_samples_follow_the_tempered_distribution_and_stop_at_end_of_text():
    new = sample(DecodingConfig(temperature=2.0), 8000, 3)
    np.testing.assert_allclose(np.bincount(new[:, 0]) / 8000, scipy.special.softmax(TABLE[1, 2] / 2), atol=0.02)
    assert ((new[:, 1:] == EMPTY) == np.isin(new[:, :-1], [END, EMPTY])).all()


def test_forced_tokens():
    new = sample(DecodingConfig(temperature=1.0, forced_first=3, forced_last=1), 50, 2)
    assert (new == [3, 1]).all()


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (None, 0.9), (None, 0.01), (20, 0.6)])
def test_top_k_and_top_p_keep_what_a_sort_would(top_k, top_p):
    logits = 2 * np.random.default_rng(0).normal(size=(30, 100)).astype(np.float32)
    for row, kept in zip(logits, np.isfinite(sampling.keep_likeliest(logits, top_k, top_p)), strict=True):
        order = np.argsort(-row)[:top_k]
        before = np.cumsum([0, *scipy.special.softmax(row[order])])[:-1]
        assert set(np.flatnonzero(kept)) == set(order[before < top_p])
