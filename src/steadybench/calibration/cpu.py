"""A CPU's peaks: native loops, with a library's matrix product beside them for units that they cannot reach."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from steadybench.calibration import caches
from steadybench.calibration.dots import dot_case
from steadybench.calibration.kernels import Kernels
from steadybench.calibration.peak import matmul_case, sum_case, torch_matmul_case
from steadybench.errors import SkipCase
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.measure.suite import Point, Subject
from steadybench.toolchain.build import BuildError
from steadybench.toolchain.cpu import cpu_flags

# CPU features with which a dtype can outrun float32.
NARROW_FEATURES = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16"},
}
SIDE_PER_CUBE_ROOT_OF_THREADS = 768  # keeps a product near 10 ms on any number of cores
ROW_FLOATS = 1024


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    kernels: Kernels | BuildError
    try:
        kernels = Kernels(device.thread_count)
    except BuildError as error:
        kernels = error

    def make(point: Point) -> BenchmarkCase:
        if point.case == "read":
            return _read(kernels, point.params["level"], device)
        if point.case == "matmul":
            return _matmul(point.params["dtype"], device.thread_count)
        if point.case == "dot":
            return _dot(kernels, point.params["dtype"])
        if isinstance(kernels, BuildError):
            raise SkipCase(f"the peak comes from `matmul` alone, and may be low: {kernels}")
        return kernels.fma_case(point.params["dtype"])

    return lambda point: replace(make(point), name=point.case)


def _dot(kernels: Kernels | BuildError, dtype: str) -> BenchmarkCase:
    try:
        if isinstance(kernels, BuildError):
            raise kernels
        return dot_case(kernels, dtype)
    except BuildError as error:
        raise SkipCase(f"the loop of {dtype} dot products could not be built: {error}") from error


def _matmul(dtype: str, threads: int) -> BenchmarkCase:
    side = 256 * round(SIDE_PER_CUBE_ROOT_OF_THREADS * threads ** (1 / 3) / 256)
    if dtype not in NARROW_FEATURES:
        product = np.empty((side, side), dtype)
        return matmul_case(
            side, dtype, lambda array: array.astype(dtype), lambda a, b: np.matmul(a, b, out=product), "NumPy"
        )
    if cpu_flags() & NARROW_FEATURES[dtype]:
        return torch_matmul_case(side, dtype, "cpu")
    raise SkipCase(f"this CPU lists no {dtype} arithmetic, so the peak of float32 applies")


def _read(kernels: Kernels | BuildError, level: str, device: Device) -> BenchmarkCase:
    sizes = caches.capacities(device.thread_count)
    if level != "memory" and level not in sizes:
        raise SkipCase(f"the system reports no {level} cache")
    size_bytes = caches.working_set(level, sizes)
    require_memory(size_bytes, device, "the read loop")
    details: dict[str, Any] = {"capacity_mb": sizes[level] / 1e6} if level in sizes else {}
    if isinstance(kernels, Kernels):
        return kernels.read_case(size_bytes, level in sizes, details)
    rows = np.ones((max(1, size_bytes // 4 // ROW_FLOATS), ROW_FLOATS), np.float32)
    ones = np.ones(ROW_FLOATS, np.float32)
    details |= {"method": "NumPy", "note": f"a matrix-vector product stands in, and may be low: {kernels}"}
    return sum_case(lambda: rows @ ones, rows.size, 1, details)
