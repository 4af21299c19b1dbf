"""The workflow as Snakemake runs it."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from steadybench.files.bundle import bundle

TABLE = "results/cases.csv"


def test_a_rerun_does_nothing_and_forcing_measures_again(project):
    project.cases("a")
    assert "round 2" in project.run("-n", TABLE)
    assert project.started() == []
    assert "cases.csv: 1 ok" in project.run(TABLE)
    assert project.started() == ["a", "a"]
    shutil.rmtree(".snakemake")
    assert "Nothing to be done" in project.run(TABLE)
    for force in (["-F"], ["-R", "cases"]):
        before = project.rows()[0]
        project.run(TABLE, *force)
        assert project.started() == ["a", "a"]
        assert project.rows()[0]["measured_at"] > before["measured_at"]
        assert project.rows()[0]["rounds"] == "2"
    project.config["rounds"] = 1
    project.run(TABLE)
    assert (project.started(), project.rows()[0]["rounds"]) == ([], "1")


def test_timed_jobs_never_overlap_and_rounds_are_spread_out(project, other_project, tmp_path):
    for each in (project, other_project):
        for name in "abc":
            each.cases(name, file=f"{name}.py")
            each.on_setup(name, "time.sleep(0.2)")
        (each.folder / "trail").symlink_to(tmp_path / "trail")
    other_project.config["rounds"] = 1
    for name in "abc":
        other_project.cases(name.upper(), file=f"{name}.py")
    runs = [each.start("--cores", "8", TABLE) for each in (project, other_project)]
    assert [run.wait() for run in runs] == [0, 0]
    trail = project.trail()
    assert [event for event, *_ in trail] == ["start", "end"] * 9
    ours = [name for event, name, *_ in trail if event == "start" and name.islower()]
    assert sorted(ours[:3]) == sorted(ours[3:]) == list("abc")


def test_the_exit_code_follows_strict_and_whether_anything_succeeded(project):
    project.cases("good", "bad")
    project.config["rounds"] = 1
    project.on_setup("bad", "1 / 0")
    assert "error: bad on cpu (1 point): ZeroDivisionError" in project.run(TABLE)
    project.config["strict"] = True
    assert "`strict` is set" in project.run(TABLE, code=1)
    assert project.statuses() == {"good": "ok", "bad": "error"}
    project.config["strict"] = False
    project.cases("bad")
    assert "Nothing was measured" in project.run(TABLE, code=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"rouds": 1}, "Did you mean `rounds`?"), ({"suites": "decode", "checkpoints": "nowhere*"}, "nowhere*")],
)
def test_bad_input_stops_before_any_job_without_a_traceback(project, settings, message):
    project.config |= settings
    output = project.run(code=2)
    assert message in output
    assert "Traceback" not in output
    assert not (project.results / "records").exists()


def test_checkpoints_become_tables_plots_and_a_report(project):
    """The main job, with odd names, a stray folder, a truncated file and a model that cannot be decoded."""
    fixtures = bundle() / "tests" / "fixtures" / "runs"
    names = {"=1+1, 'é' $x.y": "v010_mla", "cut": "v010_mha", "diffusion": "v0414_diffusion"}
    for name, fixture in names.items():
        shutil.copytree(fixtures / fixture, f"runs/{name}", copy_function=shutil.copyfile)
    os.truncate("runs/cut/best_model_weights.msgpack", 5000)
    Path("runs/notes").mkdir()
    project.config |= {
        **{"suites": ["prefill", "decode", "batch"], "rounds": 1, "plot_formats": ["png"]},
        **{
            "prefill": {"lengths": 8},
            "decode": {"contexts": [64, 9999]},
            "batch": {"sizes": 4, "context": 8},
        },
    }
    assert "error: cut on cpu" in project.run()
    rows = {(row["checkpoint"], row["context"]): row for row in project.rows("decode")}
    assert {key: row["status"] for key, row in rows.items()} == {
        **{("'=1+1, 'é' $x.y", "64"): "ok", ("'=1+1, 'é' $x.y", "9999"): "skipped"},
        **{("cut", "64"): "error", ("cut", "9999"): "error"},
        **{("diffusion", "64"): "skipped", ("diffusion", "9999"): "skipped"},
    }
    good = rows["'=1+1, 'é' $x.y", "64"]
    assert float(good["tokens_per_s"]) == pytest.approx(1000 / float(good["median_ms"]))
    assert (good["type"], good["checked"], good["kv_cache_mb"]) == (
        "MLA",
        "True",
        good["kv_cache_allocated_mb"],
    )
    assert float(project.rows("summary")[0]["tps_64"]) == pytest.approx(float(good["tokens_per_s"]))
    for plot in ("decode_scaling", "prefill_scaling", "batch_scaling", "kv_cache", "pareto"):
        assert (project.results / f"{plot}.png").read_bytes().startswith(b"\x89PNG")
    assert "=1+1" in (project.results / "report.html").read_text()


def test_the_dag_shows_finished_jobs_under_stable_names_with_their_inputs(project):
    project.cases("a")
    before = re.findall(r'label = "cases\\njob: ([\w-]+)', project.run("--dag", "dot", TABLE))
    project.run(TABLE)
    os.utime("bench.py")
    assert (
        re.findall(r"job: ([\w-]+).*dashed", project.run("--dag", "dot", TABLE)) == before
        and len(before) == 2
    )
    jobs = [
        line
        for line in project.run(TABLE, "--detailed-summary").splitlines()
        if line.startswith("results/work")
    ]
    assert [str(project.folder / "bench.py") in line for line in jobs] == [True, True]


def test_an_input_that_vanishes_during_the_run_costs_only_its_rows(project):
    for name in "ab":
        project.cases(name, file=f"{name}.py")
    project.on_setup("a", "Path('b.py').unlink(missing_ok=True)")
    project.config["rounds"] = 3
    project.run(TABLE)
    assert project.statuses() == {"a": "ok", "b": "error"}
    assert "changed or vanished" in project.rows()[1]["note"]


def test_another_workflow_can_import_this_one(project):
    project.cases("a")
    Path("Snakefile").write_text(f"""
module bench:
    snakefile: {str(bundle() / "Snakefile")!r}
    config: config["bench"]
use rule * from bench as bench_*

rule count:
    input: "results/cases.csv"
    output: "count.txt"
    shell: "wc -l < {{input}} > {{output}}"
""")
    Path("theirs.json").write_text(str({"theirs": 1, "bench": project.config}))
    command = [sys.executable, "-m", "snakemake", "count.txt", "--cores", "1", "--configfile", "theirs.json"]
    subprocess.run(command, check=True)
    assert (project.statuses(), project.started()) == ({"a": "ok"}, ["a", "a"])
    assert Path("count.txt").read_text().strip() == "2"
    subprocess.run(command, check=True)
    assert project.started() == []
    subprocess.run([*command, "-R", "bench_cases"], check=True)
    assert project.started() == ["a", "a"]


def test_a_wheel_runs_in_an_empty_folder_and_snakemake_can_report_on_it(project, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=bundle(), check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    project.environment["PYTHONPATH"] = str(tmp_path / "site")
    assert "load: " in project.run(
        "-n", "results/kv_cache.png", "results/pareto.pdf"
    )  # it finds its demo architectures
    project.cases("a")
    assert str(tmp_path / "site/steadybench/bundle/profiles/default") in project.run("results/cases.svg")
    project.run("results/cases.svg", "--report", "snakemake.html")
    assert "cases.svg" in Path("snakemake.html").read_text()
