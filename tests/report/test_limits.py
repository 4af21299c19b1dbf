import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_tables import calibration_rows, row

from steadybench.report.limits import COLUMNS, add_limits


def limited(calibration=None, **cells):
    rows = [row(**cells)]
    add_limits(rows, calibration_rows() if calibration is None else calibration)
    return rows[0]


def test_compute_is_judged_against_the_best_kernel_of_its_dtype():
    found = limited(median_ms=10, flops=4e8, bytes=1e5, dtype="float32")
    assert [found[column] for column in COLUMNS] == [pytest.approx(40), pytest.approx(0.005), "compute"]
    assert limited(median_ms=10, flops=4e8, dtype="float64")["pct_of_peak_compute"] == pytest.approx(80)


def test_a_cache_serves_what_it_holds_and_memory_the_rest():
    inside = limited(median_ms=0.01, flops=1, bytes=1e6)
    assert (inside["pct_of_peak_bandwidth"], inside["binding_limit"]) == (pytest.approx(50), "L2 bandwidth")
    beyond = limited(median_ms=1, flops=1, bytes=11e6)  # 5 µs from the cache and 500 µs from memory
    assert beyond["pct_of_peak_bandwidth"] == pytest.approx(50.5)
    assert beyond["binding_limit"] == "memory bandwidth"


def test_a_cache_is_never_slower_than_memory():
    calibration = [
        row(level="L1", capacity_mb=1.0, peak_gb_per_s=2.0),
        row(level="memory", peak_gb_per_s=20.0),
    ]
    assert limited(calibration, median_ms=0.1, bytes=1e6)["pct_of_peak_bandwidth"] == pytest.approx(50)


@pytest.mark.parametrize(
    ("dtype", "pct"), [("bfloat16", 40), (None, 40), ("torch.float64", 80), ("int8", None)]
)
def test_dtypes_without_a_peak_of_their_own(dtype, pct):
    found = limited(median_ms=10, flops=4e8, bytes=1e5, dtype=dtype)
    assert found["pct_of_peak_compute"] == pytest.approx(pct)
    assert found["binding_limit"] == (pct and "compute")


def test_an_impossible_share_is_flagged_and_not_clipped():
    found = limited(median_ms=1, flops=3e8, flags="noisy")
    assert (found["pct_of_peak_compute"], found["flags"]) == (pytest.approx(300), "noisy over_peak")
    add_limits([found], calibration_rows())
    assert found["flags"] == "noisy over_peak"
    assert limited(median_ms=1, flops=1.1e8)["flags"] == ""


@pytest.mark.parametrize(
    "cells",
    [{"hardware": "Other CPU"}, {"device": "one"}, {"status": "wrong"}, {"flops": "many"}, {"flops": 0}],
)
def test_no_share_without_a_time_known_work_and_the_same_hardware(cells):
    assert not set(COLUMNS) & set(limited(**{"flops": 1e6} | cells))


@pytest.mark.parametrize(("cores_used", "flags"), [(1.9, ""), (0.9, "busy_calibration")])
def test_shares_of_a_peak_from_a_busy_machine_are_flagged(cores_used, flags):
    calibration = calibration_rows(method="native", threads=2, cores_used=cores_used)
    assert limited(calibration, flops=1e6)["flags"] == flags


def test_a_failed_calibration_is_no_peak():
    assert not set(COLUMNS) & set(limited(calibration_rows(status="wrong"), flops=1e6))


@given(st.floats(1, 1e12), st.floats(1, 1e3))
def test_more_bytes_need_more_time_but_never_more_than_from_memory(size, factor):
    less, more = (limited(median_ms=1e3, bytes=n)["pct_of_peak_bandwidth"] for n in (size, size * factor))
    assert less <= more <= 100 * size * factor / 20e9


def test_planning_and_merging_import_nothing_heavy():
    modules = "steadybench.report.limits, steadybench.pipeline.registry, steadybench.calibration.suite"
    code = f"import sys, {modules}; print({{'pandas', 'jax', 'torch', 'matplotlib'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
