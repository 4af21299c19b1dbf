"""The config's `profile`: what it names, and its jobs and files."""

import csv
from pathlib import Path

import pytest

from steadybench.errors import BenchmarkError
from steadybench.explain import closing, plot, selection
from steadybench.measure.devices import Device
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.derive import write_page
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.registry import enabled_suites
from steadybench.plugin.kinds import PlanContext
from steadybench.report.tables import read_table
from steadybench.runner.supervisor import run_job

CASES = """
from steadybench import function_case
def square(n): return sum(i * i for i in range(n))
def matmul(n): return square(n) + square(n)
def broken(): raise ValueError("no good")
CASES = [function_case(matmul, params={"n": [50, 60]}), function_case(broken)]
"""


def named(profile, **config):
    config = parse_config({"suites": ["sparse"], "sparse": {"layouts": "grid"}, "profile": profile, **config})
    subjects = selection.selected(PlanContext(config, Path("work")), Device())
    return [(point.case, point.mode) for subject in subjects for point in subject.points]


@pytest.mark.parametrize(
    ("profile", "cases"),
    [
        ("relu", ["relu"]),
        ("relu, silu", ["relu", "silu"]),
        (["sparse:relu", "decode"], ["relu"]),
        ("*relu", ["relu", "leaky_relu"]),
        ("UNet layout=grid", ["unet"]),
        ({"case": "unet", "params": {"N": 8192}}, ["unet"]),
    ],
)
def test_the_ways_to_name_a_case(profile, cases):
    assert [case for case, mode in named(profile) if mode == "hot_op"] == cases


def test_a_suite_that_does_not_run_is_searched_last():
    assert named("unet cold_op", suites=[]) == [("unet", "cold_op")]


@pytest.mark.parametrize(
    ("profile", "said"),
    [
        ("unte", "'unte' names no case and no suite. The nearest is 'unet'"),
        ("unet N=3", "One of its points is 'unet N=8192"),
        ("*", "the limit is 100"),
        (True, "expected the name of a case or a suite"),
    ],
)
def test_a_name_that_fits_nothing_is_an_error(profile, said):
    with pytest.raises(BenchmarkError, match=said):
        named(profile)


def test_a_suites_name_still_asks_for_kernel_time_alone():
    config = parse_config({"profile": "Sparse, matmul", "calibrate": False})
    assert config["profile"] == ["sparse", "matmul"] and "profile" not in enabled_suites(config)


def test_the_name_of_a_suite_that_does_not_run_is_a_cases():
    Path("cases.py").write_text(CASES)
    given = {"cases": {"files": "cases.py"}}
    assert named(["matmul", "decode"], **given) == [("matmul", "hot_op")] * 2
    config = parse_config(given | {"suites": [], "profile": "decode", "calibrate": False})
    assert not Planner(config, Path("results")).plan("profile").jobs
    for suites, profile, joins in (([], "matmul", True), (["matmul"], "matmul", False), ([], "cases", False)):
        config = parse_config(given | {"suites": suites, "profile": profile})
        assert ("profile" in enabled_suites(config)) == joins


def test_a_profile_is_a_cached_job_of_its_own_with_a_row_for_each_function(tmp_path):
    Path("cases.py").write_text(CASES)
    given = {"suites": [], "cases": {"files": "cases.py"}, "rounds": 1, "calibrate": False}
    config, results = parse_config(given | {"profile": ["cases:matmul n=50", "broken"]}), tmp_path / "results"

    def keys(config):
        return [job.keys for job in Planner(config, results).plan("cases").jobs]

    assert keys(config) == keys(parse_config(given))
    plan = Planner(config, results).plan("profile")
    for job in plan.jobs:
        list(run_job(job, results))
    merge(plan.manifest, results)
    (again,) = Planner(config, results).plan("profile").jobs
    assert [point.case for point in again.subject.points] == ["broken"]

    with (results / "profile.csv").open() as file:
        rows = list(csv.DictReader(file))
    *parts, failed = rows
    assert {row["name"]: row["calls"] for row in parts if row["kind"] == "function"} == {
        "square": "2",
        "matmul": "1",
    }
    assert sum(float(row["share_pct"]) for row in parts) == pytest.approx(100, abs=0.1)
    assert failed["status"] == "error" and "no good" in failed["note"] and not failed["own_ms"]
    assert "square" in (results / "profile_flamegraph.svg").read_text()
    assert any("square (cases.py:3)" in line for line in closing.lines({"profile": rows}, False))
    assert len(plot.own_times(read_table(results / "profile.csv")).axes[0].patches) == len(parts)
    write_page(results / "report.html", ["profile"], [], [])
    assert "Points: 1 measured," in (results / "report.html").read_text()
