"""How much memory there is, and how much a point used."""

import contextlib
import ctypes
import gc
import os
from pathlib import Path

from steadybench.errors import SkipCase
from steadybench.measure.cgroups import memory_limits
from steadybench.measure.device_memory import accelerator_memory
from steadybench.measure.devices import Device
from steadybench.measure.lock import allocation

USABLE_SHARE = 0.85  # leaves room for the compiler's temporaries and the rest of the machine


def _kilobyte_fields(path: str) -> dict[str, int]:
    try:
        lines = Path(path).read_text().splitlines()
    except OSError:
        return {}
    return {
        parts[0].rstrip(":"): int(parts[1]) * 1024 for parts in map(str.split, lines) if parts[-1:] == ["kB"]
    }


def host_memory() -> tuple[int, int]:
    """Total and available bytes, within the limits of a container or a scheduler."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = [(total, _kilobyte_fields("/proc/meminfo").get("MemAvailable", total)), *memory_limits()]
    return min(limit for limit, _ in limits), min(room for _, room in limits)


def require_memory(needed_bytes: float, device: Device, what: str = "this point") -> None:
    """Skip the point if `needed_bytes` more would not fit. It is retried if it could fit an idle machine."""
    total, free = host_memory() if device.kind == "cpu" else accelerator_memory(device)
    if needed_bytes > USABLE_SHARE * free:
        raise SkipCase(
            f"predicted not to fit in memory: {what} needs about {needed_bytes / 1e6:,.0f} MB, "
            f"and {device.name} has {USABLE_SHARE * free / 1e6:,.0f} MB to spare",
            # A scheduler's limit is only what was asked for, and the next run may ask for more.
            transient=needed_bytes < USABLE_SHARE * total or (device.kind == "cpu" and bool(allocation())),
        )


def release_freed_memory() -> None:
    """Hand back what earlier points left behind, so that it is not charged to the next."""
    gc.collect()
    with contextlib.suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


class PeakMemory:
    """The host's peak bytes from construction on."""

    def __init__(self) -> None:
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        status = _kilobyte_fields("/proc/self/status")
        # Where the reset is not allowed, an older and higher mark hides this point's.
        self._hidden_below = (
            status.get("VmHWM", 0) if status.get("VmHWM", 0) > 1.01 * status.get("VmRSS", 0) else 0
        )

    def host(self) -> int | None:
        peak = _kilobyte_fields("/proc/self/status").get("VmHWM", 0)
        return peak if peak > self._hidden_below else None


def is_out_of_memory(error: BaseException) -> bool:
    words = (
        "resource_exhausted",
        "out of memory",
        "can't allocate memory",
        "cannot allocate memory",
        "bad_alloc",
    )
    return isinstance(error, MemoryError) or any(word in str(error).lower() for word in words)


def kernel_oom_kills() -> int:
    """How many processes the kernel has killed for memory since boot."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))["oom_kill"])
    return 0
