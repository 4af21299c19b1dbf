"""Time on an accelerator: the host's clock, from an idle device until it is idle again, whoever made the calls."""

import math
from collections.abc import Callable
from itertools import repeat
from statistics import median
from typing import Any

from steadybench.measure import outputs, timers
from steadybench.measure.case import Sampling
from steadybench.measure.devices import Device
from steadybench.measure.driver import Gpu
from steadybench.measure.sampler import Refreshed, Timer, take_samples

Wait = Callable[[Any], None]  # given a call's output, returns when the device is idle

QUEUE_S = 0.01  # so long that the one wait at its end does not count
MIN_QUEUED_CALLS, MAX_QUEUED_CALLS = 8, 4000
MAX_LATENCY_TO_QUEUE_S = 0.02  # a launch and a wait are under 1% of that
QUEUE_SAMPLING = Sampling(budget_s=0.05, min_samples=3, min_time_s=0.03)


def waiter(device: Device, jax_outputs: bool = True) -> Wait:
    """JAX may launch from another thread, so its arrays are waited for first. On a TPU that is all there is."""
    if device.kind != "cuda":
        return outputs.wait
    until_idle = Gpu(device.index, stays_current=False).wait

    def wait(output: Any) -> None:
        if jax_outputs:
            outputs.wait(output)
        until_idle()

    return wait


def latency_timer(call: Callable[[], Any], wait: Wait) -> Timer:
    """Each call is waited for before the next is made."""
    clocked = timers.wall_timer(lambda: wait(call()))

    def timer(calls: int) -> float:
        wait(None)
        return clocked(calls)

    return timer


def queued_timer(call: Callable[[], Any], wait: Wait) -> Timer:
    """The calls are made back to back, and only the last is waited for."""

    def timer(calls: int) -> float:
        def queue() -> Any:
            for _ in repeat(None, calls - 1):
                call()
            return call()

        return latency_timer(queue, wait)(min(calls, 1))

    return timer


def cold_timer(inner: Timer, flush: Callable[[], None]) -> Timer:
    """Each call follows a flush, which is off the clock."""

    def timer(calls: int) -> float:
        seconds, start = 0.0, timers.perf_counter_ns()
        for _ in repeat(None, calls):
            flush()
            seconds += inner(1)
        return Refreshed(seconds, (timers.perf_counter_ns() - start) / 1e9)

    return timer


def queued_seconds(timer: Timer, latency_s: float) -> float | None:
    """For each call, by a `queued_timer`. None for a call so long that its latency says as much."""
    if latency_s > MAX_LATENCY_TO_QUEUE_S:
        return None

    def calls_for(seconds_per_call: float) -> int:
        return max(MIN_QUEUED_CALLS, min(MAX_QUEUED_CALLS, math.ceil(QUEUE_S / seconds_per_call)))

    calls = calls_for(latency_s)
    return median(take_samples(timer, calls_for(timer(calls) / calls), QUEUE_SAMPLING))
