"""What a worker does when it takes turns with another. Each public function answers a `Worker.call`."""

import math
import os
from dataclasses import dataclass, field
from time import perf_counter, process_time
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.case import DOUBTS, Sampling
from steadybench.measure.devices import available_cores
from steadybench.measure.harness import (
    Usage,
    add_device_peak,
    add_queued_time,
    device_peak,
    host_peak,
    with_samples,
)
from steadybench.measure.memory import PeakMemory
from steadybench.measure.ready import FINGERPRINT, ReadyPoint
from steadybench.measure.sampler import spent_on, warm_up
from steadybench.measure.suite import Json
from steadybench.measure.threads import WaitClock, busiest_first, threads_of
from steadybench.measure.worker import Session, with_extras

# After a pause, caches are cold and thread pools asleep. Beside a sample this long, that costs nothing.
NO_REWARM_ABOVE_S = 0.1
WARMUP_S = 0.06  # at most; shorter than a round's, as every turn warms up again


@dataclass
class _Turns:
    ready: ReadyPoint
    peak: PeakMemory
    waited_s: WaitClock
    usage: Usage
    device_peak: int | None
    cores: int = field(default_factory=available_cores)
    samples: list[float] = field(default_factory=list)
    spent_s: float = 0.0  # on the last of them


def get_ready(session: Session, point: Json, check: bool) -> dict[str, Any]:
    """Set the point up, call it once and check its output."""
    if "ready" in session.state:
        session.state["ready"].close()
    for name in ("ready", "turns"):  # so that two fixtures are never held at once
        session.state.pop(name, None)
    ready = session.state["ready"] = session.ready(point, check)
    return {"checked": ready.result.checked, FINGERPRINT: ready.fingerprint}


def warm(session: Session) -> dict[str, Any]:
    """Returns the calls that a sample needs, a case's own limits, the peak memory, and any doubt about the time."""
    ready = session.state["ready"]
    own = ready.case.sampling
    peak, before = PeakMemory(), threads_of(os.getpid())
    readings = []

    def timer(calls: int) -> float:
        seconds = ready.timer(calls)
        readings.append(seconds / calls)
        return seconds

    ready.keep_last_output()
    ready.result.warmup, calls = warm_up(timer, own or Sampling(warmup_s=WARMUP_S))
    on_device = device_peak(ready)
    peak_bytes = host_peak(ready, peak) if ready.device.kind == "cpu" else on_device
    busy = busiest_first(before, threads_of(os.getpid()))
    if readings:
        ready.review(ready.result, min(readings))
    usage = Usage(waited_s=0.0 if before else None)
    session.state["turns"] = _Turns(ready, peak, WaitClock(busy), usage, on_device)
    return {
        "calls": calls,
        "fixed_calls": bool(own and own.calls_per_sample),
        "max_samples": own and (own.repeats or own.max_samples),
        "peak_mb": peak_bytes and peak_bytes / 1e6,
        "checks_late": ready.checks_late,
        "doubt": ready.result.notes if DOUBTS in ready.result.details else "",
    }


def take_turn(session: Session, calls: int) -> list[float]:
    """An untimed re-warm, then one sample: seconds per call, and the cores that it waited for."""
    turns = session.state["turns"]
    timer, usage = turns.ready.timer, turns.usage
    if not turns.samples or turns.spent_s < NO_REWARM_ABOVE_S:
        timer(calls)
    waited_s, cpu_s, start = turns.waited_s(), process_time(), perf_counter()
    seconds = timer(calls)
    wall_s, cpu_s, waited_s = perf_counter() - start, process_time() - cpu_s, turns.waited_s() - waited_s
    if not 0 < seconds < math.inf:
        raise BenchmarkError(f"the timer read {seconds} s for {calls} calls, which cannot be a time")
    usage.wall_s, usage.cpu_s = usage.wall_s + wall_s, usage.cpu_s + cpu_s
    if usage.waited_s is not None:
        usage.waited_s += waited_s
    turns.ready.result.calls_per_sample = calls
    turns.samples.append(float(seconds / calls))
    turns.spent_s = spent_on(seconds)
    return [turns.samples[-1], Usage(wall_s, cpu_s, waited_s).cores_awaited(turns.cores)]


def check_late(session: Session) -> None:
    session.state["ready"].check_late()


def as_round(session: Session, trace: str | None) -> dict[str, Any]:
    """This side's turns, as the result of a round."""
    turns = session.state["turns"]
    result = with_samples(turns.ready, turns.samples, turns.usage, turns.peak)
    add_device_peak(result, turns.device_peak)
    add_queued_time(turns.ready, result)
    return with_extras(session, turns.ready, result, trace).stored()
