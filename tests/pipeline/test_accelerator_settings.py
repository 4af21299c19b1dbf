"""The config's keys for a GPU, and rows that were timed there in different ways."""

import pytest

from steadybench import BenchmarkError
from steadybench.compare.stored import Stored, compare_stored
from steadybench.pipeline.assignments import Assignments
from steadybench.pipeline.config import parse_config
from steadybench.records.environment import Environment, Hardware
from steadybench.records.index import Row
from steadybench.records.record import Record, StoredPoint
from steadybench.records.result import BenchmarkResult


def having(field, folder, **given):
    config = parse_config({"devices": ["cuda:0"], "sparse": {"groups": "tensor"}, **given})
    asked = Assignments(config, folder)
    return [name for name in ("matmul", "sparse", "calibration") if getattr(asked.of(name)[0].subject, field)]


@pytest.mark.parametrize(
    ("given", "suites"), [(None, []), (False, []), ("sparse", ["sparse"]), (True, ["matmul", "sparse"])]
)
def test_a_cold_l2_is_for_the_suites_that_are_named(tmp_path, given, suites):
    assert having("cold_l2", tmp_path, cold_l2=given) == suites


@pytest.mark.parametrize(
    ("given", "suites"), [(None, ["matmul", "calibration"]), (["sparse"], ["sparse"]), ([], [])]
)
def test_the_sparse_suite_takes_energy_only_if_asked(tmp_path, given, suites):
    assert having("energy", tmp_path, energy=given) == suites


@pytest.mark.parametrize("given", ["calibration", "matmull", 3, {"matmul": True}])
def test_a_cold_l2_for_no_suite_is_refused(given):
    with pytest.raises(BenchmarkError, match="cold_l2"):
        parse_config({"cold_l2": given})


def stored(ms, accelerator="H100", **cells):
    environment, probes = Environment(Hardware("cpu", 1, accelerator)), [{"bandwidth_gb_per_s": 20.0}]
    record = Record("cases", "x", {}, 1, environment=environment, probes=probes)
    results = (BenchmarkResult("x", "", "hot_op", "d", {}, samples_ms=[ms + n / 1000]) for n in range(3))
    rounds = [Row.of(record, StoredPoint("", "", result)).rounds[0] for result in results]
    return Stored("cases", {}, "hot_op", {"case": "x", "status": "ok", **cells}, rounds)


@pytest.mark.parametrize(
    ("a", "verdict", "note"),
    [
        (stored(1), "inconclusive", "not of one kind"),
        (stored(1, timed_as="latency"), "slower", ""),
        (stored(1, timed_as="latency", cold_l2=True), "slower", "only A had a cold L2"),
        (stored(1, accelerator=None), "slower", ""),
    ],
)
def test_a_gpu_row_of_an_earlier_release_gets_no_verdict(a, verdict, note):
    (row,) = compare_stored([a], [stored(2, timed_as="latency")], 0.02)
    assert (row.verdict, row.ratio is None) == (verdict, verdict == "inconclusive") and note in row.note
