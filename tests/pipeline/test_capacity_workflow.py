"""What the keys under `serving` make the workflow measure and say."""

from pathlib import Path

import pytest

from steadybench import BenchmarkError
from steadybench.models.search import demo_folder
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.registry import enabled_suites, plots_of, with_derived

REQUEST = {"prompt_tokens": 8, "output_tokens": 4, "batch_sizes": [2]}


@pytest.fixture
def project(project):
    project.config |= {"checkpoints": str(Path(demo_folder(), "gqa")), "rounds": 1, "pacer": "none"}
    return project


def planned(project, suite="requests"):
    rows = project.plan(suite).manifest.wanted[suite]
    return {(row.cells["case"], row.params["batch_size"], row.params["context"]): row.key for row in rows}


def test_without_a_request_nothing_more_is_made():
    tables = with_derived(enabled_suites(parse_config({"serving": {"latency_limit_ms": 5}})))
    assert not {"requests", "capacity"} & {*tables, *plots_of(tables)}


def test_the_points_are_those_that_the_request_needs(project):
    batch = planned(project, "batch")
    project.config["serving"] = REQUEST
    first = planned(project)
    steps = [("decode", size, context) for size in (1, 2) for context in (8, 12)]
    assert list(first) == [*steps, ("prefill", 1, 8)] and planned(project, "batch") == batch
    project.config["serving"] = REQUEST | {"ttft_limit_ms": 5, "latency_limit_ms": 1, "memory_budget_mb": 9}
    assert planned(project) == first
    project.config["serving"] = REQUEST | {"output_tokens": [1, 4, 6]}
    assert {point for point, _ in planned(project).items() - first.items()} == {
        ("decode", n, 14) for n in (1, 2)
    }
    project.config["serving"] = REQUEST | {"prompt_tokens": 1000, "batch_sizes": 1}
    assert list(planned(project)) == [("decode", 1, 1004), ("prefill", 1, 1000)]


@pytest.mark.parametrize(
    ("given", "absent"),
    [({"prompt_tokens": 8}, "Set `serving.output_tokens`,"), ({"ttft_limit_ms": 5}, "prompt_tokens` and")],
)
def test_half_a_request_is_an_error(project, given, absent):
    project.config["serving"] = given
    assert "requests" in enabled_suites(parse_config(project.config))
    with pytest.raises(BenchmarkError, match=absent):
        project.plan("requests")


def test_a_run_ends_with_the_answer(project):
    project.config["serving"] = {
        "prompt_tokens": 40,
        "output_tokens": [4, 5000],
        "batch_sizes": 2,
        "latency_limit_ms": 5000,
    }
    output = " ".join(project.run().split())
    served, too_long = project.rows("capacity")
    assert served["status"] == "ok" and float(served["users"]) > 0 and too_long["limited_by"] == "context"
    assert "40 tokens in, 4 out, within 5,000 ms a token and 4,000 MB: an estimated" in output
    assert "needs a context of 5,040 tokens" in output
    assert "How many users?" in (project.results / "report.html").read_text()
    project.config["serving"] |= {"ttft_limit_ms": 1e-6}
    assert not project.plan("requests").jobs
