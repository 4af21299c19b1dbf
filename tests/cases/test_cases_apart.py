"""What one case changes in its process is not there for the next, and watching it leaves nothing behind."""

import gc
import os
from dataclasses import replace

import pytest

from steadybench import BenchmarkCase, run_cases
from steadybench.cases.suite import SUITE, file_subject
from steadybench.measure.devices import Device, available_cores
from steadybench.measure.taps import tapped
from steadybench.plugin import PlanContext
from steadybench.runner.command import measure_now

HEAD = """
import gc, os, sys, threading
from steadybench import BenchmarkCase, function_case
def case(setup, look):
    details = lambda *_: {"seen": str(look()), "pid": os.getpid()}
    return BenchmarkCase("c", "g", ({},), lambda _: exec(setup, globals()), lambda _: 0, abs,
        modes=["hot_op"], details=details)
"""


def measured(folder, source):
    (folder / "mine.py").write_text(HEAD + source)
    subject = file_subject(folder / "mine.py", PlanContext({}, folder / "scratch"))
    found = measure_now(SUITE, replace(subject, warmup=0, repeats=1), Device(), None)
    return [point.result for _, point in found]


def test_settings_are_put_back_and_a_worker_that_cannot_be_mended_is_replaced(tmp_path):
    setups = [
        "",
        "gc.disable(); os.chdir('/'); os.environ['MINE'] = '1'\n"
        "os.sched_setaffinity(0, [*os.sched_getaffinity(0)][:1])",
        "threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "os.environ['XLA_FLAGS'] = '--any'",
        "threading.Thread(target=lambda: all(iter(lambda: 1, 0)), daemon=True).start()",
        "os.nice(1)",
        "",
    ]
    look = "lambda: (gc.isenabled(), os.getcwd(), os.getenv('MINE'), os.sched_getaffinity(0))"
    found = [
        result.details for result in measured(tmp_path, f"CASES = [case(each, {look}) for each in {setups}]")
    ]
    assert [each["seen"] == found[0]["seen"] for each in found] == [True, False, *[True] * 5]
    pids = [each["pid"] for each in found]
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 0, 4, 5, 6]


@pytest.mark.skipif(available_cores() < 2, reason="needs two cores")
def test_torch_starts_each_point_afresh_even_if_a_point_imports_it(tmp_path):
    found = measured(
        tmp_path,
        """
look = lambda: (torch.get_num_threads(), torch.is_grad_enabled())
CASES = [case("import torch; torch.set_num_threads(1); torch.set_grad_enabled(False)", look), case("", look)]
graphs = []
def backend(graph, _):
    graphs.append(graph)
    return graph
def double(x):
    return x * 2
setup = "torch.compile(double, dynamic=False, backend=backend)(torch.ones(%d))"
CASES += [case("import torch._dynamo", int), case("torch._dynamo.config.recompile_limit = 0", int)]
CASES += [case(setup % size, lambda: len(graphs)) for size in range(2, 12)]
""",
    )
    assert [result.details["seen"] for result in found[:2]] == ["(1, False)", f"({available_cores()}, True)"]
    assert "torch ran on 1 thread" in found[0].notes and not found[1].notes
    assert found[-1].details["seen"] == "10" and len({result.details["pid"] for result in found}) == 1


def test_code_that_kept_a_tapped_function_gets_the_real_one():
    real, heard, names = os.listdir, [], {}
    with tapped([(os, "listdir", heard.append)]):
        exec("from os import listdir", names)
        kind = type("Kind", (), {"listdir": os.listdir})
        assert kind.listdir is os.listdir  # which the class now has in its cache
        if not (child := os.fork()):
            os._exit(os.listdir is not real)
        closed = (lambda kept: lambda: kept)(os.listdir)
        assert names["listdir"]("/") == real("/") and os.listdir in os.supports_fd
    assert heard == ["/"] and os.listdir is names["listdir"] is closed() is kind.listdir is real
    assert os.waitpid(child, 0)[1] == 0


def test_run_cases_keeps_its_points_apart_too():
    def case(setup):
        return BenchmarkCase("c", "g", ({},), setup, id, abs, details=lambda *_: {"collects": gc.isenabled()})

    found = run_cases([case(lambda _: gc.disable()), case(id)], warmup=0, repeats=1)
    assert [result.details["collects"] for result in found] == [False, True]
