"""An accelerator's memory: how much is free, and the most that one call holds."""

import contextlib
import gc
import sys
from collections.abc import Callable
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.measure.frameworks import jax_memory, torch_on
from steadybench.measure.nvml import gpu_memory

BALLAST_PIECE_BYTES = 16 << 20  # small enough for the holes in JAX's pool, which never shrinks
# Tried in turn, since ballast raises the mark and the pool for good. One piece is enough if the call set the mark.
BALLAST_SHARES = (0.0, 0.25, 1.0)
OneCall = Callable[[], contextlib.AbstractContextManager[Callable[[], object]]]  # gives a call its inputs


def accelerator_memory(device: Device) -> tuple[int, int]:
    """Total and free bytes. What a framework keeps for reuse is free; what another process holds is not."""
    if cuda := torch_on(device):
        free, total = cuda.mem_get_info(device.torch)
        return total, free + cuda.memory_reserved(device.torch) - cuda.memory_allocated(device.torch)
    stats = jax_memory(device) if device.kind == "cuda" else device.jax().memory_stats()
    if not stats.get("bytes_limit"):
        return gpu_memory(device.index)
    limit, used = stats["bytes_limit"], stats["bytes_in_use"]
    try:
        unclaimed = gpu_memory(device.index)[1] if device.kind == "cuda" else limit
    except BenchmarkError:  # a GPU that shares the host's memory does not tell
        unclaimed = limit
    return limit, min(limit, unclaimed + stats.get("pool_bytes", limit)) - used


def release_cached(device: Device) -> None:
    """For the other worker of a pair, and for libraries that allocate by themselves."""
    if cuda := torch_on(device):
        cuda.empty_cache()


def peak_of(one_call: OneCall, device: Device, framework: str | None) -> int | None:
    """The most bytes that the framework holds during a call, inputs and weights included. None if unknown."""
    if framework == "torch" and (cuda := torch_on(device)):
        with one_call() as call:
            return _torch_peak(call, cuda, device)
    for share in BALLAST_SHARES if framework == "jax" else ():
        with one_call() as call:
            if (peak := _jax_peak(call, device, share)) is not None:
                return peak
    return None


def _torch_peak(call: Callable[[], object], cuda: Any, device: Device) -> int:
    gc.collect()
    _drop_workspaces(cuda)
    cuda.reset_peak_memory_stats(device.torch)
    call()
    return int(cuda.max_memory_allocated(device.torch))


def _drop_workspaces(cuda: Any) -> None:
    """cuBLAS's stay allocated after a check or an earlier point. A call that needs one makes it again.

    A CUDA graph may point into one, but only if a stream other than the default has been used.
    """
    drop = getattr(sys.modules["torch"]._C, "_cuda_clearCublasWorkspaces", None)
    with contextlib.suppress(RuntimeError):  # only torch's own allocator has a snapshot
        if drop and not any(segment["stream"] for segment in cuda.memory_snapshot()):
            drop()


def _jax_peak(call: Callable[[], object], device: Device, share: float) -> int | None:
    """JAX cannot reset its high-water mark. So ballast fills a share of the gap, and the call may set a new one."""
    gc.collect()
    before = jax_memory(device)
    if "peak_bytes_in_use" not in before:
        return None
    gap = before["peak_bytes_in_use"] - before["bytes_in_use"]
    size = min(gap, max(BALLAST_PIECE_BYTES, int(share * gap)))
    if size + gap > accelerator_memory(device)[1]:  # the call may need the whole gap
        return None
    import numpy as np

    zeros, put = np.zeros(BALLAST_PIECE_BYTES, np.uint8), sys.modules["jax"].device_put
    ballast = [
        put(zeros[: size - start], device.jax()).block_until_ready() for start in range(0, size, len(zeros))
    ]
    filled = jax_memory(device)
    call()
    peak = jax_memory(device)["peak_bytes_in_use"]
    del ballast
    if peak == filled["peak_bytes_in_use"] > filled["bytes_in_use"]:  # the mark is still someone else's
        return None
    return peak - (filled["bytes_in_use"] - before["bytes_in_use"])
