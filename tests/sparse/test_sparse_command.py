"""Planning, the command and its reports, and the plots."""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from steadybench.cli import sparse as command
from steadybench.cli.main import main
from steadybench.errors import BenchmarkError
from steadybench.files.settings import parse_section
from steadybench.measure.devices import Device
from steadybench.pipeline.gather import Folder
from steadybench.records.result import BenchmarkResult
from steadybench.runner import rounds
from steadybench.sparse import export, plots, suite
from steadybench.sparse.settings import SECTION


def subjects(device="cpu", **given):
    return suite.section_subjects(parse_section(given, SECTION), Device.named(device))


def test_planning_imports_nothing_heavy():
    code = "import sys, steadybench.cli.sparse; sys.exit(bool({'torch', 'jax', 'pandas'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_default_is_one_round_of_the_smoke_preset_with_training():
    planned = subjects()
    assert [subject.columns["group"] for subject in planned][-3:] == ["train", "tuned", "unet"]
    assert {(subject.rounds, subject.check_every_round) for subject in planned} == {(1, False)}
    assert planned[0].points[0].params == {"N": 8192, "channels": 16, "layout": "isolated", "dtype": "fp32"}
    assert subjects("cuda")[0].points[0].params["dtype"] == "fp16"
    assert len(subjects(preset="full", case_filter="sphashquery", modes="hot_op")[0].points) == 3 * 3 * 8


def test_a_missing_back_end_is_skipped_with_how_to_install_it(monkeypatch):
    monkeypatch.setattr(suite, "find_spec", lambda module: None)
    outcomes = {point.outcome for subject in subjects(backends="spconv") for point in subject.points}
    ((status, note),) = outcomes
    assert status == "skipped" and "pip install spconv" in note


def test_a_clouds_key_follows_its_content_and_leaves_other_points_alone(tmp_path):
    def planned(points):
        np.save(tmp_path / "c.npy", points)
        return subjects(clouds=str(tmp_path / "c.npy"), layouts="line", groups="hash", modes="hot_op")[0]

    first, second = planned(np.eye(3)), planned(2 * np.eye(3))
    assert first.identity == second.identity and first.points[0] == second.points[0]
    assert first.points[1].params != second.points[1].params and first.points[1].columns["n"] == 3


def test_a_bins_format_is_in_its_key_unless_it_is_kittis(tmp_path):
    np.random.default_rng(0).random((60, 4), np.float32).tofile(tmp_path / "c.bin")
    clouds = [{"path": str(tmp_path / "c.bin"), "bin_format": form} for form in (None, "4 x f32", 6)]
    (subject,) = subjects(clouds=clouds, voxel_size=1e-3, case_filter="sphashquery", modes="hot_op")
    assert [(p.params["N"], p.params.get("bin_format")) for p in subject.points] == [
        (60, None),
        (40, "6xfloat32"),
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"layouts": "blok4"}, "nearest is `block4`"),
        ({"case_filter": "nothing"}, "no sparse case"),
        ({"groups": "train", "modes": "hot_op"}, "no sparse case"),
        ({"backends": {"name": "spconv", "python": "/no/such/python"}}, "is not a program"),
        ({"clouds": {"voxel_size": 1}}, "has no `path`"),
        ({"clouds": {"path": "a.ply", "size": 1}}, "voxel_size"),
        ({"bin_format": "2xint8"}, "such as 5xfloat32"),
        ({"clouds": "missing.ply"}, "missing.ply"),
        ({"sizes": list(range(1, 1000))}, "the limit"),
    ],
)
def test_a_bad_section_names_the_cause(given, message):
    with pytest.raises(BenchmarkError, match=message):
        subjects(**given)


def test_torch_lattices_flags_and_their_aliases():
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    args = parser.parse_args(
        [
            "--smoke",
            "--group",
            "conv",
            "--groups",
            "nn",
            "hash",
            "--mode",
            "hot_op",
            "--points",
            "5",
            "--size",
            "6,7",
            "--channels",
            "4",
            "--pattern",
            "line",
            "--patterns",
            "grid",
            "plane",
            "--layout",
            "block2",
            "--dtype",
            "fp16",
            "--iters",
            "3",
            "--warmup",
            "1",
            "--seed",
            "2",
            "--no-allow-tf32",
            "--no-allow-fp16",
            "--hash-rsv-ratio",
            "8",
            "--fail-fast",
            "--quiet",
            "--color",
            "never",
            "--case-filter",
            "conv",
        ]
    )
    section = command._section(args)
    assert (section["groups"], section["sizes"], args.repeats) == (["conv", "nn", "hash"], [5, 6, 7], 3)
    assert section["layouts"] == ["line", "grid", "plane", "block2"]
    assert [section[key] for key in ("allow_tf32", "allow_fp16", "hash_rsv_ratio", "seed")] == [
        False,
        False,
        8,
        2,
    ]


def test_list(capsys):
    assert main(["sparse", "--list", "--group", "train"]) == 0
    assert capsys.readouterr().out.split()[0] == "train/conv3_implicit_unsorted_forward_backward"


@pytest.mark.parametrize(
    "flags", [["--repeats", "0"], ["--device", "cuda:99"], ["--output", "."], ["--size", "0"]]
)
def test_bad_flags_exit_before_measuring(flags, capsys):
    assert main(["sparse", *flags]) == 2
    assert capsys.readouterr().err.startswith("steadybench: ")


def test_the_command_writes_both_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = "--case-filter conv3_gather --size 200 --layout grid line --mode hot_op --warmup 1 --repeats 3"
    assert main(["sparse", *flags.split(), "--device", "cpu", "--threads", "1"]) == 0
    assert "[2/2] conv/conv3_gather_scatter" in capsys.readouterr().err
    (path,) = tmp_path.glob("benchmarks/results/torch-lattice-bench-smoke-*.json")
    report = json.loads(path.read_text())
    assert set(report) == {"environment", "results"}
    assert report["environment"]["torch_version"] and report["environment"]["hash_rsv_ratio"] == 64
    timed, skipped = report["results"]
    assert (timed["warmup"], timed["repeats"], timed["median_ms"]) == (1, 3, sorted(timed["samples_ms"])[1])
    assert timed["units"]["elements_per_s"] == pytest.approx(
        timed["workload"]["elements"] / timed["median_ms"] * 1e3
    )
    assert (skipped["skipped"], skipped["median_ms"], skipped["samples_ms"], skipped["units"]) == (
        True,
        None,
        [],
        {},
    )
    assert skipped["notes"].startswith("SkipCase: the output has no voxels")
    header, dashes, first, second = path.with_suffix(".summary.txt").read_text().splitlines()
    assert header.split() == [
        "case",
        "mode",
        "device",
        "params",
        "workload",
        "median_ms",
        "p95_ms",
        "throughput",
        "notes",
    ]
    assert set(dashes) == {"-", " "} and second.split()[4:6] == ["skip", "skip"]
    assert first.split()[3] == "N=200,channels=16,layout=grid,dtype=fp32"
    assert first.split()[4].startswith("Nin=200,Nout=64,E=")


def test_a_failure_is_not_a_skip_and_fail_fast_stops_at_it(tmp_path, monkeypatch):
    def wrong_round(runner, subject, *_):
        return (
            (BenchmarkResult(p.case, "hash", p.mode, "cpu", p.params, "wrong", "off"), [])
            for p in subject.points
        )

    monkeypatch.setattr(rounds, "take_round", wrong_round)
    assert main(["sparse", "--fail-fast", "--output", str(tmp_path / "r.json")]) == 1
    (row,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (row["status"], row["skipped"], row["notes"]) == ("wrong", False, "WrongOutput: off")
    assert export.summary([]) == "No benchmark results.\n"


def rounds_with(monkeypatch, *cores_awaited):
    def take_round(runner, subject, *_):
        for p, cores in zip(subject.points, cores_awaited, strict=True):
            result = BenchmarkResult(p.case, "hash", p.mode, "cpu", p.params, repeats=1, samples_ms=[1.0])
            result.readings["cores_awaited"] = cores
            yield result, []

    monkeypatch.setattr(rounds, "take_round", take_round)
    return ["sparse", "--case-filter", "sphashquery", "--layout", "line", "--device", "cpu"]


def test_a_contended_point_is_flagged_wherever_its_time_is(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*rounds_with(monkeypatch, 0.9, 0.1), "--output", "r.json", "--quiet"]) == 0
    assert "1 of 2 points were contended" in capsys.readouterr().err
    stored = Folder(tmp_path / "results", None).table("sparse").rows
    export.export([replace(row, cells=row.cells | {"hardware": "x"}) for row in stored], tmp_path / "out")
    for report in (tmp_path / "r.json", tmp_path / "out/torch_lattice/sparse-1.json"):
        rows = json.loads(report.read_text())["results"]
        assert [(row["contended"], row["notes"][:9]) for row in rows] == [(True, "contended"), (False, "")]
        assert export.summary_path(report).read_text().count("contended") == 1


def test_output_also_goes_where_torch_lattice_puts_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = rounds_with(monkeypatch, 0, 0)
    for output, copy in [
        ("old1", "benchmarks/results/old1.json"),
        ("old1.out", "benchmarks/results/old1.json"),
    ]:
        assert main([*flags, "--output", output]) == 0
        assert (tmp_path / output).read_text() == (tmp_path / copy).read_text()
    assert "Warning" not in capsys.readouterr().err
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/a.json").write_text("{}")
    assert main([*flags, "--output", "runs/a.out"]) == 0
    assert (tmp_path / "runs/a.json").read_text() == "{}" and "is not a report" in capsys.readouterr().err


def test_a_back_end_runs_under_its_own_interpreter(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    for path in np.__path__[0], np.__path__[0] + ".libs":
        if os.path.exists(path):
            (packages / os.path.basename(path)).symlink_to(path)
    flags = ["--backend", f"spconv={tmp_path}/env/bin/python", "--case-filter", "conv1x1", "--layout", "line"]
    assert main(["sparse", *flags, "--device", "cpu", "--output", str(tmp_path / "r.json")]) == 0
    notes = {row["notes"] for row in json.loads((tmp_path / "r.json").read_text())["results"]}
    assert len(notes) == 1 and "spconv is not installed" in notes.pop()


@pytest.mark.skipif(
    "TORCH_LATTICE_PYTHON" not in os.environ, reason="set TORCH_LATTICE_PYTHON to its interpreter"
)
def test_torch_lattices_wrong_transposed_convolution_is_caught(tmp_path):
    flags = [
        "--case-filter",
        "conv1x1",
        "conv_transpose3",
        "--size",
        "512",
        "--layout",
        "grid",
        "--mode",
        "cold_op",
        "--device",
        "cpu",
    ]
    backend = f"torch_lattice={os.environ['TORCH_LATTICE_PYTHON']}"
    assert main(["sparse", *flags, "--backend", backend, "--output", str(tmp_path / "r.json")]) == 1
    rows = json.loads((tmp_path / "r.json").read_text())["results"]
    assert [row["status"] for row in rows] == ["ok", "wrong", "wrong"]


def table(sizes):
    rows = [
        {"backend": backend, "mode": mode, "n": n, "median_ms": ms, "elements_per_s": n / ms}
        for backend, slowdown in (("builtin", 1), ("spconv", 3))
        for mode, ms in (("cold_op", 2 * slowdown), ("hot_op", slowdown))
        for n in sizes
    ]
    shared = {
        "case": "subm3_default",
        "layout": "$a$.ply@1",
        "channels": 16,
        "dtype": "float32",
        "unit": "elements",
    }
    blank = {"status": "ok", "device": "cpu", "hardware": "x", "ci_low_ms": np.nan, "ci_high_ms": np.nan}
    return pd.DataFrame(rows).assign(**shared, **blank)


def drawn(figure, axis):
    return [list(bars.lines[0].get_data()[axis]) for axes in figure.axes for bars in axes.containers]


def test_plots_draw_the_tables_numbers():
    assert drawn(plots.throughput(table([30, 300])), 1) == [[30, 300], [10, 100]]
    assert drawn(plots.throughput(table([30])), 0) == [[30], [10]]
    assert drawn(plots.cold_hot(table([30])), 0) == [[2], [2]]
    assert drawn(plots.backends(table([30])), 0) == [[3], [3]]


@pytest.mark.parametrize("plot", [plots.throughput, plots.cold_hot, plots.backends])
def test_a_plot_without_times_says_so(plot):
    figure = plot(table([30]).assign(status="wrong", median_ms=np.nan))
    assert drawn(figure, 0) == [] and figure.axes[0].texts[0].get_text().startswith("No ")
