"""What a case starts, prints, forks or writes stays within its worker's bounds."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from steadybench.measure import family, logs
from steadybench.measure.contained import run_contained
from steadybench.measure.devices import Device
from steadybench.measure.forks import Parents
from steadybench.measure.parent import is_running
from steadybench.measure.remote import Worker, WorkerFailure
from steadybench.measure.suite import Point, Subject
from steadybench.runner.crew import BOTH, Bench, Start, Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import sampler

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="watches processes through /proc")

HEAD = """
import ctypes, multiprocessing, os, signal, stat, subprocess, sys, time
from pathlib import Path
from steadybench import function_case

def scatter():
    "A plain child, one with its own session and no variables, a daemon, a stopped one and a pool."
    pids = [subprocess.Popen(["sleep", "600"]).pid]
    pids += [subprocess.Popen(["/bin/sleep", "600"], start_new_session=True, env={}).pid]
    pids += [int(subprocess.getoutput("setsid sleep 600 >/dev/null 2>&1 & echo $!")) for _ in range(2)]
    os.kill(pids[-1], signal.SIGSTOP)
    globals()["pool"] = multiprocessing.get_context("fork").Pool(1, os.setsid)
    pids += [pool.apply(os.getpid), os.getpid()]
    Path("pids.new").write_text(" ".join(map(str, pids)))
    os.rename("pids.new", "pids")

def pipes():
    return [n for n in range(3, 64) if os.path.exists(f"/dev/fd/{n}") and stat.S_ISFIFO(os.fstat(n).st_mode)]

def write_to_pipes(content):
    for number in pipes():
        try:
            os.write(number, content)
        except OSError:
            pass
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def require_all_gone():
    pids = list(map(int, Path("pids").read_text().split()))
    assert len(pids) == 6
    wait_for(lambda: not any(map(is_running, pids)))


def subject_of(calls, before=""):
    """A case for each name and expression."""
    cases = ", ".join(f"function_case(lambda: {call}, name={name!r})" for name, call in calls.items())
    Path("bench.py").write_text(f"{HEAD}\n{before}\nCASES = [{cases}]")
    points, source = tuple(map(Point, calls)), {"path": os.path.abspath("bench.py")}
    builder = "steadybench.cases.builder:build"
    return Subject("cases", "bench", builder, points, source=source, warmup=0, repeats=2)


def outcomes(subject, **bench):
    """Each point's (status, note), or the name in its result."""
    served = Runner(Bench(Device(), **bench)).serve([subject], sampler(True), Start(forked=BOTH))
    return [each.outcomes[0] if isinstance(each, Unmeasured) else each.case for each in served]


@pytest.mark.parametrize(
    ("call", "forked"), [("0", False), ("os.abort()", False), ("os.abort()", True), ("time.sleep(600)", True)]
)
def test_a_workers_family_ends_with_it_and_no_other_process_does(call, forked):
    parents = Parents()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        timeout_s = 0.2 if "sleep" in call else 60
        outcomes(
            subject_of({"a": call}, "scatter()"), timeout_s=timeout_s, parents=parents if forked else None
        )
        require_all_gone()
        assert bystander.poll() is None
    parents.close()


def contained(code):
    command = [sys.executable, "-c", code]
    return f"from steadybench.measure.contained import run_contained; run_contained({command}, 600)"


@pytest.mark.parametrize("nested", [False, True])
def test_a_family_ends_when_its_owner_is_killed(nested):
    code = contained(f"{HEAD}\nscatter(); time.sleep(600)")
    with subprocess.Popen(
        [sys.executable, "-c", contained(code) if nested else code], process_group=0
    ) as owner:
        wait_for(Path("pids").exists)
        os.killpg(owner.pid, signal.SIGKILL)
    require_all_gone()


def test_a_command_gives_its_code_and_last_words_and_leaves_nothing():
    code = f"{HEAD}\nscatter(); print('x' * 10**7); print('bye', flush=True); os._exit(3)"
    status, said = run_contained([sys.executable, "-c", code], 600)
    assert (status, said[-6:], len(said)) == (3, "x\nbye\n", logs.TAIL_BYTES)
    require_all_gone()
    assert run_contained(["sleep", "600"], 0.05) == (None, "")


def test_without_marks_the_group_still_ends(monkeypatch):
    monkeypatch.delattr(family.resource, "prlimit")
    status, said = run_contained(["sh", "-c", "sleep 600 & echo $!"], 600)
    assert status == 0
    wait_for(lambda: not is_running(int(said)))


def test_a_log_keeps_the_beginning_and_the_end_of_all_its_workers():
    flood = "(print('first'), os.system('yes | head -c 30000000'), print({!r}, flush=True), os._exit(1))"
    subject = subject_of(
        {name: flood.format(f"end of {name}") for name in "ab"}, "print('hello', flush=True)"
    )
    Path("log").write_text("earlier\n")
    with open("log", "ab") as log:
        found = outcomes(subject, log=log)
    assert [note.rpartition(": ")[2] for _, note in found] == ["end of a", "end of b"]
    kept = Path("log").read_text()
    assert kept.startswith("earlier\nhello\n") and kept.endswith("end of b\n")
    assert kept.count("steadybench cut") == 1 and len(kept) < logs.HEAD_BYTES + logs.END_BYTES + 100


def test_output_within_the_cap_is_kept_whole_and_a_flood_is_cleared():
    with open("log", "ab") as log:
        output = logs.Output(log)
        os.write(output.fileno(), whole := os.urandom(logs.HEAD_BYTES + logs.END_BYTES))
        output.close()
    assert Path("log").read_bytes() == whole
    output = logs.Output()
    os.write(output.fileno(), bytes(logs.MAX_SPOOL_BYTES) + b"end")
    wait_for(lambda: os.fstat(output.fileno()).st_size == 0)
    assert output.tail().endswith("end")
    output.close()


def test_a_forked_child_ends_with_the_users_code():
    before = """
if not os.fork():
    sys.exit(0)
os.fork()

def forks(child, status, fork=os.fork):
    if not (pid := fork()):
        return child()
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == status

def counted():
    with open("calls", "a") as calls:
        print(os.getpid(), file=calls)
    os.fork() and os.wait()
"""
    calls = {
        "exits": "forks(lambda: sys.exit(7), 7)",
        "raises": "forks(lambda: 1 / 0, 1)",
        "returns": "forks(lambda: 0, 0)",
        "twice": "forks(lambda: (forks(lambda: os._exit(4), 4), os._exit(5)), 5)",
        "in C": "forks(lambda: sys.exit(7), 7, ctypes.PyDLL(None).fork)",
        "counted": "counted()",
    }
    assert outcomes(subject_of(calls, before)) == list(calls)
    assert len(set(Path("calls").read_text().split())) == 1


def test_meddling_with_the_pipes_or_any_signal_costs_one_point():
    faults = {
        "write_to_pipes(b'\\xff')": "garbled",
        """write_to_pipes(b'{"value": 1}\\n')""": "garbled",
        """write_to_pipes(b'{"id": 1, "value": 1}\\n')""": "garbled",
        "(os.closerange(3, 64), [os.open('mine', os.O_RDWR | os.O_CREAT) for _ in range(20)])": "closed a file",
        "os.kill(os.getpid(), signal.SIGRTMIN + 1)": f"died of signal {signal.SIGRTMIN + 1}",
    }
    *failed, closes, last = outcomes(
        subject_of({**{call: call for call in faults}, "closes": "sys.stdout.close()", "last": "0"})
    )
    for (status, note), cause in zip(failed, faults.values(), strict=True):
        assert status == "crashed" and cause in note
    assert (closes, last, Path("mine").read_text()) == ("closes", "last", "")


def test_a_worker_of_an_earlier_revision_is_heard_but_not_twice():
    Path("python").write_text(
        f"#!{sys.executable}\nimport os, sys\nlines = open(int(sys.argv[-2]))\nnext(lines)\n"
        """for count, _ in enumerate(lines, 1):\n    os.write(int(sys.argv[-1]), b'{"value": 1}\\n' * count)"""
    )
    Path("python").chmod(0o755)
    with Worker(Subject("cases", "old", "", (), python="./python"), Device(), 60) as worker:
        assert worker.call("load") == 1
        with pytest.raises(WorkerFailure, match="garbled"):
            worker.call("load")
