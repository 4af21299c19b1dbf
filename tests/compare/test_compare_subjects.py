"""Checkpoints, HAT packages and back ends as sides, and the workflow's head-to-head jobs."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from steadybench.cli.main import main
from steadybench.compare import live
from steadybench.compare.plots import forest_plot
from steadybench.compare.suite import subjects
from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.pipeline.config import parse_config
from steadybench.plugin import PlanContext
from steadybench.report.tables import read_table
from steadybench.runner.rounds import take_round

MODEL = "{dim: 16, n_heads: 2, head_size: 8, kv_heads: 2, num_blocks: %d, vocab_size: 32, max_context: %d}"
CONFIG = {"checkpoints": ["runs"], "random_weights": True, "baseline": "base", "calibrate": False}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, sizes in (("base", (1, 128)), ("=$deep$", (2, 512))):
        (tmp_path / "runs" / name).mkdir(parents=True)
        (tmp_path / "runs" / name / "config.yaml").write_text(MODEL % sizes)
    return tmp_path


def one_pair(capsys, *arguments):
    assert main(["compare", *map(str, arguments), "--budget", "0.001", "--json", "-"]) == 0
    return json.loads(capsys.readouterr().out)


def test_two_checkpoints_meet_at_a_context_that_both_can_hold(capsys):
    (row,) = one_pair(capsys, "runs/base", "runs/=$deep$", "--suites", "decode", "--random-weights")
    assert (row["case"], row["params"]["context"], row["checked"], row["pairs"]) == ("decode", 128, True, 1)
    assert row["ratio"] > 0


def test_a_side_that_fails_its_load_check_gets_no_ratio(capsys, monkeypatch):
    def deep_is_wrong(runner, load, *rest):
        ((result, pairs),) = take_round(runner, load, *rest)
        assert (load.suite, result.status, result.details["dim"]) == ("load", "ok", 16)
        yield replace(result, status="wrong", notes="off") if "deep" in load.name else result, pairs

    monkeypatch.setattr(live, "take_round", deep_is_wrong)
    assert main(["compare", "runs/base", "runs/=$deep$", "--random-weights", "--json", "-"]) == 1
    rows = json.loads(capsys.readouterr().out)
    assert [(row["verdict"], row["ratio"], row["note"]) for row in rows] == [
        ("newly_fails", None, "B wrong: off")
    ] * 2


def test_an_engine_that_does_not_apply_is_skipped(capsys):
    rows = one_pair(capsys, "runs/base", "--engines", "xla,transformers", "--random-weights")
    assert [(row["case"], row["verdict"]) for row in rows] == [("prefill", "skipped"), ("decode", "skipped")]


def test_two_back_ends_share_their_points(capsys, folder):
    (folder / "c.yaml").write_text("matmul: {shapes: [8]}")
    (row,) = one_pair(capsys, "matmul", "--backends", "jax", "pallas", "--configfile", "c.yaml")
    assert (row["case"], row["params"]) == ("8x8x8", {"shape": [8, 8, 8], "dtype": "float32"})
    assert row["ratio"] > 0


def planned(folder, **changes):
    return subjects(PlanContext(parse_config(CONFIG | changes), folder), Device())


def test_a_job_for_each_other_checkpoint_at_the_longest_shared_context(folder):
    (subject,) = planned(folder)
    assert [(point.case, point.params["context"]) for point in subject.points] == [
        ("prefill", 128),
        ("decode", 128),
    ]
    (sweep,) = planned(folder, suites=["decode"], head_to_head={"points": "all"})
    assert [point.params["context"] for point in sweep.points] == [64, 128, 256, 512]
    (folder / "runs" / "base" / "config.yaml").write_text(MODEL % (3, 128))
    assert planned(folder)[0].identity != subject.identity


def test_a_baseline_must_be_a_checkpoint(folder):
    with pytest.raises(BenchmarkError, match="Did you mean 'base'"):
        planned(folder, baseline="bass")
    shutil.rmtree(folder / "runs" / "=$deep$")
    assert planned(folder)[0].points[0].outcome[0] == "skipped"


def test_the_workflow_makes_the_table_and_the_plot_once(folder):
    config = CONFIG | {"suites": ["decode"], "head_to_head": {"budget_s": 0.001}}
    (folder / "c.yaml").write_text(json.dumps(config))
    command = [
        sys.executable,
        "-m",
        "steadybench",
        "run",
        "results/head_to_head.png",
        "--configfile",
        "c.yaml",
    ]
    for _ in range(2):
        subprocess.run(command, check=True)
        assert len(list(folder.glob("results/records/head_to_head/*"))) == 1
    table = read_table(folder / "results" / "head_to_head.csv")
    (row,) = table.to_dict("records")
    assert (row["checkpoint"], row["baseline"], row["status"]) == ("=$deep$", "base", "ok")
    assert row["verdict"] == "inconclusive" and row["ratio"] > 0
    assert [label.get_text() for label in forest_plot(table).axes[0].get_yticklabels()] == [
        "=$deep$: decode 128"
    ]
    assert not forest_plot(table.iloc[:0]).axes[0].axison


def test_two_hat_packages(capsys, folder):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    for name in ("plain", "tuned"):
        shutil.copytree(Path(__file__).parents[2] / "examples" / "hat", folder / name)
        level = "-O0" if name == "plain" else "-O2"
        subprocess.run(
            ["cc", level, "-shared", "-fPIC", "example.c", "-o", "example.so"], cwd=name, check=True
        )
    (row,) = one_pair(capsys, "plain", "tuned/example.hat", "--filter", "scale_add")
    assert (row["suite"], row["case"], row["method"]) == ("hat", "scale_add", "turns") and row["ratio"] > 0
