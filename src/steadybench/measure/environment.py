"""The conditions that a job ran under."""

import functools
import json
import os
import platform
import sys
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from steadybench.measure.devices import Device, available_cores
from steadybench.measure.memory import host_memory
from steadybench.measure.nvml import describe_gpu
from steadybench.records.environment import Environment, Hardware
from steadybench.toolchain.cpu import cpu_name

# Variables that change what the libraries compute, or how fast.
SPEED_VARIABLES = ("XLA_FLAGS", "JAX_ENABLE_X64", "JAX_DEFAULT_MATMUL_PRECISION", "NVIDIA_TF32_OVERRIDE")


@functools.cache
def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def software(libraries: Iterable[str]) -> dict[str, Any]:
    """This interpreter's versions and settings."""
    return {
        "python": platform.python_version(),
        "libraries": {name: _version(name) for name in sorted({"numpy", *libraries})},
        "variables": {name: os.environ[name] for name in SPEED_VARIABLES if os.environ.get(name)},
    }


def machine(device: Device) -> Environment:
    """Without the software, which a worker tells. Raises if a declared GPU is not here."""
    gpu = describe_gpu(device.index) if device.kind == "cuda" else None
    return Environment(
        Hardware(cpu_name(), device.thread_count, gpu["name"] if gpu else None),
        gpu,
        host=platform.node(),
        platform=platform.platform(),
        cores=available_cores(),
        memory_mb=round(host_memory()[0] / 1e6),
        load_average=round(os.getloadavg()[0], 2),
    )


def main() -> None:
    """Lets the planner ask another interpreter about the libraries named as arguments."""
    print(json.dumps(software(sys.argv[1:])))
