"""What is measured again and what is not. Records are stored directly, so that no model has to run."""

import os
import shutil
from pathlib import Path

import pytest

from steadybench.files.bundle import bundle
from steadybench.files.hashing import FileMemo
from steadybench.measure import environment
from steadybench.measure.devices import Device
from steadybench.measure.environment import machine
from steadybench.pipeline.config import parse_config
from steadybench.pipeline.merge import merge
from steadybench.pipeline.plan import Planner
from steadybench.pipeline.prune import unused_files
from steadybench.records.store import record_path, write_record
from steadybench.runner import code, keys
from steadybench.runner.rounds import unmeasured
from steadybench.runner.supervisor import empty_record, stored_point

HERE = machine(Device()).hardware.label
FIXTURES = bundle() / "tests" / "fixtures" / "runs"


@pytest.fixture
def runs(project):
    shutil.copytree(FIXTURES / "v010_mha", "runs/a", copy_function=shutil.copyfile)
    project.config |= {"suites": ["decode"], "decode": {"contexts": [8, 16]}, "rounds": 1}
    assert store_pending(project) == [("decode", "a", 8), ("decode", "a", 16), ("load", "a", 0)]
    return project


def store_pending(project, cpu=None, ms=1.0, **options):
    """Returns (suite, checkpoint, context) for each point that was planned."""
    plan = project.plan("decode", **options)
    planned = []
    for job in plan.jobs:
        record = empty_record(job)
        record.environment = machine(job.device)
        if cpu:
            record.environment.hardware.cpu, record.environment.host = cpu, "elsewhere"
        for number, point in enumerate(job.subject.points):
            result = unmeasured(job.subject, point, job.device, "ok", "")
            result.samples_ms, result.repeats = [ms * job.round] * 2, 2
            result.workload, result.rated = {"tokens": 4}, ["tokens"]
            record.points.append(stored_point(job, number, (result, [])))
            planned.append((job.subject.suite, job.subject.name.split()[0], point.params.get("context", 0)))
        write_record(record_path(project.results, record.suite, f"{job.name}-{job.run.id}"), record)
    merge(plan.manifest, project.results)
    return sorted(planned)


def reasons(project, suite="decode"):
    planner = Planner(parse_config(project.config), project.results)
    planner.plan(suite)
    return [line for line in planner.new_reasons() if line.startswith(suite)]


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


def test_prune_waits_until_a_changed_checkpoint_has_been_measured(runs, monkeypatch):
    def unused():
        return list(unused_files(parse_config(runs.config), runs.results))

    Path("runs/a/best_model_weights.msgpack").write_text("only a job finds out what these are")
    assert unused() == []
    store_pending(runs)
    assert len(unused()) == 2
    with monkeypatch.context() as patch:
        patch.setattr("steadybench.pipeline.prune.__version__", "0.0.1")
        assert unused() == []
    shutil.copytree(FIXTURES / "v010_mla", "runs/b")
    shutil.rmtree("runs/a"), os.symlink("unmounted", "runs/a")
    assert unused() == []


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
    store_pending(runs, cpu="Other CPU", ms=50.0, local=False)
    rows = [
        (row["hardware"], row["median_ms"], row["ci_low_ms"])
        for row in runs.rows("decode")
        if row["context"] == "8"
    ]
    assert rows == [(HERE, "1", ""), (f"Other CPU,{HERE.rpartition(',')[2]}", "100", "")]


def test_a_local_run_measures_its_own_rounds_beside_those_of_other_hardware(runs):
    shutil.rmtree(runs.results)
    store_pending(runs, cpu="Other CPU", ms=50.0)
    assert runs.plan("decode", local=False).jobs == []
    (line,) = reasons(runs)
    assert line.startswith("decode: a (xla, float32): measuring again: hardware Other CPU") and line.endswith(
        HERE
    )
    assert len(store_pending(runs)) == 3
    assert store_pending(runs) == []
    assert sorted((row["hardware"] == HERE, row["median_ms"]) for row in runs.rows("decode")) == [
        *[(False, "50")] * 2,
        *[(True, "1")] * 2,
    ]


def test_another_number_of_cores_is_measured_again_even_with_fixed_threads(runs, monkeypatch):
    runs.config |= {"devices": [{"threads": 1}], "rounds": 2}
    monkeypatch.setattr(environment, "available_cores", lambda: 7)
    store_pending(runs)
    monkeypatch.setattr(environment, "available_cores", lambda: 9)
    assert reasons(runs) == ["decode: a (xla, float32): measuring again: cores 7 -> 9"]
    store_pending(runs, ms=10.0)
    assert [(row["median_ms"], row["rounds"]) for row in runs.rows("decode")] == [("15", "2")] * 2


def test_nothing_is_measured_under_the_name_of_a_colleagues_device(runs):
    runs.config["devices"] = [{"name": "theirs"}]
    store_pending(runs, cpu="Their CPU", ms=50.0)
    runs.config |= {"devices": [{"name": "theirs"}, "cpu"], "decode": {"contexts": [8, 32]}}
    assert {job.device.name for job in runs.plan("decode", forced=["decode"]).jobs} == {"cpu"}
    store_pending(runs)
    stored, new = (row for row in runs.rows("decode") if row["device"] == "theirs")
    assert (stored["median_ms"], new["status"]) == ("50", "skipped")
    assert "the device theirs is Their CPU" in new["note"]


def test_a_run_says_why_it_measures_again(runs, monkeypatch):
    runs.config["decode"] = {"contexts": [8, 16, 32]}
    assert reasons(runs) == []
    real = environment._version
    monkeypatch.setattr(environment, "_version", lambda name: "99.0" if name == "jax" else real(name))
    monkeypatch.setenv("XLA_FLAGS", "--fast")
    assert reasons(runs) == [
        f"decode: a (xla, float32): measuring again: jax {real('jax')} -> 99.0; XLA_FLAGS none -> --fast"
    ]


@pytest.mark.parametrize(
    ("resources", "same"),
    [
        ({"account": "lab"}, True),
        ({"slurm_extra": "'--account=lab'"}, True),
        ({"submit_args": "-A lab", "runtime": 5}, True),
        ({"partition": "big"}, False),
        ({"submit_args": "-A lab -q big"}, False),
    ],
)
def test_who_pays_is_not_in_the_key(runs, resources, same):
    runs.config["devices"] = [{"resources": resources}]
    assert (runs.plan("decode").jobs == []) == same


@pytest.mark.parametrize(
    "use", ["import steadybench.sparse.keys", "def later(): from steadybench.sparse import keys"]
)
def test_what_a_case_file_uses_of_steadybench_is_in_its_key(project, use):
    Path("b.py").write_text(f"from steadybench import function_case\n{use}\nCASES = [function_case(dict)]")
    project.config["cases"] = {"files": "b.py"}
    assert {"steadybench.cases.function", "steadybench.sparse.keys"} <= set(
        project.plan().jobs[0].subject.code
    )


def test_an_interrupted_force_leaves_no_old_round_standing_whatever_the_clocks_say(runs):
    runs.config["rounds"] = 2
    store_pending(runs)
    for path in runs.results.glob("records/decode/*"):
        path.write_text(path.read_text().replace('"measured_at":"2', '"measured_at":"9'))
    runs.config["rounds"] = 1
    store_pending(runs, ms=10.0, forced=["decode"])
    runs.config["rounds"] = 2
    assert len(store_pending(runs, ms=10.0)) == 2
    assert [row["median_ms"] for row in runs.rows("decode")] == ["15"] * 2


@pytest.mark.parametrize(
    ("file", "old", "new", "same"),
    [
        ("measure/sampler.py", "import math", "import math  # a comment", True),
        ("measure/sampler.py", "which cannot be a time", "which {calls} is no time", True),
        ("files/settings.py", "Did you mean", "Perhaps", True),
        ("files/settings.py", "MAX_LIST_ITEMS = 5000", "MAX_LIST_ITEMS = 9", True),
        ("models/suite.py", "MAX_CONTEXT = 1 << 24", "MAX_CONTEXT = 9", True),
        ("models/engines/xla.py", "which is very slow", "and that takes long", True),
        ("measure/remote.py", "for want of memory", "for lack of memory", True),
        ("hat/batches.py", "name its `deallocator`", "set `deallocator`", True),
        ("models/plots.py", "import pandas as pd", "import pandas", True),
        ("measure/sampler.py", "STEADY_WINDOW = 3", "STEADY_WINDOW = 4", False),
        ("measure/devices.py", '"PJRT_NPROC"', '"OTHER"', False),
        ("hat/loop.py", "const size_t a", "volatile size_t a", False),
        ("hat/headers.py", '"long long"', '"long"', False),
        ("models/engines/native/linear.h", "#pragma once", "#pragma once\nint x;", False),
    ],
)
def test_only_what_can_change_a_time_is_in_the_key(tmp_path, monkeypatch, file, old, new, same):
    package = tmp_path / "steadybench"
    shutil.copytree(code.PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code, "PACKAGE", package)
    builders = (
        f"steadybench.{name}"
        for name in ("models.engines.xla", "models.engines.native.engine", "hat.builder")
    )
    roots = (*builders, "steadybench.runner.rounds", keys.WORKER)
    before, text = code.Code(FileMemo()).hashes(*roots), (package / file).read_text()
    assert old in text
    (package / file).write_text(text.replace(old, new))
    assert (code.Code(FileMemo()).hashes(*roots) == before) == same


def test_code_is_parsed_once_for_each_content_and_a_damaged_cache_changes_no_hash(tmp_path, monkeypatch):
    monkeypatch.setenv("STEADYBENCH_CACHE", str(tmp_path / "cache"))
    for name, text in {"a.py": "import os", "copy.py": "import os", "b.py": "import re"}.items():
        (tmp_path / name).write_text(text)
    first = code.python_outline(tmp_path / "a.py")
    with monkeypatch.context() as patch:
        patch.setattr(code, "_parsed", None)
        assert code.python_outline(tmp_path / "copy.py") == first
    (stored,) = (tmp_path / "cache" / "outlines").iterdir()
    stored.write_bytes(stored.read_bytes()[:9])
    assert code.python_outline(tmp_path / "a.py") == first != code.python_outline(tmp_path / "b.py")
