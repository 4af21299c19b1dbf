"""The timed regions."""

from collections.abc import Awaitable, Callable
from itertools import repeat
from time import perf_counter_ns
from typing import Any

from steadybench.measure import lazy
from steadybench.measure.sampler import Refreshed, Timer


def wall_timer(call: Callable[[], Any]) -> Timer:
    """For a `call` that returns only when its work is done."""

    def timer(calls: int) -> float:
        turns, start = repeat(None, calls), perf_counter_ns()
        for _ in turns:
            call()
        return (perf_counter_ns() - start) / 1e9

    return timer


def awaiting_timer(call: Callable[[], Awaitable[Any]]) -> Timer:
    """The clock runs inside the event loop, whose start and stop take longer than many a coroutine."""

    async def timer(calls: int) -> float:
        turns, start = repeat(None, calls), perf_counter_ns()
        for _ in turns:
            await call()
        return (perf_counter_ns() - start) / 1e9

    return lambda calls: lazy.run(timer(calls))


def refreshing_timer(
    inner: Timer, before_each: Callable[[], None], after_all: Callable[[], None] | None = None
) -> Timer:
    """Times each call by itself, so that what is done between them stays off the clock."""

    def timer(calls: int) -> float:
        seconds, start = 0.0, perf_counter_ns()
        for _ in repeat(None, calls):
            before_each()
            seconds += inner(1)
        if after_all is not None:
            after_all()
        clock_s = calls * min(inner(0) for _ in range(3))  # in a batch it is paid only once
        return Refreshed(
            seconds - clock_s if seconds > clock_s else seconds, (perf_counter_ns() - start) / 1e9
        )

    return timer
