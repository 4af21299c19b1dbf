"""A failure is one row now, and a retry on the next run."""

import json
import os
from pathlib import Path

import pytest

from steadybench import BenchmarkError
from steadybench.cli.main import main
from steadybench.records.store import read_record, record_files
from steadybench.runner.supervisor import ATTEMPTS, supervise

FAULTS = {
    "segfault": ("os.kill(os.getpid(), signal.SIGSEGV)", "crashed", "SIGSEGV"),
    "killed": ("os.kill(os.getpid(), signal.SIGKILL)", "crashed", "SIGKILL"),
    "quits": ("print('bye', flush=True); os._exit(3)", "crashed", "code 3; last output: bye"),
    "hangs": ("time.sleep(600)", "timeout", "no result within 4 s"),
    "greedy": ("bytearray(1 << 50)", "oom", "MemoryError"),
    "raises": ("1 / 0", "error", "ZeroDivisionError"),
    "skips": ("raise SkipCase('not here')", "skipped", "not here"),
}


def test_each_fault_costs_one_point_and_is_retried_alone(project):
    project.cases("first", *FAULTS, "wrong", "last")
    project.config["timeout_s"] = 4
    for name, (code, _, _) in FAULTS.items():
        project.on_setup(name, code)
    Path("wrong.wrong").touch()
    project.measure()
    rows = {row["case"]: row for row in project.rows()}
    for name, (_, status, cause) in {**FAULTS, "wrong": ("", "wrong", "failed its check")}.items():
        assert (rows[name]["status"], rows[name]["median_ms"]) == (status, "")
        assert cause in rows[name]["note"]
    assert [(rows[name]["status"], rows[name]["rounds"]) for name in ("first", "last")] == [("ok", "2")] * 2
    assert project.started() == sorted([*FAULTS, "wrong", *["first", "last"] * 2])

    for path in [*Path().glob("*.do"), Path("wrong.wrong")]:
        path.unlink()
    project.measure()
    assert set(project.started()) == {*FAULTS, "wrong"} - {"skips"}
    assert [name for name, status in project.statuses().items() if status != "ok"] == ["skips"]
    assert project.measure() == []


def test_a_failure_in_a_later_round_withholds_the_time(project):
    project.cases("flaky")
    project.on_setup("flaky", "Path('.luck', 'flaky').write_text('1 / 0')")
    project.measure()
    assert [(row["status"], row["median_ms"]) for row in project.rows()] == [("error", "")]
    assert [job.round for job in project.plan().jobs] == [2]


def test_a_file_rewritten_while_it_is_measured_gives_no_time(project):
    project.cases("before", "during", "after")
    project.on_setup("during", "open('bench.py', 'a').write('X = 1')")
    project.config["rounds"] = 1
    project.measure()
    assert project.statuses() == {"before": "ok", "during": "error", "after": "error"}
    assert "bench.py: changed or vanished during the run" in project.rows()[1]["note"]


def test_a_missing_gpu_is_an_error_and_never_a_cpu_time(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project.cases("a")
    project.config["devices"] = ["cuda:0", {"name": "one", "threads": 1}]
    project.measure()
    gpu, cpu = project.rows()
    assert (gpu["status"], gpu["median_ms"], cpu["status"], cpu["threads_variable"]) == (
        "error",
        "",
        "ok",
        "1",
    )
    assert "request a gpu" in gpu["note"].lower()


def test_the_last_attempt_writes_off_the_job_without_measuring(project):
    project.cases("a", "b")
    job = project.plan().jobs[0]
    supervise(job, project.results, attempt=ATTEMPTS)
    (path,) = record_files(project.results, "cases")
    assert [point.result.status for point in read_record(path).points] == ["crashed"] * 2
    assert project.started() == []


DAMAGE = {
    "truncated": lambda text: text[: len(text) // 2],
    "empty": lambda text: "",
    "not a record": lambda text: "[1, 2]",
    "negative time": lambda text: text.replace('"samples_ms":[', '"samples_ms":[-'),
    "missing field": lambda text: text.replace('"status"', '"statue"'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_named_and_measured_again(project, capsys, damage):
    project.cases("a")
    project.measure()
    path = list(record_files(project.results, "cases"))[1]
    path.write_text(DAMAGE[damage](path.read_text()))
    assert [job.round for job in project.measure()] == [2]
    assert f"{path.name}: damaged record" in capsys.readouterr().err
    assert project.rows()[0]["rounds"] == "2"


def test_prune_shows_first_and_keeps_what_is_used_or_newer(project, capsys):
    project.cases("old")
    project.measure()
    old = list(record_files(project.results, "cases"))
    project.cases("new")
    project.measure()
    newer = old[0].with_name("newer.json")
    newer.write_text('{"format": 3}')
    with pytest.raises(BenchmarkError, match="Upgrade"):
        read_record(newer)
    Path("c.json").write_text(json.dumps(project.config))

    assert main(["prune", "--configfile", "c.json"]) == 0
    shown = capsys.readouterr().out
    assert all(path.exists() and path.name in shown for path in old)
    assert main(["prune", "--configfile", "c.json", "--yes"]) == 0
    assert (list(filter(os.path.exists, old)), newer.exists(), project.plan().jobs) == ([], True, [])
