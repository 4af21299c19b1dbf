"""What a record holds, and that it survives other releases and a sudden end."""

import json
import math
import subprocess
from pathlib import Path

import pytest

import steadybench
from steadybench.files.hashing import file_digest
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.prune import unused_files
from steadybench.records import store
from steadybench.records.record import Record, StoredPoint
from steadybench.records.result import BenchmarkResult
from steadybench.records.store import Journal, partial_path, read_record, record_files


def test_a_record_says_what_was_measured_with_what_and_where(project):
    project.cases("a")
    git = ["git", "-c", "user.name=x", "-c", "user.email=x@example.org"]
    for command in (["init", "-q"], ["add", "bench.py"], ["commit", "-qm", "x"]):
        subprocess.run([*git, *command], check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    project.measure()
    record = json.loads(next(record_files(project.results, "cases")).read_text())
    (point,) = record["points"]
    assert (record["format"], record["steadybench"], record["commit"]) == (2, steadybench.__version__, commit)
    assert point["cells"].items() <= project.rows()[0].items() and point["cells"]["file"] == "bench.py"
    assert record["files"] == {str(project.folder / "bench.py"): file_digest(Path("bench.py"))}
    assert record["environment"]["hardware"]["cpu"] in project.rows()[0]["hardware"]
    assert record["environment"]["libraries"]["numpy"] and len(record["probes"]) == 2
    project.cases("b")
    assert project.plan().jobs[0].run.commit == f"{commit}-dirty"


def test_unknown_fields_are_kept_and_passed_over(project):
    project.cases("a")
    project.measure()
    before, stored = project.rows(), {}
    for path in record_files(project.results, "cases"):
        data = json.loads(path.read_text())
        point, environment = data["points"][0], data["environment"]
        for part in (data, environment, environment["hardware"], point, point["result"]):
            part |= {"later": {"x": [1]}, "extra": 5}
        data["probes"][0][path.stem] = 1.0
        path.write_text(json.dumps(data))
        stored[path] = data
    assert (project.measure(), project.rows()) == ([], before)
    assert {path: json.loads(path.read_text()) for path in stored} == stored
    assert list(unused_files(parse_config(project.config), project.results)) == []


def a_point(number):
    result = BenchmarkResult(f"c{number}", "g", "hot_op", "cpu", {}, samples_ms=[1.5] * 50, repeats=50)
    return StoredPoint(f"key{number}", "2026-01-01", result, {"case": result.case, "device": "cpu"})


def test_storing_costs_linear_time(tmp_path, monkeypatch):
    written, compact = [], store.encoded
    monkeypatch.setattr(store, "encoded", lambda data: written.append(compact(data)) or written[-1])
    with Journal(path := tmp_path / "r.json", Record("cases", "s", {"name": "cpu"}, 1)) as journal:
        for number in range(200):
            journal.add(a_point(number))
    assert len(read_record(path).points) == 200 and not partial_path(path).exists()
    assert sum(map(len, written)) < 2.1 * path.stat().st_size


@pytest.mark.parametrize(("cut", "kept"), [(0, 3), (1, 2), (300, 2)])
def test_a_journal_that_was_cut_short_keeps_its_whole_points(tmp_path, cut, kept):
    record = Record("cases", "s", {"name": "cpu"}, 1)
    with Journal(path := tmp_path / "r.json", record) as journal:
        for number in range(3):
            record.environment.host = "node"
            journal.add(a_point(number))
        content = partial_path(path).read_bytes()
    partial_path(path).write_bytes(content[: len(content) - cut])
    found = read_record(partial_path(path))
    assert (store.encoded(found.points), found.environment.host) == (
        store.encoded(record.points[:kept]),
        "node",
    )


def test_a_nan_a_float_count_and_a_name_that_is_not_utf_8_are_stored(tmp_path):
    record = Record("cases", "caf\udce9", {"name": "cpu"}, 1, points=[a_point(1)])
    record.points[0].result.details, record.points[0].result.calls_per_sample = {"loss": math.nan}, 1e3
    store.write_record(path := tmp_path / "r.json", record)
    found = read_record(path)
    assert found.subject == record.subject and math.isnan(found.points[0].result.details["loss"])
