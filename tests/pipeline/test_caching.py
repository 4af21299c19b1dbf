"""What is measured again and what is not. Records are stored directly, so that no model has to run."""

import os
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from steadybench.files.bundle import bundle
from steadybench.files.hashing import FileMemo
from steadybench.measure.process import unmeasured
from steadybench.pipeline import keys
from steadybench.pipeline.merge import merge
from steadybench.records.store import Record, record_path, write_record

FIXTURES = bundle() / "tests" / "fixtures" / "runs"


@pytest.fixture
def runs(project):
    shutil.copytree(FIXTURES / "v010_mha", "runs/a", copy_function=shutil.copyfile)
    project.config |= {"suites": ["decode"], "decode": {"contexts": [8, 16]}, "rounds": 1}
    assert store_pending(project) == [("decode", "a", 8), ("decode", "a", 16), ("load", "a", 0)]
    return project


def store_pending(project, cpu="Test CPU", ms=1.0, **options):
    """Returns (suite, checkpoint, context) for each point that was planned."""
    plan = project.plan("decode", **options)
    planned = []
    for job in plan.jobs:
        record = Record(job.subject.suite, job.subject.name, asdict(job.device), job.round)
        record.environment = {"hardware": {"cpu": cpu, "threads": 2}}
        for key, point in zip(job.keys, job.subject.points, strict=True):
            result = unmeasured(job.subject, point, job.device, "ok", "")
            result.samples_ms, result.repeats = [ms * job.round] * 2, 2
            result.workload, result.rated = {"tokens": 4}, ["tokens"]
            stamp = f"2026-01-01T00:{len(list(project.results.glob('records/*/*'))):02}:00+00:00"
            record.points.append({"key": key, "measured_at": stamp, "result": result.stored()})
            planned.append((job.subject.suite, job.subject.name.split()[0], point.params.get("context", 0)))
        write_record(record_path(project.results, record.suite, job.name), record)
    merge(plan.selection, project.results)
    return sorted(planned)


def test_touching_commenting_and_moving_measure_nothing(runs):
    for path in Path("runs/a").iterdir():
        os.utime(path)
    with open("runs/a/config.yaml", "a") as config:
        config.write("# a comment\n")
    shutil.move("runs", "elsewhere")
    shutil.move("elsewhere/a", "elsewhere/renamed")
    runs.config |= {"checkpoints": "elsewhere", "timeout_s": 5}
    assert store_pending(runs) == []
    assert [(row["checkpoint"], row["status"]) for row in runs.rows("decode")] == [("renamed", "ok")] * 2


def test_a_new_checkpoint_measures_only_itself_and_a_removed_one_leaves(runs):
    shutil.copytree(FIXTURES / "v010_mla", "runs/b")
    assert store_pending(runs) == [("decode", "b", 8), ("decode", "b", 16), ("load", "b", 0)]
    shutil.move("runs/a", "gone")
    assert store_pending(runs) == []
    assert {row["checkpoint"] for row in runs.rows("decode")} == {"b"}


def test_a_copy_under_another_name_shares_the_measurement(runs):
    shutil.copytree("runs/a", "runs/b")
    runs.config["decode"] = {"contexts": [32]}
    assert store_pending(runs) == [("decode", "a", 32)]
    assert [row["status"] for row in runs.rows("decode")] == ["ok", "ok"]


def test_going_from_a_to_b_and_back_reuses_a(runs):
    before = runs.rows("decode")
    runs.config["decode"] = {"contexts": [16, 32]}
    assert store_pending(runs) == [("decode", "a", 32)]
    runs.config["decode"] = {"contexts": [8, 16]}
    assert store_pending(runs) == []
    assert runs.rows("decode") == before


def test_a_new_device_or_round_measures_only_itself(runs):
    runs.config["devices"] = ["cpu", {"name": "one", "threads": 1}]
    assert [(job.device.name, job.round) for job in runs.plan("decode").jobs] == [("one", 1)]
    runs.config |= {"devices": [{"name": "cpu", "resources": {"mem_mb": 99}}], "rounds": 3}
    assert [job.round for job in runs.plan("decode").jobs] == [2, 3]


def test_changed_weights_are_measured_again_but_a_longer_log_is_not(runs):
    with open("runs/a/training_log.csv", "a") as log:
        log.write("100,1.5,1.25,0,0,1\n")
    assert store_pending(runs) == []
    assert runs.rows("decode")[0]["val_loss"] == "1.25"
    shutil.copyfile("runs/a/model_weights.msgpack", "runs/a/best_model_weights.msgpack")
    assert len(store_pending(runs)) == 3


def test_a_row_is_computed_from_its_rounds(runs):
    runs.config["rounds"] = 3
    store_pending(runs)
    row = runs.rows("decode")[0]
    expected = {
        "median_ms": "2",
        "min_ms": "1",
        "p90_ms": "3",
        "rounds": "3",
        "samples": "6",
        "tokens_per_s": "2000",
    }
    assert expected.items() < row.items()
    assert (float(row["ci_low_ms"]), float(row["ci_high_ms"])) == pytest.approx((0.4572, 7.2218), rel=1e-3)
    assert (row["flags"], row["peak_memory_mb"]) == ("noisy", "")


def test_forcing_replaces_the_old_rounds(runs):
    assert store_pending(runs, ms=5.0, forced=["decode"]) == [("decode", "a", 8), ("decode", "a", 16)]
    assert [(row["median_ms"], row["rounds"]) for row in runs.rows("decode")] == [("5", "1")] * 2


def test_rounds_from_different_hardware_are_never_pooled(runs):
    runs.config["rounds"] = 2
    store_pending(runs, cpu="Other CPU", ms=50.0)
    rows = [
        (row["hardware"], row["median_ms"], row["ci_low_ms"])
        for row in runs.rows("decode")
        if row["context"] == "8"
    ]
    assert rows == [("Test CPU, 2 threads", "1", ""), ("Other CPU, 2 threads", "100", "")]


def test_another_machines_records_can_be_copied_in(runs):
    shutil.move(runs.results, "theirs")
    store_pending(runs, cpu="Our CPU")
    shutil.copytree("theirs/records", runs.results / "records", dirs_exist_ok=True)
    assert store_pending(runs) == []
    assert sorted(row["hardware"][:4] for row in runs.rows("decode")) == ["Our ", "Our ", "Test", "Test"]


def test_only_measuring_code_is_in_the_key(tmp_path, monkeypatch):
    package = tmp_path / "steadybench"
    shutil.copytree(keys.PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(keys, "PACKAGE", package)

    def code_after(file, addition):
        with open(package / file, "a") as source:
            source.write(addition)
        return keys.Keys(FileMemo()).code("steadybench.models.engines.xla:build", keys.WORKER)

    first = code_after("measure/sampler.py", "# a comment\n")
    assert code_after("models/plots.py", "X = 1\n") == code_after("report/style.py", "X = 1\n") == first
    assert (
        len({first, code_after("measure/sampler.py", "X = 1\n"), code_after("models/costs.py", "X = 1\n")})
        == 3
    )
