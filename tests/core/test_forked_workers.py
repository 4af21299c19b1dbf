"""Workers forked from a warm parent stand for fresh processes, or give way to them."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from steadybench.cases.suite import file_subject
from steadybench.measure import forks
from steadybench.measure.devices import Device
from steadybench.measure.forks import Parents
from steadybench.measure.parent import is_running
from steadybench.plugin import PlanContext
from steadybench.runner.crew import BOTH, Bench, Crew, Start, Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import sampler

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

CASE = """
import os, sys
%s
import numpy as np
from steadybench import BenchmarkCase
from steadybench.measure.case import Sampling

def details(*seen):
    return {"parent": os.getppid(), "address": np.empty(1 << 22).ctypes.data, "draw": np.random.rand(), "own": str(%s)}

CASES = [BenchmarkCase("case", "", ({},), dict, dict, lambda _: %s, details=details, modes=["hot_op"],
                       sampling=Sampling(warmup=0, repeats=2))]
"""


@pytest.fixture
def runner(tmp_path):
    parents = Parents()
    yield Runner(Bench(Device(), parents=parents, scratch=tmp_path / "scratch"))
    parents.close()


def subject(tmp_path, before="", own="0", run="0"):
    (path := tmp_path / "bench.py").write_text(CASE % (before, own, run))
    return file_subject(path, PlanContext({}, tmp_path))


def measured(runner, subject):
    (found,) = runner.serve([subject], sampler(True), Start(forked=BOTH, cold=()))
    return found if isinstance(found, Unmeasured) else found.details


def test_children_share_a_parent_but_not_a_layout_or_a_seed(runner, tmp_path):
    case = subject(tmp_path, "import jax")
    found = [measured(runner, case) for _ in range(4)]
    assert len({each["parent"] for each in found} - {os.getpid()}) == 1
    assert len({each["address"] for each in found}) > 2
    assert len({each["draw"] for each in found}) == 4


def test_the_parent_is_renewed_now_and_then(runner, tmp_path):
    now, case = [0.0], subject(tmp_path)
    runner.bench.parents.clock = lambda: now[0]
    first = measured(runner, case)["parent"]
    now[0] += forks.RENEW_S + 1
    assert measured(runner, case)["parent"] not in (first, os.getpid())
    assert not is_running(first)


def test_a_variable_set_before_an_import_still_takes_effect(runner, tmp_path):
    case = subject(tmp_path, "os.environ['JAX_ENABLE_X64'] = '1'\nimport jax", own="jax.numpy.ones(1).dtype")
    assert measured(runner, case) | {"address": 0, "draw": 0} == {
        **{"parent": os.getpid(), "own": "float64", "address": 0, "draw": 0}
    }


def test_a_projects_own_copy_of_a_warm_module_is_the_one_imported(runner, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/opt_einsum.py").write_text("OWN = 'mine'")
    case = subject(tmp_path, "import opt_einsum", own="getattr(opt_einsum, 'OWN', None)")
    case = replace(case, libraries=("jax",), environment={"PYTHONPATH": str(tmp_path / "lib")})
    assert measured(runner, case)["own"] == "mine"


def test_two_revisions_share_a_parent_and_keep_their_own_code(runner, tmp_path):
    case, found = subject(tmp_path, own="__import__('project').NAME"), []
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "project.py").write_text(f"NAME = {name!r}")
        found.append(measured(runner, replace(case, environment={"PYTHONPATH": str(tmp_path / name)})))
    assert [each["own"] for each in found] == ["old", "new"]
    assert found[0]["parent"] == found[1]["parent"] != os.getpid()


def test_sides_that_cannot_share_a_parent_are_fresh_processes(runner, tmp_path):
    case = subject(tmp_path)
    with Crew([case, replace(case, environment={"X": "1"})], runner.bench, Start(forked=BOTH)) as crew:
        assert all(isinstance(worker.process, subprocess.Popen) for worker in crew.workers.values())


def test_a_parent_with_threads_forks_nothing(runner, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import threading, time; threading.Thread(target=time.sleep, args=(60,), daemon=True).start()"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert measured(runner, subject(tmp_path))["parent"] == os.getpid()


def test_a_childs_death_is_told_and_the_next_one_works(runner, tmp_path):
    found = measured(runner, subject(tmp_path, run="os.kill(os.getpid(), 11)"))
    assert found.outcomes[0][0] == "crashed" and "SIGSEGV" in found.outcomes[0][1]
    assert measured(runner, subject(tmp_path))["parent"] != os.getpid()


def test_jax_caches_the_set_up_but_not_a_compile_that_is_timed(runner, tmp_path):
    before = "import itertools, jax; counts = itertools.count(1)"
    case = subject(tmp_path, before, run="jax.jit(lambda x: x + next(counts))(np.ones(3))")
    measured(runner, case)
    assert len(list((tmp_path / "scratch").glob("*/jax/*-cache"))) == 1


def test_a_killed_owner_leaves_no_parent_or_child(tmp_path):
    script = """
import os, time
from steadybench.measure.forks import Parents
read, write = os.pipe()
child = Parents().fork("steadybench.measure.worker", [], os.environ, [2, 2, read, write], 60)
print(child.pid, open(f"/proc/{child.pid}/stat").read().rpartition(")")[2].split()[1], flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as owner:
        pids = [int(pid) for pid in owner.stdout.readline().split()]
        owner.kill()
    deadline = time.monotonic() + 60
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert len(pids) == 2
