"""Work that is counted on a fake clock, and cases that are timed by it."""

import threading
from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest

from steadybench import run_cases
from steadybench.measure import harness, shortcuts, timers
from steadybench.measure.case import DOUBTS


class Clock(threading.local):
    """Of a library's type, so that it does not pass for the state of a case."""

    ns = 0


CLOCK = Clock()


def work(ms=1, value=1):
    CLOCK.ns += round(ms * 1e6)
    return value


@pytest.fixture
def fake_clock(monkeypatch):
    def tick():
        CLOCK.ns += 1
        return CLOCK.ns

    monkeypatch.setattr(harness, "threads_of", lambda pid: [])
    monkeypatch.setattr(timers, "perf_counter_ns", tick)
    for name in ("perf_counter", "process_time"):
        monkeypatch.setattr(shortcuts, name, lambda: CLOCK.ns / 1e9)
    usage = SimpleNamespace(ru_nvcsw=0, ru_nivcsw=0, ru_minflt=0, ru_majflt=0, ru_stime=0)
    monkeypatch.setattr(shortcuts, "resource", SimpleNamespace(getrusage=lambda _: usage, RUSAGE_SELF=0))
    monkeypatch.setattr(shortcuts, "COMPILERS", ())


def timed(case, mode="hot_op"):
    sampling = harness.Sampling(warmup=1, repeats=3, calls_per_sample=2)
    return run_cases([replace(case, sampling=sampling)], modes=[mode])[0]


def takes(ms, result):
    assert (result.status, DOUBTS in result.details) == ("ok", False), result.notes
    return result.samples_ms == pytest.approx([ms] * 3, abs=1e-3)


@dataclass(frozen=True)
class Box:
    content: object
