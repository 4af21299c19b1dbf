"""The timed regions."""

from collections.abc import Callable
from itertools import repeat
from time import perf_counter_ns
from typing import Any

from steadybench.measure.sampler import Timer


def wall_timer(call: Callable[[], Any]) -> Timer:
    """For a `call` that returns only when its work is done."""

    def timer(calls: int) -> float:
        start = perf_counter_ns()
        for _ in repeat(None, calls):
            call()
        return (perf_counter_ns() - start) / 1e9

    return timer


def cuda_timer(call: Callable[[], Any], device: str) -> Timer:
    """Between two events on the current stream. The host waits only after the closing event is queued."""
    import torch

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def timer(calls: int) -> float:
        stream = torch.cuda.current_stream(device)
        torch.cuda.synchronize(device)
        start.record(stream)
        for _ in repeat(None, calls):
            call()
        end.record(stream)
        torch.cuda.synchronize(device)
        return float(start.elapsed_time(end)) / 1e3

    return timer
