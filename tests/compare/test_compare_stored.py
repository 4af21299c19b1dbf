import json
import subprocess
import sys

import pytest

from steadybench.cli.main import main
from steadybench.compare import render
from steadybench.compare.points import Comparison
from steadybench.compare.stored import Stored, compare_stored, environment_differences
from steadybench.records.environment import Environment
from steadybench.records.index import Row
from steadybench.records.record import Record, StoredPoint
from steadybench.records.result import BenchmarkResult


def point(times, probe=100.0, environment=None, status="ok", **cells):
    probes = [{"compute_gflops_per_s": probe, "bandwidth_gb_per_s": 20.0}] if probe else []
    record = Record("cases", "x", {}, 1, environment=Environment(**environment or {}), probes=probes)
    results = (BenchmarkResult("x", "", "hot_op", "cpu", {}, samples_ms=[time]) for time in times)
    rounds = [Row.of(record, StoredPoint("", "", result)).rounds[0] for result in results]
    return Stored(
        "cases", {"n": 1}, "hot_op", {"case": "x", "status": status, **cells}, rounds, ["checkpoint"]
    )


@pytest.mark.parametrize(
    ("b", "verdict", "note"),
    [
        (point([2.0, 2.02, 1.98]), "slower", ""),
        (point([1.001, 1.0, 1.002]), "same", ""),
        (point([2.0, 2.02, 1.98], probe=55), "inconclusive", "the machine moved (compute -45%"),
        (point([9.0, 9.1, 8.9], probe=60), "inconclusive", "the machine moved"),
        (point([1.4, 1.41, 1.39], probe=80), "inconclusive", "the machine moved"),
        (point([3.0, 3.1, 2.9], probe=80), "slower", ""),
        (point([1.05, 1.051, 1.052], probe=93), "inconclusive", "compare live"),
        (point([2.0, 2.02, 1.98], probe=None), "inconclusive", "no probes"),
        (point([1.0, 1.1, 1.2]), "inconclusive", "more rounds a side"),
        (point([2.0]), "inconclusive", "one round"),
        (point([0.999, 1.0, 1.001]), "same", "the same rounds"),
        (point([], status="oom"), "newly_fails", "B oom"),
        (point([], status="skipped"), "skipped", "B skipped"),
    ],
)
def test_verdicts_from_stored_rounds(b, verdict, note):
    (row,) = compare_stored([point([0.999, 1.0, 1.001])], [b], 0.02)
    assert row.verdict == verdict and note in row.note


def test_names_count_only_where_they_tell_rows_apart():
    (row,) = compare_stored([point([1], checkpoint="old")], [point([2], checkpoint="new")], 0.02)
    assert row.ratio == pytest.approx(2)
    a = [point([1], checkpoint="mha"), point([4], checkpoint="gqa")]
    rows = compare_stored(a, [point([2], checkpoint="gqa")], 0.02)
    assert [(row.params["checkpoint"], row.ratio) for row in rows] == [
        ("gqa", pytest.approx(0.5)),
        ("mha", None),
    ]


def test_environments_differ_in_settings_but_not_in_passing_readings():
    a = point([1], environment={"libraries": {"jax": "0.9"}, "load_average": 1, "host": "h", "variables": {}})
    b = point(
        [1],
        environment={"libraries": {"jax": "0.10"}, "load_average": 2, "host": "h", "variables": {"F": "1"}},
    )
    assert environment_differences([a], [b]) == [
        "libraries.jax: 0.9 in A, 0.10 in B",
        "variables.F: none in A, 1 in B",
    ]


def test_two_results_folders_of_the_workflow(tmp_path, monkeypatch, capsys):
    for name, ms in (("old", 2), ("new", 6)):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("JAX_ENABLE_X64", "1" if name == "new" else "")
        (tmp_path / name / "c.py").write_text(
            "from steadybench import BenchmarkCase\n"
            "CASES = [BenchmarkCase('x', 'g', (), dict, dict, len, modes=['hot_op'],\n"
            f"timer=lambda _: lambda n: n * {ms}e-3)]"
        )
        (tmp_path / name / "c.yaml").write_text(
            "{suites: [], calibrate: false, rounds: 2, cases: {files: [c.py]}}"
        )
        assert run_workflow("results/cases.csv") == 0
    monkeypatch.chdir(tmp_path)
    code = main(["compare", "old/results", "new/results", "--json", "out.json"])
    (row,) = json.loads((tmp_path / "out.json").read_text())
    assert (row["ratio"], row["method"]) == (pytest.approx(3), "stored")
    # The probes are real, so either is right.
    assert (code, row["verdict"]) == (1, "slower") or (code, "machine moved" in row["note"]) == (0, True)
    assert "variables.JAX_ENABLE_X64: none in A, 1 in B" in capsys.readouterr().out
    assert main(["compare", "new/results", "old/results", "old/results", "--json", "out.json"]) == 0
    (point,) = json.loads((tmp_path / "out.json").read_text())
    assert [side["ratio"] for side in point["sides"]] == pytest.approx([1, 1, 3])
    assert point["best"] is None and point["sides"][0]["same_as"] == ["old/results #3"]


def run_workflow(target):
    return subprocess.run(
        [sys.executable, "-m", "steadybench", "run", target, "--configfile", "c.yaml"]
    ).returncode


def test_names_stay_text():
    name = "<script>a|b\n\x1b[2J[x](http://y) @team `c` $d$"
    answer = render.Answer((name, "b"), [Comparison("cases", name, {}, note=name)], [name])
    assert "\x1b" not in render.as_text(answer)
    markdown = render.as_markdown(answer)
    assert not any(
        markup in markdown for markup in ("<script", "a|b", "[x]", "http://", "@team", " `c", " $d")
    )
    assert len(markdown.splitlines()) == 9
    assert json.loads(render.as_json(answer))[0]["case"] == name
