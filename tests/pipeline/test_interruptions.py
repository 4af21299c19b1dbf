"""Real signals and a really full disk. Whatever happens, finished points stay and the next run goes on."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from steadybench.records.store import read_record, record_files

TABLE = "results/cases.csv"
ALL_OK = dict.fromkeys("abc", "ok")

pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="watches processes through /proc")


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def descendants(pid):
    try:
        children = [
            int(child)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for child in (task / "children").read_text().split()
        ]
    except OSError:
        return []
    return [found for child in children for found in (child, *descendants(child))]


@pytest.fixture
def stuck(project):
    """A run that has finished `a` and hangs in `b`: (Snakemake, the worker's pid, the supervisor's pid)."""
    project.cases(*"abc")
    project.config["rounds"] = 1
    hung = project.hang_once("b")
    run = project.start(TABLE, process_group=0)
    yield run, *hung()
    run.kill()


def test_a_killed_supervisor_costs_only_the_point_under_way(project, stuck):
    run, worker, supervisor = stuck
    os.kill(supervisor, signal.SIGKILL)
    assert run.wait() == 0
    assert is_gone(worker)
    assert project.statuses() == {"a": "ok", "b": "crashed", "c": "ok"}
    assert project.started() == list("abc")


def test_ctrl_c_stops_everything_and_the_next_run_goes_on(project, stuck):
    run, worker, supervisor = stuck
    os.killpg(run.pid, signal.SIGINT)
    assert "Traceback" not in run.communicate()[0]
    project.wait_for(lambda: is_gone(worker) and is_gone(supervisor))
    assert project.started() == ["a", "b"]
    project.run(TABLE)
    assert (project.statuses(), project.started()) == (ALL_OK, ["b", "c"])


def test_a_second_run_is_refused_and_a_killed_snakemake_leaves_no_orphan(project, stuck):
    run, worker, supervisor = stuck
    assert "another run is using" in project.run(TABLE, code=1)
    run.kill()  # and not yet reaped
    project.wait_for(lambda: is_gone(worker) and is_gone(supervisor))
    project.trail()
    assert "--unlock" in project.run(TABLE, code=1)
    project.run("--unlock", TABLE)
    project.run(TABLE)
    assert (project.statuses(), project.started()) == (ALL_OK, ["b", "c"])


def test_a_dry_or_refused_run_changes_nothing(project, stuck):
    def files():
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in project.results.rglob("*.*")}

    before = files()
    project.config |= {"suites": ["matmul"], "rounds": 4, "serving": {"latency_limit_ms": 1}}
    project.run("-n", "-F")
    project.run("--dag")
    project.run(code=1)
    assert files() == before


def test_kills_at_random_moments_lose_no_record(project):
    project.cases(*"abc")
    project.config["rounds"] = 8
    dice = random.Random(0)
    kept = {}
    for _ in range(3):
        run = project.start(TABLE, "--nolock", stdout=subprocess.DEVNULL)
        project.wait_for(lambda run=run: (project.folder / "trail").exists() or run.poll() is not None)
        for _ in range(3):
            time.sleep(dice.uniform(0, 0.5))
            for pid in descendants(run.pid)[dice.randrange(3) :][:1]:
                subprocess.run(["kill", "-9", str(pid)], check=False)
        family = descendants(run.pid)
        run.kill()
        run.wait()
        project.wait_for(lambda family=family: all(map(is_gone, family)))
        project.trail()
        kept |= {
            path: read_record(path)
            for path in record_files(project.results, "cases")
            if "partial" not in path.name
        }
    project.run(TABLE)
    assert [(row["status"], row["rounds"]) for row in project.rows()] == [("ok", "8")] * 3
    assert {path: read_record(path) for path in kept} == kept


def test_a_full_disk_is_named_and_nothing_is_lost(project):
    project.results.mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", project.results], capture_output=True
    )
    if mounted.returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        project.cases(*"abc")
        project.config["rounds"] = 1
        project.on_setup("b", "os.remove('b.do'); os.system('head -c 2000000 /dev/zero > results/filler')")
        output = project.run(TABLE, code=1)
        assert "No space left on device" in output
        (project.results / "filler").unlink()
        project.trail()
        project.run(TABLE)
        assert (project.statuses(), "a" in project.started()) == (ALL_OK, False)
    finally:
        subprocess.run(["umount", project.results], check=True)
