import collections

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import build, corpus_of, prose, write_jsonl
from tfx_jax.data.corpus import Corpus
from tfx_jax.data.examples import Example, Examples, RowShape
from tfx_jax.data.packing import pack
from tfx_jax.data.plan import Plan, Rows


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(1, 3000), st.integers(1, 40), st.integers(0, 9))
def test_no_row_overflows_and_none_is_empty(count, longest, seed):
    sizes = np.random.default_rng(seed).integers(1, longest + 1, (count, 2))
    rows = pack(sizes, np.array([40, 50]))
    used = np.array([np.bincount(rows, sizes[:, k]) for k in (0, 1)]).T
    assert (used <= [40, 50]).all() and (used > 0).all()


def test_sentence_pairs_leave_little_padding():
    rng = np.random.default_rng(0)
    source = np.clip(rng.gamma(9, 1.7, 20_000), 3, 50)
    sizes = np.stack([source, np.clip(source + rng.normal(0, 2.5, 20_000), 3, 60)], 1).astype(int)
    assert sizes.sum() / (128 * (pack(sizes, np.array([64, 64])).max() + 1)) > 0.92


def numbered(count, first=1):
    sizes = 1 + np.arange(count)[:, None] % 7
    return Examples(
        shape=RowShape(16, 0, {}),
        make=lambda index, epoch, rng: Example(np.full(sizes[index, 0], first + index)),
        sizes=sizes,
        room=(16,),
        records=count,
    )


def ids_in(batch):
    return batch.sequence.tokens[batch.sequence.real & (batch.sequence.positions == 0)].tolist()


def test_each_epoch_shows_each_example_once_in_a_new_order():
    plan = Plan([numbered(101)], [1], batch_size=6, seed=0)
    steps = plan.steps_per_epoch
    first, second = (
        [i for step in range(e * steps, (e + 1) * steps) for i in ids_in(plan.batch(step))] for e in (0, 1)
    )
    assert sorted(first) == sorted(second) == list(range(1, 102)) and first != second


def test_a_batch_depends_on_the_seed_and_the_step_alone(tmp_path):
    examples = build("bart").prepare(corpus_of(tmp_path, [prose(seed, 20) for seed in range(5)]))
    walked, jumped, other = (Plan([examples], [1], 4, seed) for seed in (1, 1, 2))
    last = [walked.batch(step) for step in range(40)][-1].source.tokens
    assert (last == jumped.batch(39).source.tokens).all() and (last != other.batch(39).source.tokens).any()


def test_a_mixture_meets_its_weights_and_goes_through_each_source_evenly():
    plan = Plan([numbered(50), numbered(400, first=1000)], [3, 1], batch_size=8, seed=0)
    batches = [plan.batch(step) for step in range(50)]
    assert all((batch.sequence.tokens[:, 0] < 1000).sum() == 6 for batch in batches)
    counts = collections.Counter(i for batch in batches for i in ids_in(batch) if i < 1000)
    assert len(counts) == 50 and max(counts.values()) - min(counts.values()) <= 1


def test_causal_windows_predict_every_token_once_in_any_epoch_and_with_any_stride(tmp_path):
    objective, texts = build(), [prose(0, 9), prose(1, 4)]
    stream = [token for text in texts for token in [*objective.tokenizer.encode(text), objective.tokenizer.eos]]
    for stride, epoch in [(None, 0), (None, 3), (5, 0), (31, 0)]:
        rows = Rows(objective.prepare(corpus_of(tmp_path, texts), stride))
        predicted = np.concatenate([rows.make(row, epoch)[0].targets["next"][1] for row in range(len(rows))]).tolist()
        assert any(predicted == stream[n:] + stream[:n] for n in (range(1, 32) if epoch else [0]))


def test_pairs_that_are_too_long_are_cut_and_counted(tmp_path, capsys):
    rows = [{"source": "a" * n, "target": "b" * m} for n, m in ((5, 5), (50, 5), (5, 50))]
    examples = build("transformer").prepare(Corpus(write_jsonl(tmp_path / "pairs.jsonl", rows), "pair"))
    assert examples.sizes.tolist() == [[6, 6], [32, 6], [6, 32]]
    assert "2 of 3 pairs" in capsys.readouterr().err
