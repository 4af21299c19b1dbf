"""The CPU's data caches, and how much to read so that one level serves it."""

import contextlib
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

CPUS = Path("/sys/devices/system/cpu")
_MAC_KEYS = {"L1": "hw.perflevel0.l1dcachesize", "L2": "hw.perflevel0.l2cachesize"}
# Data this many times a cache's size gets next to nothing from it.
PAST_A_CACHE = 4
MEMORY_PAST_CACHES = 8  # the last level resists thrashing, so it needs more
MEMORY_BYTES = (256 * 2**20, 2 * 2**30)  # least and most


def capacities(threads: int) -> dict[str, int]:
    """The bytes that `threads` threads can keep in each level. Empty if the system does not say."""
    if sys.platform == "darwin":
        return _mac_capacities(threads)
    return linux_capacities(CPUS, sorted(os.sched_getaffinity(0)), threads)


def linux_capacities(root: Path, cpus: list[int], threads: int) -> dict[str, int]:
    instances: dict[str, dict[str, int]] = defaultdict(dict)
    for folder in (folder for cpu in cpus for folder in root.glob(f"cpu{cpu}/cache/index*")):
        with contextlib.suppress(OSError, ValueError):  # virtual machines leave some files out
            level, kind, size, sharers = (
                (folder / name).read_text().strip() for name in ("level", "type", "size", "shared_cpu_list")
            )
            if kind != "Instruction":
                instances[f"L{level}"][sharers] = int(size.removesuffix("K")) * 1024
    return {
        level: sum(sorted(sizes.values())[-threads:]) for level, sizes in sorted(instances.items()) if sizes
    }


def _mac_capacities(threads: int) -> dict[str, int]:
    found = {}
    for level, key in _MAC_KEYS.items():
        with contextlib.suppress(OSError, ValueError):
            size = int(subprocess.run(["sysctl", "-n", key], capture_output=True, text=True).stdout)
            found[level] = size * threads if level == "L1" else size
    return found


def working_set(level: str, sizes: dict[str, int]) -> int:
    """Well past the level before, but far from full: a virtual machine shares its last level with others."""
    if level not in sizes:
        least, most = MEMORY_BYTES
        return min(most, max(least, MEMORY_PAST_CACHES * max(sizes.values(), default=0)))
    nearer = max((size for name, size in sizes.items() if name < level), default=sizes[level])
    return min(sizes[level] // 2, PAST_A_CACHE * nearer)
