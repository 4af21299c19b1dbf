"""The suite's points, its command and MLCompass reports."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from steadybench import BenchmarkError, BenchmarkResult, report_benchmark
from steadybench.cli.main import main
from steadybench.files.settings import parse_section
from steadybench.matmul.plots import matmul_plot
from steadybench.matmul.reports import export
from steadybench.matmul.suite import SECTION, section_subjects
from steadybench.measure.devices import Device
from steadybench.records.index import Row
from steadybench.records.record import Record, StoredPoint


def points(device="cpu", **given):
    subjects = section_subjects(parse_section(given, SECTION), Device.named(device))
    return [point for subject in subjects for point in subject.points]


def test_a_report_has_the_exact_schema(tmp_path, capsys):
    report_benchmark("A.b", wall_time=1)
    assert json.loads(capsys.readouterr().out) == {"name": "A.b", "succeeded": True, "wall_time": 1.0}
    trace = tmp_path / "trace.json"
    trace.write_text(json.dumps([{"ph": "X", "cat": "cpu_op", "ts": 5, "dur": 250}]))
    report_benchmark(
        "A/b", False, np.float32(0.5), {"n": np.int64(2)}, 50, {"k": 3}, trace=trace, output_dir=tmp_path
    )
    assert json.loads((tmp_path / "A%2Fb.json").read_text()) == {
        **{"name": "A/b", "succeeded": False, "wall_time": 0.5, "extras": {"k": "3"}},
        "metrics": {"n": 2, "iters": 50, "kernel_time": pytest.approx(250)},
    }


@pytest.mark.parametrize("given", [{"wall_time": 1}, {"name": "a"}, {"name": "a", "wall_time": "1"}])
def test_a_report_needs_a_name_and_a_wall_time(given):
    with pytest.raises(TypeError):
        report_benchmark(**given)


@pytest.mark.parametrize("shapes", [[[8, 4, 2]], [8, 4, 2], "8x4x2", ["8 X 4 X 2"]])
def test_shapes_as_people_write_them(shapes):
    assert {tuple(point.params["shape"]) for point in points(shapes=shapes)} == {(8, 4, 2)}


@pytest.mark.parametrize("shapes", [[[8, 4]], [[8, 0, 2]], "big"])
def test_a_bad_shape_names_its_key(shapes):
    with pytest.raises(BenchmarkError, match="`shapes`"):
        points(shapes=shapes)


def test_what_a_device_cannot_run_is_skipped():
    assert [point.outcome and point.outcome[0] for point in points("cuda", tiles=512)] == [
        None,
        "skipped",
        None,
    ]
    assert [point.outcome and point.outcome[0] for point in points("tpu")] == [None, None, "skipped"]


def test_exports_total_all_rounds_and_tell_rows_apart(tmp_path):
    timed = {"samples_ms": [1.0, 3.0], "calls_per_sample": 5, "readings": {"kernel_ms": 1.5}}
    result = BenchmarkResult("c", "g", "hot_op", "cpu", {}, **timed)
    (tmp_path / "mlcompass").mkdir()
    (tmp_path / "mlcompass" / "MatmulBenchmarks.test_matmul_old.json").touch()
    first, second = (point.columns for point in points(dtypes=["float32", "bf16"], implementations="jax"))
    record = Record("matmul", "jax", {}, 1)
    row = Row.of(record, StoredPoint("", "", result, first))
    row.rounds *= 2
    export([row, Row.of(record, StoredPoint("", "", replace(result, status="wrong"), second))], tmp_path)
    failed, good = (json.loads(path.read_text()) for path in sorted((tmp_path / "mlcompass").iterdir()))
    assert good["name"] == "MatmulBenchmarks.test_matmul_jax_float32"
    assert (good["wall_time"], good["metrics"]) == (0.04, {"kernel_time": 30_000, "iters": 20})
    assert (failed["succeeded"], failed["metrics"]) == (False, {"iters": 0})


def test_the_command_writes_a_report_for_each_implementation(tmp_path):
    folders = ["--benchmark_output_dir", str(tmp_path / "out"), "--trace_dir", str(tmp_path / "traces")]
    assert main(["matmul", "--shapes", "96x64x80", "--tiles", "32", "--repeats", "3", *folders]) == 0
    reports = {path.stem: json.loads(path.read_text()) for path in (tmp_path / "out").iterdir()}
    assert set(reports) == {f"MatmulBenchmarks.test_matmul_{name}" for name in ("jax", "mosaic", "torch")}
    assert all(report["succeeded"] and report["metrics"]["kernel_time"] > 0 for report in reports.values())
    note = reports["MatmulBenchmarks.test_matmul_mosaic"]["extras"]["note"]
    assert "interpreted" in note and "padding to 96x64x96" in note
    assert len(list((tmp_path / "traces").glob("*.json.gz"))) == 3


def test_the_plot_says_what_was_interpreted():
    times = {"median_ms": 2.0, "kernel_ms": None, "ci_low_ms": None, "ci_high_ms": None, "gflops_per_s": 9.0}
    common = {"status": "ok", "device": "cpu", "hardware": "x", **times}
    (axes,) = matmul_plot(pd.DataFrame([{**point.columns, **common} for point in points()])).axes
    assert [label.get_text() for label in axes.get_yticklabels()][1] == "Pallas 512x512x512 (interpreted)"
