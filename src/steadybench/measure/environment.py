"""The conditions that a job ran under."""

import functools
import json
import os
import platform
import re
import sys
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from steadybench.measure.devices import DEVICE_VARIABLES, Device, available_cores
from steadybench.measure.memory import host_memory
from steadybench.measure.nvml import describe_gpu
from steadybench.records.environment import Environment, Hardware
from steadybench.toolchain.cpu import cpu_name

# Variables that change what the libraries compute, or how fast: these families, without their paths, logs and secrets,
_SPEED_VARIABLE = re.compile(
    r"(XLA|JAX|LIBTPU|TORCH|TORCHDYNAMO|TORCHINDUCTOR|PYTORCH|ATEN|TRITON|NUMBA|NPY|NUMPY|NUMEXPR|POLARS|RAYON|OPENCV"
    r"|CUPY|MALLOC|MIMALLOC|TCMALLOC|OMP|GOMP|KMP|MKL|MKLDNN|OPENBLAS|GOTO|BLIS|VECLIB|DNNL|ONEDNN|FBGEMM"
    r"|CUBLAS|CUBLASLT|CUDNN|PJRT_GPU|TF_(XLA|ENABLE|NUM|GPU|DETERMINISTIC)|GGML|LLAMA_(GRAPH|KV|ATTN|MOE))_\w+"
    r"|CUDA_(LAUNCH_BLOCKING|MODULE_LOADING|FORCE_PTX_JIT|DEVICE_MAX_CONNECTIONS)|NVIDIA_TF32_OVERRIDE|KERAS_BACKEND"
    r"|PYTHON(OPTIMIZE|MALLOC|DEVMODE|TRACEMALLOC|ASYNCIODEBUG|_GIL|_JIT|_CPU_COUNT)|LD_PRELOAD|GLIBC_TUNABLES"
    r"|TOKENIZERS_PARALLELISM"
)
_NO_SETTING = re.compile(r"_(DIR|HOME|PATH|ROOT|LOG\w*|VERSION|URL|TOKEN|KEY|SECRET|PASSWORD|AUTH\w*)(_|$)")
# and without those that libraries set for themselves.
_SET_BY_LIBRARIES = ("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")
_CUDA_LIBRARIES = ("nvidia-cublas", "nvidia-cublas-cu12", "nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
_DEVICE_LIBRARIES: dict[str, dict[str, tuple[str, ...]]] = {
    "cuda": {
        "jax": ("jax-cuda12-plugin", "jax-cuda13-plugin", *_CUDA_LIBRARIES),
        "torch": ("triton", *_CUDA_LIBRARIES),
    },
    "tpu": {"jax": ("libtpu",)},
}


def changes_speed(variable: str) -> bool:
    """Apart from those that a device decides."""
    excepted = variable in (*_SET_BY_LIBRARIES, *DEVICE_VARIABLES) or _NO_SETTING.search(variable)
    return bool(_SPEED_VARIABLE.fullmatch(variable)) and not excepted


@functools.cache
def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def libraries_on(device: Device, libraries: Iterable[str]) -> tuple[str, ...]:
    """With the packages through which they reach that device, whose versions decide a time as much."""
    own = tuple(libraries)
    below = _DEVICE_LIBRARIES.get(device.kind, {})
    return tuple(dict.fromkeys([*own, *(each for name in own for each in below.get(name.lower(), ()))]))


def software(libraries: Iterable[str]) -> dict[str, Any]:
    """This interpreter's versions and settings."""
    return {
        "python": platform.python_version(),
        "libraries": {name: _version(name) for name in sorted({"numpy", *libraries})},
        "variables": {
            name: value for name, value in sorted(os.environ.items()) if value and changes_speed(name)
        },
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
