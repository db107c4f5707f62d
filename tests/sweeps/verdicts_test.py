import csv
import io

import numpy as np
import pytest
import scipy.stats

import tfx_jax
from tfx_jax.sweeps import tables
from tfx_jax.sweeps.verdicts import paired_difference, verdict


def verdicts(rng, arms, seeds, gain=0.0):
    """A seed's luck is shared by the arms, and is far larger than their own noise."""
    baseline, *others = (dict(enumerate(row)) for row in 10 * rng.normal(size=seeds) + rng.normal(size=(arms, seeds)))
    others[0] = {seed: score - gain for seed, score in others[0].items()}
    return [verdict(paired_difference(own, baseline, arms - 1), True, False, False) for own in others]


@pytest.mark.parametrize(("arms", "seeds"), [(2, 2), (6, 4)])
def test_equal_arms_are_called_different_in_at_most_one_sweep_in_twenty(arms, seeds):
    rng = np.random.default_rng(0)
    alarms = sum(set(verdicts(rng, arms, seeds)) != {"unclear"} for _ in range(2000))
    assert 40 < alarms <= scipy.stats.binom.ppf(0.99, 2000, 0.05)


def test_a_real_difference_is_found_in_either_direction():
    rng = np.random.default_rng(0)
    for gain, expected in {5: "better", -5: "worse"}.items():
        assert np.mean([verdicts(rng, 4, 5, gain)[0] == expected for _ in range(100)]) > 0.9


def test_the_interval_is_scipys_paired_one():
    first, second = np.random.default_rng(0).normal(size=(2, 6))
    found = paired_difference(dict(enumerate(first)), dict(enumerate([*second, 99])), comparisons=5)
    np.testing.assert_allclose(found[1:], scipy.stats.ttest_rel(first, second).confidence_interval(0.99))


def test_one_seed_tied_gaps_and_survivors_give_no_verdict():
    for scores in ({0: 0.0}, {0: 0.5, 1: 0.5}):
        assert verdict(paired_difference(scores, {0: 9.0, 1: 9.0}, 1), True, False, False) == "unclear"
    clear = paired_difference({0: 1.0, 1: 1.1}, {0: 9.0, 1: 9.0}, 1)
    assert [verdict(clear, True, failed, False) for failed in (False, True)] == ["better", "unclear"]
    assert [verdict(clear, False, False, failed) for failed in (False, True)] == ["worse", "unclear"]


def test_an_arms_name_stays_text_in_every_format():
    name = r"=cmd|' \input{x} 5% <b>a_b</b> [x](y)"
    row = dict.fromkeys(["learning_rate", "parameters", "steps", "diverged", "crashed", "pending"], 0)
    row |= {"arm": name, "metric": "loss", "mean": -1.5, "seeds": 2, "verdict": "baseline", "also": {}}
    (read,) = csv.DictReader(io.StringIO(tables.spreadsheet([row])))
    assert (read["arm"], read["mean"]) == (f"'{name}", "-1.5")
    assert r"=cmd\textbar{}' \textbackslash{}input\{x\} 5\% \textless{}b\textgreater{}a\_b" in tables.latex([row])
    assert r"| =cmd\|' \\input{x} 5% \<b\>a_b\</b\> [x\](y) |" in tables.markdown([row], [])


def test_a_grid_has_every_combination_and_a_longer_random_search_keeps_its_first_arms():
    assert list(tfx_jax.grid({"model.width": [8, 16], "data.length": [4]})) == [
        "width=8, length=4",
        "width=16, length=4",
    ]
    space = {"optimizer.learning_rate": scipy.stats.loguniform(1e-4, 1e-2), "model.num_layers": [1, 2]}
    short, long = (list(tfx_jax.random_search(space, count).values()) for count in (3, 9))
    assert short == long[:4] and all(1e-4 <= arm["optimizer.learning_rate"] <= 1e-2 for arm in long[1:])
