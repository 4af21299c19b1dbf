import contextlib
import itertools
import json
import os
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

from steadybench import BenchmarkCase, BenchmarkError, BenchmarkResult, SkipCase, run_case, run_cases
from steadybench.measure import harness, timers
from steadybench.measure.case import Sampling
from steadybench.measure.devices import Device
from steadybench.measure.ready import ReadyPoint
from steadybench.measure.threads import Thread


@pytest.fixture
def clock(monkeypatch):
    """`clock(ms)` lets that much time pass."""
    now = [0]
    monkeypatch.setattr(harness, "threads_of", lambda pid: [])
    monkeypatch.setattr(timers, "perf_counter_ns", lambda: now[0])

    def advance(ms, value=None):
        now[0] += round(ms * 1e6)
        return value

    return advance


@pytest.fixture
def case(clock):
    return BenchmarkCase(
        "double",
        "demo",
        ({"N": 6},),
        setup=lambda params: clock(1000, np.ones((params["N"], 4))),
        prepare=lambda fixture: clock(30, fixture),
        run=lambda prepared: clock(2, prepared[:3] * 2),
        backward=lambda prepared: clock(7, prepared),
    )


def once(case, mode="hot_op"):
    return run_case(case, case.params[0], mode=mode, device="cpu", warmup=1, repeats=3)


@pytest.mark.parametrize(("mode", "ms"), [("hot_op", 2), ("cold_op", 32), ("backward", 37)])
def test_each_mode_times_exactly_its_part(case, mode, ms):
    assert once(case, mode).samples_ms == [ms] * 3


def test_the_first_call_is_never_a_sample(case, clock):
    costs = iter([5000, 2, 2, 2, 2])
    compiling = replace(case, run=lambda _: clock(next(costs)))
    assert run_case(compiling, {"N": 1}, warmup=0, repeats=3).samples_ms == [2] * 3


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
@pytest.mark.parametrize(("wait_ns", "spread", "warmup"), [(0, [], 1), (10**12, [[2, 1]], 3)])
def test_threads_that_queue_on_one_core_are_spread_before_sampling(
    case, monkeypatch, wait_ns, spread, warmup
):
    looks, dealt = itertools.count(), []

    def threads_of(pid):
        look = next(looks)
        return [Thread(number, run_ns=number * look, core=0, wait_ns=wait_ns * look) for number in (1, 2)]

    def steered(threads, cores):
        dealt.append([thread.id for thread in threads])
        return contextlib.nullcontext()

    monkeypatch.setattr(harness, "threads_of", threads_of)
    monkeypatch.setattr(harness, "steered", steered)
    result = once(case)
    assert (dealt, result.warmup, result.samples_ms) == (spread, warmup, [2] * 3)


def test_a_mode_that_the_case_lacks_gives_none(case):
    assert once(replace(case, backward=None), "backward") is None
    assert once(replace(case, modes=("backward",))) is None
    with pytest.raises(BenchmarkError, match="unknown mode 'hot'"):
        once(case, "hot")


def test_work_is_counted_from_the_tensors_and_the_metrics(case):
    result = once(replace(case, metrics=lambda *_: {"edges": np.int64(10)}))
    counts = {"N": 6, "n_in": 6, "channels_in": 4, "n_out": 3, "channels_out": 4, "elements": 12, "edges": 10}
    assert counts.items() < result.workload.items()
    assert result.units == {f"{name}_per_s": count * 500 for name, count in counts.items()}
    assert once(replace(case, units=("elements",))).units == {"elements_per_s": 6000}


def test_a_result_survives_json(case):
    result = once(case)
    assert BenchmarkResult(**json.loads(json.dumps(result.stored()))) == result
    assert {"median_ms": 2, "p95_ms": 2, "skipped": False, "repeats": 3}.items() < result.to_json().items()


def test_pending_arrays_are_waited_for_wherever_they_nest(case, clock):
    class Pending:
        def block_until_ready(self):
            clock(10)

    @dataclass
    class Box:
        content: object

    nested = replace(case, run=lambda _: {"a": [Pending(), (Box(Pending()),)], "b": "text"})
    assert once(nested).samples_ms == [20] * 3


def failing_assertion(*_):
    np.testing.assert_allclose(1.0, 2.0)


@pytest.mark.parametrize("check", [lambda *_: False, lambda *_: np.array([True, False]), failing_assertion])
def test_a_wrong_output_gets_no_time(case, check):
    result = once(replace(case, check=check))
    assert (result.status, result.median_ms, result.samples_ms, result.units) == ("wrong", None, [], {})


def test_a_case_that_ran_on_the_cpu_is_not_reported_under_a_gpu(case, monkeypatch):
    for library in ("jax", "torch"):
        monkeypatch.delitem(sys.modules, library, raising=False)
    result = run_case(case, {"N": 1}, device="cuda:0", repeats=1)
    assert (result.status, result.median_ms) == ("skipped", None)
    assert "ran on the CPU" in result.notes


def raising(error):
    def function(_):
        raise error

    return function


def test_skips_and_failures_are_told_apart_and_reported(case):
    cases = [
        case,
        replace(case, name="skip", setup=raising(SkipCase("no GPU"))),
        replace(case, name="bug", run=raising(KeyError("x"))),
        replace(case, name="big", run=raising(MemoryError())),
    ]
    seen = []
    results = run_cases(
        cases,
        modes=["hot_op"],
        device="cpu",
        warmup=0,
        repeats=1,
        on_start=lambda case, params, mode, device: seen.append(case.name),
        on_result=lambda result, case, params, mode, device: seen.append(result.median_ms),
        on_skip=lambda case, params, mode, device: seen.append("skipped"),
        on_error=lambda case, params, mode, device, error: seen.append(type(error)),
    )
    assert seen == ["double", 2, "skip", "skipped", "bug", KeyError, "big", MemoryError]
    assert [result.status for result in results] == ["ok", "skipped", "error", "oom"]
    assert results[1].notes == "SkipCase: no GPU"
    assert [result.case for result in run_cases(cases, include="ub", repeats=1)] == ["double"]
    with pytest.raises(KeyError):
        run_cases(cases, repeats=1, keep_going=False)


@pytest.mark.parametrize(
    ("waits", "repeats", "kept", "taken"),
    [
        ([0.1], None, 0, 1),
        ([0.9, 0.1], None, 1, 2),
        ([0.9, 0.6, 0.7, 0.0], None, 1, 3),
        ([0.9, 0.1], 1, 0, 1),
    ],
)
def test_a_contended_round_is_taken_again_within_a_bound(monkeypatch, waits, repeats, kept, taken):
    takes = iter([([number + 1.0], harness.Usage(1.0, 0.0, wait)) for number, wait in enumerate(waits)])
    monkeypatch.setattr(harness, "_sampled", lambda *_: next(takes))
    monkeypatch.setattr(harness, "sleep", lambda _: None)
    point = ReadyPoint(BenchmarkCase("x", "", ({},), dict, dict, dict), {}, "hot_op", Device())
    result = harness.time_point(point, Sampling(repeats=repeats), harness.MAX_RETAKES)
    assert (result.samples_ms, result.readings["cores_awaited"]) == ([(kept + 1) * 1e3], waits[kept])
    assert len(list(takes)) == len(waits) - taken


def test_threads_that_queue_behind_each_other_are_not_contended():
    assert harness.Usage(wall_s=1.0, cpu_s=2.0, waited_s=3.0).cores_awaited(cores=2) == 0
    assert harness.Usage(wall_s=1.0, cpu_s=1.25, waited_s=3.0).cores_awaited(cores=2) == 0.75
