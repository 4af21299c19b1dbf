"""The time left, by a fake clock, and what a run shows while it works."""

import contextlib
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from steadybench.pipeline.forecast import Forecast, Task
from steadybench.pipeline.progress import Progress

TABLE = "results/cases.csv"


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def run(self, forecast, name, seconds):
        forecast.start(name)
        self.now += seconds
        forecast.finish(name)


def rounds(subject, weight=1.0, kind="decode"):
    return {f"{subject}{number}": Task(subject, kind, weight, subject, True) for number in (1, 2, 3)}


def test_a_later_round_costs_what_the_earlier_one_did():
    forecast = Forecast(
        rounds("small") | rounds("large") | {"plot": Task.other("plot", "a.png")}, clock := Clock()
    )
    assert forecast.outlook() == (0, None)
    clock.run(forecast, "small1", 10)
    assert forecast.outlook()[1] == 5 * 10 + 2
    clock.run(forecast, "large1", 100)
    assert forecast.outlook() == pytest.approx((110 / 332, 222))
    forecast.start("large2")
    clock.now += 40
    assert forecast.outlook()[1] == 182
    clock.now += 1000
    assert forecast.outlook()[1] > 122  # a late job is not taken to be over


def test_unseen_work_is_weighed_and_loads_say_nothing_of_timed_jobs():
    tasks = {"load": Task("", "load", 1)} | rounds("a") | rounds("b", 4, "sparse")
    forecast = Forecast(tasks, clock := Clock())
    clock.run(forecast, "load", 500)
    assert forecast.outlook()[1] is None
    forecast.start("a1")
    clock.now += 77
    forecast.fail("a1")
    clock.run(forecast, "a1", 10)
    assert (forecast.done, forecast.outlook()[1]) == (2, 2 * 10 + 3 * 40)


def test_a_plain_line_comes_each_tenth_or_half_minute():
    tasks = {number: Task("odd\x1b", "decode", 1, timed=True) for number in range(100)}
    progress, lines = Progress(tasks, clock := Clock()), []
    for name in tasks:
        progress.started(name)
        lines.append(progress.due_line())
        clock.now += 1
        progress.ended(name, True)
    lines = list(filter(None, lines))
    assert 9 <= len(lines) <= 11
    assert lines[1] == " 10% 10/100 jobs in 0:10, about 1:30 left | odd\\x1b"
    progress = Progress(tasks, clock)
    progress.started(0)
    due = []
    for _ in range(61):
        due.append(bool(progress.due_line()))
        clock.now += 1
    assert sum(due) == 3


@pytest.fixture
def failing(project):
    project.cases("good", "bad")
    project.config["rounds"] = 1
    project.on_setup("good", "time.sleep(2.5)")
    project.on_setup("bad", "1 / 0")
    return project


def test_a_log_gets_plain_lines_and_failures_and_snakemakes_own_keeps_the_rest(failing):
    output = failing.run(TABLE)
    assert "jobs in 0:0" in output and "round 1 (2 points): 2/2 bad: error" in output
    assert "Finished jobid" not in output and "\x1b" not in output
    assert "Finished jobid" in next(Path(".snakemake/log").iterdir()).read_text()
    output = failing.run(TABLE, "-p")
    assert "Finished jobid" in output and "jobs in 0:0" not in output


def test_a_terminal_gets_one_bar_with_failures_above_it(failing):
    ours, theirs = pty.openpty()
    failing.environment["TERM"] = "xterm"
    run = failing.start(TABLE, stdout=theirs)
    os.close(theirs)
    seen = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            seen += more
    assert run.wait() == 0
    assert b"%|" in seen
    left = [line.rpartition("\r")[2] for line in seen.decode().split("\r\n")]
    assert "cases: bench.py on cpu, round 1 (2 points): 2/2 bad: error" in left
    assert "results/cases.csv: 1 ok, 1 error" in left
    assert not any("%|" in line for line in left)


def test_a_rerun_closes_too_but_never_with_a_stale_table(project):
    project.cases("a")
    project.config["rounds"] = 1
    project.run(TABLE)
    assert "cases.csv: 1 ok" in project.run(TABLE)
    assert "cases.csv: 1 ok" not in project.run("-n", TABLE)
    project.cases("a", "b")
    assert "cases.csv: " not in project.run(TABLE, "--until", "cases")


def test_a_dry_run_into_a_closed_pipe_ends_quietly(project):
    project.cases("a")
    with open("bench.py", "a") as file:
        file.write("while not os.access('closed', os.F_OK): time.sleep(0.05)")
    run = project.start("-n", stderr=subprocess.PIPE)
    run.stdout.readline()
    run.stdout.close()
    Path("closed").touch()
    with run.stderr as said:
        assert "Traceback" not in said.read()
    assert run.wait() == 128 + signal.SIGPIPE


def test_scratch_lasts_for_one_run(project):
    project.cases("a")
    project.config["rounds"] = 1
    old = project.results / "work/scratch/old"
    old.mkdir(parents=True)
    project.on_setup(
        "a", "assert not os.path.exists('results/work/scratch'); os.makedirs('results/work/scratch/new')"
    )
    project.run("-n", TABLE)
    assert old.exists()
    project.run(TABLE)
    assert (project.statuses(), old.parent.exists()) == ({"a": "ok"}, False)
    project.on_setup(
        "a", "os.makedirs('results/work/scratch/new'); os.remove('results/work/cases.plan.json')"
    )
    output = project.run(TABLE, "-F", code=1)
    assert "Error in rule merge" in output and "Complete log" in output
    assert not old.parent.exists()
