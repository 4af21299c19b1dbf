import os
import subprocess
import sys

import pytest
from made_runs import copy_run

from steadybench import BenchmarkError
from steadybench.files.settings import parse_section
from steadybench.measure.devices import Device
from steadybench.models.discovery import discover
from steadybench.models.suite import BATCH, DECODE, PREFILL, SETTINGS
from steadybench.plugin import PlanContext


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(suite="decode", device="cpu", **config):
    schema = {**SETTINGS, **{each.name: each.section for each in (PREFILL, DECODE, BATCH)}}
    context = PlanContext(parse_section(config, schema), scratch=None)
    return next(each for each in (PREFILL, DECODE, BATCH) if each.name == suite).subjects(
        context, Device.named(device)
    )


def names(entries=None):
    return [found.name for found in discover(entries)]


def test_unset_means_runs_or_else_the_demos():
    demos = plan()
    assert [subject.columns["checkpoint"] for subject in demos] == ["gqa", "mha", "mla", "moe"]
    assert all(s.columns["weights"] == "random" and "val_loss" not in s.columns and s.needs for s in demos)
    copy_run("v010_mha", "runs/mine")
    assert names() == ["mine"]


def test_folders_globs_links_and_strays(tmp_path):
    odd = "a, 'é' $x [1].b"
    for path in (f"runs/{odd}", "runs/plain", "runs/.hidden", "elsewhere/linked"):
        copy_run("v010_mha", path)
    (tmp_path / "runs/plots").mkdir()
    (tmp_path / "runs/plots/config.yaml").write_text("colour: red")
    (tmp_path / "runs/notes.txt").write_text("")
    for link, target in {
        "latest": "plain",
        "other": "../elsewhere/linked",
        "gone": "nowhere",
        "loop": ".",
    }.items():
        os.symlink(target, f"runs/{link}")
    assert names(["runs"]) == names(["runs/*", "runs/plain/"]) == [odd, "other", "plain"]
    assert names([f"runs/{odd}"]) == [odd]


def test_names_grow_only_to_tell_two_apart():
    for path in ("a/x/best", "b/x/best", "c/best", "c/only"):
        copy_run("v010_mha", path)
    assert names(["a/x", "b/x", "c"]) == ["a/x/best", "b/x/best", "c/best", "only"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [("nowhere", "matches nothing"), ("z*", "matches nothing"), (".", "holds no checkpoint")],
)
def test_a_path_without_checkpoints_stops_the_run(entry, message):
    with pytest.raises(BenchmarkError, match=message):
        plan(checkpoints=entry)


def test_identity_follows_content_alone(tmp_path):
    run = copy_run("v010_mha", tmp_path / "runs/a")
    (before,) = plan()
    run = run.rename(tmp_path / "runs/b")
    (run / "config.yaml").write_text("# a comment\n" + (run / "config.yaml").read_text())
    (run / "training_log.csv").write_text("step,val_loss\n1,0.5\n")
    (run / "model_weights.msgpack").write_bytes(b"not the file that is loaded")
    (after,) = plan()
    assert (after.identity, after.needs.identity) == (before.identity, before.needs.identity)
    assert after.columns["val_loss"] == 0.5 != before.columns["val_loss"]
    (run / "best_model_weights.msgpack").write_bytes(b"other weights")
    assert plan()[0].identity != before.identity


def test_a_bad_folder_costs_only_its_own_rows():
    copy_run("v010_mha", "runs/good")
    (copy_run("v010_mha", "runs/bad log") / "training_log.csv").write_text("val_loss\nhigh\n")
    (copy_run("v010_mha", "runs/bad config") / "config.yaml").write_text("dim: [")
    (copy_run("v010_mha", "runs/no config") / "config.yaml").unlink()
    (copy_run("v010_mla", "runs/no weights") / "best_model_weights.msgpack").unlink()
    subjects = {subject.columns["checkpoint"]: subject for subject in plan()}
    outcomes = {name: subject.points[0].outcome for name, subject in subjects.items()}
    assert outcomes["good"] is None and outcomes["bad log"] is None
    assert "not a number" in subjects["bad log"].columns["note"]
    for name, cause in {
        "bad config": "YAML",
        "no config": "no config.yaml",
        "no weights": "random_weights",
    }.items():
        assert outcomes[name][0] == "error" and cause in outcomes[name][1]
    (asked,) = plan(checkpoints="runs/no weights", random_weights=True)
    assert asked.points[0].outcome is None and asked.columns["weights"] == "random"
    assert "val_loss" not in asked.columns


def test_engines_that_do_not_apply_are_skipped_without_a_job():
    subjects = plan(
        "batch", "cuda", engines="xla, native, transformers", batch={"sizes": [4, 1], "context": 8}
    )[:3]
    assert [subject.points[0].outcome and subject.points[0].outcome[0] for subject in subjects] == [
        None,
        "skipped",
        "skipped",
    ]
    assert [point.columns for point in subjects[0].points] == [
        {"batch_size": n, "context": 8} for n in (1, 4)
    ]


def test_planning_imports_nothing_heavy():
    code = (
        "import sys, steadybench.models.suite; print({'jax', 'torch', 'pandas', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
