"""What `function_case` compares with its reference, and what it makes of its other arguments."""

import itertools
import weakref

import numpy as np
import pytest
from counted_work import Box, fake_clock, timed, work

from steadybench import BenchmarkError, function_case
from steadybench.measure import closeness

pytestmark = pytest.mark.usefixtures(fake_clock.__name__)


def double(a, out):
    out[:] = 2 * a


def median_by_sorting(a):
    a.sort()
    return a[1]


@pytest.mark.parametrize(
    ("function", "reference", "status", "checked"),
    [
        (lambda a, out: out.fill(7), double, "wrong", False),
        (lambda a, out: None, double, "wrong", False),
        (lambda a, out: out.fill(7) or 0, lambda a, out: double(a, out) or 0, "wrong", False),
        (lambda a, y: y.fill(7) or 0, lambda a, y: double(a, y) or 0, "wrong", False),
        (lambda a, y: a.partition(0) or 0, lambda a, y: a[::-1].sort() or 0, "ok", True),
        (lambda a, out: np.add(a, a, out), double, "ok", True),
        (lambda a, out: median_by_sorting(a), lambda a, out: np.median(a), "ok", True),
        (lambda a, out: np.median(a), lambda a, out: median_by_sorting(a), "ok", True),
        (lambda a, out: None, lambda a, out: None, "ok", False),
    ],
)
def test_output_arguments_are_compared_but_scratch_is_not(function, reference, status, checked):
    result = timed(function_case(function, np.array([3.0, 1, 2]), np.ones(3), reference=reference))
    assert (result.status, result.checked) == (status, checked)


def test_a_large_expected_value_is_not_held_while_calls_are_timed():
    made, held = [], []

    def reference():
        made.append(weakref.ref(whole := np.ones(1_000_000)))
        return Box(whole[:2])

    def function():
        held.append(made[0]() is not None)
        return work(1, Box(np.ones(2)))

    assert timed(function_case(function, reference=reference)).checked and held[0] and not any(held[1:])


def test_the_tolerance_follows_the_type_unless_it_is_given():
    from ml_dtypes import bfloat16

    values = np.random.default_rng(0).random(99, np.float32)
    for function, tolerance, status in [
        (lambda x: x.astype(bfloat16), None, "ok"),
        (lambda x: x.astype(bfloat16), 1e-4, "wrong"),
        (lambda x: (1.3 * x).astype(bfloat16), None, "wrong"),
        (lambda x: 1.003 * x, None, "wrong"),
    ]:
        assert timed(function_case(function, values, reference=np.copy, tolerance=tolerance)).status == status


def test_a_long_list_of_floats_is_compared_as_one_array():
    values = np.random.default_rng(0).random(100_000).tolist()
    assert timed(function_case(lambda: values, reference=lambda: [x + 1e-9 for x in values])).checked
    result = timed(function_case(lambda: values, reference=lambda: [*values[:-1], 9.0]))
    assert "1 of 100000 values: at [99999]" in result.notes


def test_numbers_of_any_type_are_compared_without_an_array_for_each(monkeypatch):
    monkeypatch.setattr(closeness, "require_close", None)
    rows = [(np.float16(x), np.float32(x), x * 1j, np.int64(7)) for x in (0.1, 0.7)]
    closeness.require_same(rows, [(x, x, x * 1j + 1e-9, 7) for x in (0.1, 0.7)], None, "")


@pytest.mark.parametrize(
    ("dtypes", "given", "dtype"),
    [
        ("dd", {}, "float64"),
        ("fd", {}, "float64"),
        ("ff", {}, "float32"),
        ("ff", {"dtype": "tfloat32"}, None),
    ],
)
def test_a_case_with_flops_reports_the_type_that_it_computes_in(dtypes, given, dtype):
    sides = [np.ones((2, 2), each) for each in dtypes]
    case = function_case(np.matmul, *sides, work=lambda: {"flops": 16} | given)
    assert timed(case).details.get("dtype") == dtype


@pytest.mark.parametrize(
    "params", [dict.fromkeys("abc", range(1000)), {"n": itertools.count()}, itertools.repeat({"n": 1})]
)
def test_a_grid_is_refused_before_it_is_expanded(params):
    with pytest.raises(BenchmarkError, match="10,000"):
        function_case(dict, params=params)
