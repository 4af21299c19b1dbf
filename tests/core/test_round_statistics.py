from statistics import median

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadybench.stats.rounds import Rounds, interval
from steadybench.stats.samples import quantile, relative_spread

times = st.lists(st.floats(1e-6, 1e4), min_size=2, max_size=30)


@given(times, st.floats(0, 1))
def test_quantiles_agree_with_numpy(values, q):
    assert quantile(values, q) == pytest.approx(np.quantile(values, q))


@given(times)
def test_the_interval_is_positive_and_holds_the_median(values):
    low, high = interval(values)
    assert 0 < low <= np.median(values) <= high


def test_one_round_has_no_interval():
    assert interval([1.0]) is None


def test_three_rounds_cover_the_truth_95_times_in_100():
    rounds = np.random.default_rng(0).lognormal(0, 0.1, (3000, 3))
    assert np.mean([low <= 1 <= high for low, high in map(interval, rounds)]) == pytest.approx(
        0.95, abs=0.015
    )


@given(st.lists(st.lists(st.floats(0.01, 100), min_size=1, max_size=20), min_size=1, max_size=4))
def test_rounds_of_any_lengths_are_described_as_each_would_be_alone(samples):
    def drift(values):
        third = len(values) // 3
        return median(values[-third:]) / median(values[:third]) - 1 if third >= 5 else 0

    rounds = Rounds(samples)
    assert list(rounds.medians) == list(map(median, samples))
    assert list(rounds.spreads()) == list(map(relative_spread, samples))
    assert list(rounds.drifts()) == list(map(drift, samples))


def flags(samples, probes=()):
    return Rounds(samples).flags(probes)


def test_flags_name_what_is_wrong():
    steady = [1.0, 1.01, 0.99] * 4
    assert flags([steady] * 3, [[30, 31, 29]]) == []
    assert flags([[*steady, 50.0]] * 3) == []
    assert flags([steady, steady, [1.5] * 12]) == ["noisy"]
    assert flags([[1.0, 1.5, 0.6] * 6] * 3) == ["noisy"]
    assert flags([list(np.linspace(1, 1.3, 18))] * 3) == ["drifting"]
    assert flags([steady] * 3, [[30, 20, 29]]) == ["machine_moved"]
