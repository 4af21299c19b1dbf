"""Two fixed kernels timed beside every job. They show whether the machine moved; they never correct a time."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from steadybench.measure.devices import Device
from steadybench.measure.driver import Gpu
from steadybench.measure.gpu_probes import GpuProbes
from steadybench.measure.outputs import wait
from steadybench.measure.sampler import Timer
from steadybench.measure.timers import wall_timer

READINGS = 5
# (side of the square product, rows of 4 kB read): a few milliseconds each, and past common cache sizes.
HOST_SIZES = (512, 32_768)
TPU_SIZES = (4096, 262_144)
ROW_FLOATS = 1024
BLAS_SPIN_S = 0.12  # after a product, OpenBLAS's idle threads spin for about a tenth of a second


def _array_maker(device: Device) -> Callable[[tuple[int, ...]], Any]:
    if device.kind == "cpu":
        return lambda shape: np.ones(shape, np.float32)
    import jax

    return lambda shape: jax.device_put(np.ones(shape, np.float32), device.jax())


def _seconds(timer: Timer) -> float:
    timer(1)
    return median(timer(1) for _ in range(READINGS))


def _product_seconds(left: Any, right: Any) -> float:
    return _seconds(wall_timer(lambda: wait(left @ right)))


def _speeds(device: Device) -> tuple[float, float]:
    """Operations and bytes a second."""
    if device.kind == "cuda":
        gpu = Gpu(device.index, stays_current=False)
        with gpu.current():
            probes = GpuProbes(gpu)
            speeds = probes.flops / _seconds(probes.multiply), probes.bytes / _seconds(probes.copy)
            del probes
        return speeds
    ones = _array_maker(device)
    side, rows = HOST_SIZES if device.kind == "cpu" else TPU_SIZES
    read_s = _product_seconds(ones((rows, ROW_FLOATS)), ones((ROW_FLOATS,)))
    multiply_s = _product_seconds(ones((side, side)), ones((side, side)))
    return 2 * side**3 / multiply_s, 4 * rows * ROW_FLOATS / read_s


def probe(device: Device, settle: bool) -> dict[str, float]:
    """With `settle`, return only when the probe's threads can no longer disturb a sample."""
    flops_per_s, bytes_per_s = _speeds(device)
    time.sleep(BLAS_SPIN_S if settle and device.kind == "cpu" else 0)
    return {"compute_gflops_per_s": flops_per_s / 1e9, "bandwidth_gb_per_s": bytes_per_s / 1e9}
