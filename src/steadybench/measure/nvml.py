"""What NVIDIA's management library says about a GPU."""

import contextlib
import os
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.devices import visible_gpu

ENERGY_WINDOW_S = 1.0  # the counter moves in steps of up to 100 ms


@contextlib.contextmanager
def _library() -> Iterator[Any]:
    try:
        import pynvml
    except ImportError as error:
        raise BenchmarkError("NVML is missing. Run `pip install nvidia-ml-py`.") from error
    try:
        pynvml.nvmlInit()
        try:
            yield pynvml
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise BenchmarkError(
            f"no such NVIDIA GPU on this machine ({error}). See `steadybench devices`; on a cluster, request a GPU."
        ) from error


def _cards_and_slices(nvml: Any) -> Iterator[Any]:
    for card in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
        yield card
        with contextlib.suppress(nvml.NVMLError):  # it has no MIG
            for number in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                with contextlib.suppress(nvml.NVMLError):  # that slot is empty
                    yield nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, number)


def _handle(nvml: Any, index: int) -> Any:
    """CUDA also takes the start of a UUID, if only one has it. NVML takes only a whole one."""
    name = visible_gpu(index, os.environ)
    if name.isdigit():
        return nvml.nvmlDeviceGetHandleByIndex(int(name))
    try:
        return nvml.nvmlDeviceGetHandleByUUID(name)
    except nvml.NVMLError:
        found = [gpu for gpu in _cards_and_slices(nvml) if nvml.nvmlDeviceGetUUID(gpu).startswith(name)]
        if len(found) != 1:
            raise
        return found[0]


def describe_gpu(index: int) -> dict[str, Any]:
    """Name, driver, clocks, and the processes on it other than this one. Raises if it is not there."""
    with _library() as nvml:
        gpu = _handle(nvml, index)
        found = {"name": nvml.nvmlDeviceGetName(gpu), "driver": nvml.nvmlSystemGetDriverVersion()}
        optional = {
            "memory_mb": lambda: round(nvml.nvmlDeviceGetMemoryInfo(gpu).total / 1e6),
            "sm_clock_mhz": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
            "foreign_processes": lambda: [
                process.pid
                for process in nvml.nvmlDeviceGetComputeRunningProcesses(gpu)
                if process.pid != os.getpid()
            ],
        }
        for name, read in optional.items():
            with contextlib.suppress(nvml.NVMLError):  # not every GPU or container reports it
                found[name] = read()
        return found


def is_exclusive(index: int) -> bool:
    """Whether the GPU's compute mode lets only one process use it, as on many clusters."""
    with contextlib.suppress(BenchmarkError), _library() as nvml:
        return nvml.nvmlDeviceGetComputeMode(_handle(nvml, index)) == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    return False


def gpu_memory(index: int) -> tuple[int, int]:
    """(total, free) bytes."""
    with _library() as nvml:
        memory = nvml.nvmlDeviceGetMemoryInfo(_handle(nvml, index))
        return memory.total, memory.free


def list_gpus() -> list[dict[str, Any]]:
    """The visible GPUs, in order."""
    gpus: list[dict[str, Any]] = []
    with contextlib.suppress(BenchmarkError):
        while True:
            gpus.append(describe_gpu(len(gpus)))
    return gpus


def joules_per_call(timer: Callable[[int], float], calls: int, index: int) -> float | None:
    """The whole board's energy, in a pass of its own. None where the GPU does not count it."""
    with contextlib.suppress(BenchmarkError), _library() as nvml:
        gpu = _handle(nvml, index)
        before_mj, start, made = nvml.nvmlDeviceGetTotalEnergyConsumption(gpu), perf_counter(), 0
        while perf_counter() - start < ENERGY_WINDOW_S:
            timer(calls)
            made += calls
        return (nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) - before_mj) / 1e3 / made or None
    return None
