"""A declared device, and how a process is bound to it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure.cgroups import core_quota
from steadybench.measure.telemetry import TELEMETRY_OFF

KINDS = ("cpu", "cuda", "tpu")
# What a worker is assumed to hold on the host for the driver, the kernels' code and the compiler.
ACCELERATOR_HOST_MB = {"cuda": 3000, "tpu": 6000}
_THREAD_VARIABLES = (
    "PJRT_NPROC",  # XLA's CPU pool, which ignores the others
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "GOTO_NUM_THREADS",
)
DEVICE_VARIABLES = (
    *_THREAD_VARIABLES,
    "JAX_PLATFORMS",
    "JAX_ENABLE_COMPILATION_CACHE",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
)
XLA_MEMORY_SHARE = 0.95  # the rest is for the context and the libraries' code
_XLA_FALSE = ("false", "False", "0")

# Slurm, PBS, SGE and LSF: not every site enforces an allocation through the affinity.
_ALLOCATED_CORES_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
)
# Slurm, PBS and Grid Engine say --account or -A; the last two and LSF also have -P, for a project.
_ACCOUNT_OPTION = re.compile(r"\s*(?<![\w-])(--account[= ]|-[AP] ?)[^\s']+")


def available_cores() -> int:
    """The cores that this process may use: its affinity, within a scheduler's allocation or a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allocated = next(filter(None, map(os.environ.get, _ALLOCATED_CORES_VARIABLES)), "")
    if allocated.isdigit():
        cores = min(cores, int(allocated))
    return max(1, min(cores, core_quota() or cores))


@dataclass(frozen=True)
class Device:
    """A worker sees only its own accelerator, so there `index` is 0 and `.torch` and `.jax()` name it."""

    name: str = "cpu"
    kind: str = "cpu"
    index: int = 0  # among the visible devices of its kind
    threads: int | None = None  # None: all available cores
    resources: Mapping[str, Any] = field(default_factory=dict)  # for a scheduler

    @staticmethod
    def named(name: Any) -> "Device":
        """From `cpu`, `cuda`, `cuda:1` or `tpu:0`, or from a torch device."""
        if isinstance(name, Device):
            return name
        match = re.fullmatch(r"(cpu|cuda|gpu|tpu)(?::(\d{1,4}))?", str(name).strip().lower())
        if match is None:
            raise BenchmarkError(
                f"unknown device {name!r:.80}. Use cpu, cuda:0 or tpu:0; see `steadybench devices`."
            )
        kind, index = match[1].replace("gpu", "cuda"), int(match[2] or 0)
        return Device() if kind == "cpu" else Device(f"{kind}:{index}", kind, index)

    @property
    def thread_count(self) -> int:
        return self.threads or available_cores()

    @property
    def torch(self) -> str:
        return f"cuda:{self.index}" if self.kind == "cuda" else self.kind

    def jax(self) -> Any:
        import jax

        try:
            return jax.devices(self.kind)[self.index]
        except (RuntimeError, IndexError, AssertionError) as error:
            raise BenchmarkError(
                f"JAX cannot use the device {self.name} ({error}). Install JAX's build for {self.kind}."
            ) from error

    def identity(self) -> dict[str, Any]:
        """What decides a result. Who pays does not, nor does a larger request for memory or time."""
        asked = {
            key: _ACCOUNT_OPTION.sub("", value).strip("' ") if isinstance(value, str) else value
            for key, value in self.resources.items()
            if key not in ("mem_mb", "runtime", "slurm_account", "qos", "load")
        }
        placement = {key: value for key, value in asked.items() if value}
        return {
            "name": self.name,
            "kind": self.kind,
            "index": self.index,
            "threads": self.threads,
            **placement,
        }


def _granted_gpus(environment: Mapping[str, str]) -> tuple[str, list[str]] | None:
    """The variable in which a scheduler lists this job's GPUs, and their numbers or UUIDs."""
    if (variable := "CUDA_VISIBLE_DEVICES") in environment:
        return variable, [name.strip() for name in environment[variable].split(",") if name.strip()]
    for variable in filter(environment.get, ("SGE_HGR_gpu", "SGE_HGR_GPU")):  # Grid Engine sets only this
        names = [re.sub(r"^[A-Za-z_/]+(?=\d+$)", "", name) for name in environment[variable].split()]
        if not all(name.isdigit() or name.startswith(("GPU-", "MIG-")) for name in names):
            raise BenchmarkError(
                f"{variable} is {environment[variable]!r}, which gives no GPU's number or UUID. "
                "Have the job set CUDA_VISIBLE_DEVICES."
            )
        return variable, names
    return None


def visible_gpu(index: int, environment: Mapping[str, str]) -> str:
    """The GPU that is number `index` among those that a scheduler has given this job."""
    if not (granted := _granted_gpus(environment)):
        return str(index)
    variable, visible = granted
    if index >= len(visible):
        raise BenchmarkError(
            f"cuda:{index} was declared, but {variable} gives this job {len(visible)} GPUs. "
            "Request a GPU for the job, or lower the device's index."
        )
    return visible[index]


def bound_environment(device: Device, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables under which a new process uses `device`, cannot fall back to another, and reports to no one."""
    cores = available_cores()
    if device.thread_count > cores:
        raise BenchmarkError(
            f"the device {device.name} declares {device.threads} threads, but this job has {cores} cores. "
            "Lower `threads`, or give the job more cores."
        )
    bound = dict(environment) | TELEMETRY_OFF | dict.fromkeys(_THREAD_VARIABLES, str(device.thread_count))
    bound["CUDA_VISIBLE_DEVICES"] = visible_gpu(device.index, environment) if device.kind == "cuda" else ""
    bound["JAX_PLATFORMS"] = "cpu" if device.kind == "cpu" else f"{device.kind},cpu"
    bound["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # it would falsify compile times
    if device.kind == "cuda":
        bound.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # the order of NVML and nvidia-smi
        bound.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave room for torch and a second worker
        # XLA keeps to 75% of the card even then. It refuses to be given both of the setting's names.
        if bound["XLA_PYTHON_CLIENT_PREALLOCATE"] in _XLA_FALSE and not bound.get("XLA_CLIENT_MEM_FRACTION"):
            bound.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", str(XLA_MEMORY_SHARE))
    if device.kind == "tpu":
        bound["TPU_VISIBLE_CHIPS"] = str(device.index)
        bound |= dict.fromkeys(("TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_PROCESS_BOUNDS"), "1,1,1")
    return bound
