"""Figures keep no more digits than are known, and the right interval."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_tables import frame, model_row, paced_row, row

from steadybench.report.custom import rounding
from steadybench.report.custom.filters import Condition, conditions, parse_filter
from steadybench.report.custom.intervals import interval_of


@pytest.mark.parametrize(
    ("figures", "text"),
    [
        ((17.7123, 17.08, 18.33), "17.7 [17.0-18.4]"),
        ((17.7123, 17.58, 17.83), "17.71 [17.58-17.83]"),
        ((16874.0, 15910.0, 17897.0), "16,900 [15,900-17,900]"),
        ((2.0, 0.13, 90.0), "2 [0.1-90]"),
        ((1.003, 0.9996, 1.09), "1.00 [0.99-1.09]"),
        ((0.3, 0.2, 0.9), "0.3 [0.2-0.9]"),
        ((-0.52, -0.91, -0.13), "-0.5 [-1.0 to -0.1]"),
        ((-0.0004, -0.4, 0.5), "0.0 [-0.4 to 0.5]"),
        ((4.12e-7, 3.7e-7, 4.6e-7), "4.1e-7 [3.7e-7-4.6e-7]"),
    ],
)
def test_the_interval_sets_the_digits(figures, text):
    assert " ".join(rounding.with_interval(*figures)).replace("\N{EN DASH}", "-") == text


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.floats(1e-9, 1e12), st.floats(1.0001, 50), st.floats(1.0001, 50))
def test_a_rounded_interval_is_never_narrower(value, below, above):
    low, high = value / below, value * above
    text, ends = rounding.with_interval(value, low, high)
    shown, first, last = (float(each.replace(",", "")) for each in (text, *ends[1:-1].split("\N{EN DASH}")))
    assert 0 < first <= low * (1 + 1e-11) and last >= high * (1 - 1e-11)
    assert first <= shown <= last
    assert abs(shown - value) <= (high - low) / 10


def test_figures_without_an_interval():
    assert rounding.with_error(0.053421, 0.0041) == ("0.053", "± 0.004")
    assert rounding.with_error(3e-9, 0.04) == ("0.00", "± 0.04")
    assert [rounding.significant(value) for value in (26.249, 0.5, 98765.4, 0)] == [
        "26.2",
        "0.5",
        "98,800",
        "0",
    ]
    assert rounding.exact(134515008.0) == "134,515,008"


def ends(table, column):
    interval = interval_of(table, column)
    return interval and pytest.approx((interval.low[0], interval.high[0]))


def test_each_column_has_its_own_interval():
    table = frame([paced_row(relative=2.0, error=1.25, pacer_ms=5.0, drift=2.0, spread=2.0, batch_size=4)])
    table = table.assign(steady_tokens_per_s=400.0, pct_of_peak_compute=30.0, gflops_per_s=1.0, p95_ms=30.0)
    assert ends(table, "median_ms") == (10, 40)
    assert ends(table, "tokens_per_s") == (100, 400)
    assert ends(table, "gflops_per_s") == (0.5, 2)
    assert ends(table, "pct_of_peak_compute") == (15, 60)
    assert ends(table, "relative") == (1.6, 2.5)
    assert ends(table, "steady_ms") == (8, 12.5)
    assert ends(table, "steady_tokens_per_s") == (320, 500)
    assert [ends(table, column) for column in ("p95_ms", "flops", "weights_mb")] == [None] * 3


def test_a_rate_that_is_not_from_the_median_has_no_interval():
    table = frame([row(2.0, peak_gb_per_s=20.0, items=10, items_per_s=7.0), model_row()])
    assert [ends(table, column) for column in ("peak_gb_per_s", "items_per_s")] == [None, None]


def test_intervals_by_name():
    table = frame(
        [row(kl=0.5, kl_se=0.1, ratio=2.0, ci_low=1.5, ci_high=3.0, a_ms=3, a_low_ms=2, a_high_ms=5)]
    )
    assert [ends(table, column) for column in ("kl", "ratio", "a_ms")] == [(0.4, 0.6), (1.5, 3), (2, 5)]


def test_the_filter_takes_spaces_quotes_and_lists():
    assert conditions("""gqa context >= 256 and name = "a=1 b" 'x y' engine!=xla, native""") == [
        Condition("", "", "gqa"),
        Condition("context", ">=", "256"),
        Condition("name", "=", "a=1 b"),
        Condition("", "", "x y"),
        Condition("engine", "!=", "xla, native"),
    ]
    assert parse_filter({"engine": ["xla", "native"], "name": "a b"}) == 'engine=xla,native name="a b"'


@pytest.mark.parametrize("typed", ["context>", "=3", "a or b", '"open', "a=>3", "1<context<9"])
def test_a_filter_that_cannot_be_read_is_refused(typed):
    with pytest.raises(ValueError, match="Write"):
        conditions(typed)
