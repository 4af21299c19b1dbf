import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from steadybench.stats import sequential
from steadybench.stats.verdicts import (
    RISK,
    Estimate,
    from_pairs,
    from_rounds,
    pairs_needed,
    rounds_needed,
    turns_log_ratio,
)

NOISES = {
    "normal": lambda r: r.gauss(0, 0.03),
    "wild": lambda r: r.gauss(0, 0.3 if r.random() < 0.15 else 0.01),
    # Each process is slow now and then, and a pair is the difference of two.
    "skewed": lambda r: r.expovariate(30) - r.expovariate(30),
    "two speeds": lambda r: 0.1 * (r.random() < 0.3) - 0.1 * (r.random() < 0.3) + r.gauss(0, 0.01),
}


def looks(noise, generator, effect=0.0, pairs=30, points=1):
    values = []
    for _ in range(pairs):
        values.append(effect + noise(generator))
        yield from_pairs(values, points, last=len(values) == pairs)


def first_verdict(estimates):
    return next((v for e in estimates if (v := e.proven(0.02)) != "inconclusive"), "inconclusive")


def comparison(draw, pairs, threshold):
    """As the live loop: stop at a proof, or else take the last look."""
    values = []
    for _ in range(pairs):
        values.append(draw())
        if (verdict := from_pairs(values, 1).proven(threshold)) != "inconclusive":
            return verdict
    return from_pairs(values, 1, last=True).verdict(threshold)


@pytest.mark.parametrize(
    ("ratio", "deviation", "pairs", "threshold", "trials", "verdicts", "least", "most"),
    [
        (1.04, 0.02, 40, 0.05, 200, {"slower"}, 0, 0.01),
        (1.04, 0.04, 15, 0.05, 600, {"slower"}, 0, 0.06),
        (1, 0.03, 20, 0.02, 1000, {"slower", "faster"}, 0, 0.005),
        (1, 0.06, 8, 0.02, 3000, {"slower", "faster"}, 0, 0.01),
        (1, 0.016, 25, 0.02, 200, {"same"}, 0.9, 1),
        (1, 0.02, 20, 0, 300, {"inconclusive"}, 0.97, 1),
        (1.01, 0.015, 100, 0.005, 100, {"slower"}, 0.9, 1),
        (2, 0.3, 6, 0.02, 400, {"slower"}, 0.9, 1),
        (7, 0.3, 3, 0.02, 400, {"slower"}, 0.9, 1),
        (1 / 7, 0.3, 4, 0.02, 400, {"faster"}, 0.99, 1),
    ],
)
def test_how_often_each_verdict_comes(ratio, deviation, pairs, threshold, trials, verdicts, least, most):
    generator = random.Random(4)
    found = [
        comparison(lambda: generator.gauss(math.log(ratio), deviation), pairs, threshold)
        for _ in range(trials)
    ]
    assert least <= sum(verdict in verdicts for verdict in found) / trials <= most


def test_no_later_look_spends_an_early_share():
    assert [count for count in range(2, 50) if sequential._kept(count) in sequential.EARLY_SHARES] == [
        2,
        3,
        4,
    ]


def test_an_interval_that_holds_the_threshold_decides_only_at_the_end():
    likely, unsure = (Estimate(math.log(1.07), 0.04, error) for error in (0.01, 0.02))
    assert (likely.proven(0.05), likely.verdict(0.05)) == ("inconclusive", "slower")
    assert unsure.verdict(0.05) == "inconclusive"


@pytest.mark.parametrize("noise", NOISES)
def test_the_interval_rarely_misses_at_any_of_many_looks(noise):
    generator = random.Random(1)
    missed = [
        any(abs(e.log_ratio) > e.half_width for e in looks(NOISES[noise], generator)) for _ in range(600)
    ]
    assert sum(missed) / len(missed) <= RISK


def test_many_points_share_the_risk():
    generator = random.Random(2)
    alarms = [
        {first_verdict(looks(NOISES["normal"], generator, pairs=8, points=20)) for _ in range(20)}
        & {"faster", "slower"}
        for _ in range(150)
    ]
    assert sum(map(bool, alarms)) / len(alarms) <= RISK


@pytest.mark.parametrize("noise", ["normal", "wild"])
def test_five_percent_is_found_within_thirty_pairs(noise):
    generator = random.Random(3)
    found = [comparison(lambda: math.log(1.05) + NOISES[noise](generator), 30, 0.02) for _ in range(200)]
    assert found.count("slower") >= 190


@pytest.mark.parametrize(("t", "count"), [(1.0, 5), (4.0, 9)])
def test_the_evidence_is_a_ratio_of_t_densities(t, count):
    def mixed(spread):
        def density(effect):
            return stats.nct.pdf(t, count - 1, effect * count**0.5) * stats.norm.pdf(effect, 0, spread)

        return integrate.quad(density, -6, 6, points=[0, 1])[0]

    expected = sum(w * mixed(spread) for w, spread in sequential.EFFECT_MIXTURE) / stats.t.pdf(t, count - 1)
    assert sequential._evidence(t, count) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("ratio", "width", "verdict"),
    [
        (1.05, 0.04, "slower"),
        (0.95, 0.04, "faster"),
        (1.05, 0.06, "inconclusive"),  # not significant
        (1.015, 0.01, "inconclusive"),  # significant, but under the threshold and not wholly inside it
        (1.01, 0.005, "same"),  # significant, but too small to matter
        (1.0, 0.03, "inconclusive"),
        (3.0, math.inf, "inconclusive"),
    ],
)
def test_verdicts(ratio, width, verdict):
    assert Estimate(math.log(ratio), width).verdict(0.02) == verdict


def test_one_pair_has_no_interval_and_two_that_tie_prove_little():
    assert from_pairs([1.0], 1).interval is None
    assert from_pairs([0.0, 0.0], 1).verdict(0.02) == "inconclusive"
    assert from_pairs([0.69, 0.70, 0.68], 1).verdict(0.02) == "slower"


def test_an_advantage_of_going_second_cancels():
    assert turns_log_ratio([-0.1, -0.1, -0.1], [0.2, 0.2, 9.0]) == pytest.approx(0.05)


@given(st.lists(st.floats(-2, 2), min_size=1, max_size=30))
def test_swapping_the_sides_inverts_the_estimate(values):
    forth, back = from_pairs(values, 3), from_pairs([-value for value in values], 3)
    assert (back.log_ratio, back.half_width) == pytest.approx((-forth.log_ratio, forth.half_width))


def test_the_forecast_grows_with_noise_and_gives_up_at_the_threshold():
    calm, noisy = (pairs_needed([0.05 - d, 0.05, 0.05 + d], 1, 0.02) for d in (0.02, 0.08))
    assert 1 <= calm <= 6 and 30 <= noisy <= 150
    assert pairs_needed([math.log(1.01999) + d for d in (-0.02, 0, 0.02)], 1, 0.02) is None


def test_a_stored_ratio_is_that_of_the_medians_shown():
    assert from_rounds([1.0, 3.0], [4.0, 4.0], 1, 0).ratio == pytest.approx(2)


def test_stored_rounds_use_welchs_interval_widened_by_drift():
    a, b = [1.0, 1.1, 1.21], [2.0, 2.4, 2.88]
    expected = stats.ttest_ind(
        [*map(math.log, b)], [*map(math.log, a)], equal_var=False
    ).confidence_interval()
    assert from_rounds(a, b, 1, 0).interval == pytest.approx([*map(math.exp, expected)])
    assert from_rounds(a, b, 1, 0.1).half_width == pytest.approx(from_rounds(a, b, 1, 0).half_width + 0.1)
    assert from_rounds(a, b[:1], 1, 0).interval is None
    assert rounds_needed(a, [1.1, 1.21, 1.331], 1, 0, 0.02) in range(3, 12)
    assert rounds_needed(a, [1.1, 1.21, 1.331], 1, 0.2, 0.02) is None
