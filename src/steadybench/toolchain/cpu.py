"""What kind of CPU this is."""

import functools
import platform
import subprocess
import sys
from pathlib import Path


@functools.cache
def _cpuinfo() -> dict[str, str]:
    try:
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        return {}
    return {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())
    }


@functools.cache
def cpu_name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    info = _cpuinfo()
    part = f" part {info['CPU part']}" if "CPU part" in info else ""
    return info.get("model name") or platform.machine() + part


def cpu_flags() -> frozenset[str]:
    """Feature names as Linux spells them; empty elsewhere."""
    info = _cpuinfo()
    return frozenset(info.get("flags", info.get("Features", "")).split())
