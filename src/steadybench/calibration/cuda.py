"""A GPU's peaks, from torch's matrix product and sum."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from steadybench.calibration.peak import SAMPLING, sum_case, torch_matmul_case
from steadybench.errors import SkipCase
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.device_timers import queued_timer, waiter
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.measure.ready import TIMED_AS
from steadybench.measure.suite import Point, Subject

SIDE = 8192
FLOAT64_SIDE = 4096  # most GPUs are up to 64 times slower in float64
MEMORY_BYTES = 2**30
ROW_FLOATS = 2**16
QUEUED_CALLS = 4  # the shortest takes about 0.2 ms, and the one wait a few microseconds
AMPERE = (8, 0)  # the first generation with TF32 and bfloat16


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    if not torch.cuda.is_available():
        raise SkipCase("this build of torch cannot use the GPU", transient=True)

    def make(point: Point) -> BenchmarkCase:
        properties = torch.cuda.get_device_properties(device.torch)
        if point.case == "read":
            cache_bytes = properties.L2_cache_size if point.params["level"] == "L2" else None
            require_memory(cache_bytes or MEMORY_BYTES, device, "the read loop")
            return read_case(MEMORY_BYTES, cache_bytes, device.torch)
        dtype = point.params["dtype"]
        if dtype in ("tfloat32", "bfloat16") and (properties.major, properties.minor) < AMPERE:
            raise SkipCase(f"this GPU has no {dtype} arithmetic, so the peak of float32 applies")
        return torch_matmul_case(FLOAT64_SIDE if dtype == "float64" else SIDE, dtype, device.torch)

    return lambda point: replace(queued(make(point), device), name=point.case)


def queued(case: BenchmarkCase, device: Device) -> BenchmarkCase:
    """A limit is what the GPU does when it never waits for the host."""
    details = case.details
    assert details is not None
    return replace(
        case,
        timer=lambda prepared: queued_timer(partial(case.run, prepared), waiter(device, jax_outputs=False)),
        details=lambda *seen: {**details(*seen), TIMED_AS: "queued"},
        sampling=replace(SAMPLING, calls_per_sample=QUEUED_CALLS, min_samples=3),
    )


def read_case(size_bytes: int, cache_bytes: int | None, device: str) -> BenchmarkCase:
    """Reads `size_bytes` in one kernel. For a cache, that is many passes over a part of it, because one
    pass would take less time than its launch."""
    held_bytes = cache_bytes // 4 if cache_bytes else size_bytes
    rows = torch.ones((max(1, held_bytes // 4 // ROW_FLOATS), ROW_FLOATS), device=device)
    passes = max(1, size_bytes // rows.nbytes)
    details = {"method": "torch", **({"capacity_mb": cache_bytes / 1e6} if cache_bytes else {})}
    repeated = rows.expand(passes, -1, -1)
    return sum_case(lambda: repeated.sum(-1), rows.numel(), passes, details)
