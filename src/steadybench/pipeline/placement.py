"""The config's `devices`, and what each asks of a scheduler."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.settings import Schema, Setting, boolean, choice, integer, list_of, parse_section, text
from steadybench.measure.devices import KINDS, Device, available_cores
from steadybench.measure.suite import Subject

# Without `threads`, a cluster job asks for this many cores, or the submit host's count if that is less.
DEFAULT_CLUSTER_CORES = 4
# A job's time limit is a multiple of its estimate, as a limit that is too short costs more than a long one.
RUNTIME_FACTOR = 4
START_S = 30

_RESOURCES: Schema = {
    **{
        name: Setting(None, text, "")
        for name in (
            "slurm_partition",
            "slurm_account",
            "qos",
            "slurm_extra",
            "constraint",
            "gres",
            "gpu_model",
            "submit_args",
        )
    },
    "gpu": Setting(None, integer(0, 64), ""),
    "mem_mb": Setting(None, integer(), ""),
    "runtime": Setting(None, integer(), ""),
    "exclusive": Setting(None, boolean, ""),
}
_RESOURCE_ALIASES = {
    "partition": "slurm_partition",
    "account": "slurm_account",
    "slurm_qos": "qos",
    "gpus": "gpu",
}
LOAD_KEY = "load"  # within `resources`: those of load and convert jobs, where they must differ
_WHO_PAYS = ("slurm_account", "qos", "submit_args")


def _request(given: Any, schema: Schema, where: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        given = {_RESOURCE_ALIASES.get(str(key).lower(), key): value for key, value in given.items()}
    parsed = parse_section(given, schema, where)
    return {name: value for name, value in parsed.items() if value is not None}


def _resources(given: Any) -> dict[str, Any]:
    load = Setting(None, lambda own: _request(own, _RESOURCES, f"devices.resources.{LOAD_KEY}."), "")
    return _request(given, {**_RESOURCES, LOAD_KEY: load}, "devices.resources.")


_DEVICE: Schema = {
    "name": Setting(None, text, ""),
    "kind": Setting(None, choice(*KINDS, aliases={"gpu": "cuda"}), ""),
    "index": Setting(None, integer(0, 1023), ""),
    "threads": Setting(None, integer(1, 4096), ""),
    "resources": Setting({}, _resources, ""),
}


def _from_mapping(given: Mapping[str, Any]) -> Device:
    values = parse_section(given, _DEVICE, "devices.")
    try:
        implied = Device.named(values["name"])  # `{name: cuda:1}` is that GPU, not a CPU with an odd name
    except BenchmarkError:
        implied = Device()
    kind = values["kind"] or implied.kind
    index = implied.index if values["index"] is None else values["index"]
    if (
        values["kind"] is None
        and kind == "cpu"
        and (values["resources"].get("gpu") or "gres" in values["resources"])
    ):
        raise ValueError("a device that requests a GPU must state its `kind`, such as `kind: cuda`")
    name = Device.named(f"{kind}:{index}").name + (f"-{values['threads']}t" if values["threads"] else "")
    return Device(values["name"] or name, kind, index, values["threads"], values["resources"])


def _devices(given: Any) -> list[Device]:
    if isinstance(given, Mapping):
        return [_from_mapping(given)]
    return [Device.named(given)]


def parse_devices(given: Any) -> list[Device]:
    by_name: dict[str, Device] = {}
    for found in list_of(_devices, split=True)(given):
        for device in found:
            if by_name.setdefault(device.name, device) != device:
                raise ValueError(f"two devices are named {device.name!r}; give each its own `name`")
    return list(by_name.values())


def _partners(subject: Subject) -> list[Subject]:
    return [partner.subject for partner in subject.pacing.partners] if subject.pacing else []


def estimate_s(subject: Subject) -> float:
    partners = _partners(subject)
    each_s = subject.seconds_per_point + max((partner.seconds_per_point for partner in partners), default=0)
    more_pairs_s = subject.pacing.budget_s if subject.pacing and partners else 0
    return START_S + each_s * len(subject.points) + more_pairs_s


def job_resources(subject: Subject, device: Device, timeout_s: float) -> dict[str, Any]:
    """Snakemake resources. The time limit lets one point run into `timeout_s` before the scheduler steps in."""
    resources = {
        "cpus_per_task": device.threads or min(DEFAULT_CLUSTER_CORES, available_cores()),
        "mem_mb": int(
            subject.memory_mb + max((partner.memory_mb for partner in _partners(subject)), default=0)
        ),
        "runtime": math.ceil((RUNTIME_FACTOR * estimate_s(subject) + timeout_s) / 60),
    }
    if device.kind == "cuda" and "gres" not in device.resources:
        resources["gpu"] = device.index + 1
    requested: dict[str, Any] = resources | dict(device.resources)
    requested.pop(LOAD_KEY, None)
    if requested.pop("exclusive", False):
        options = [requested.get("slurm_extra", "").strip("'"), "--exclusive"]
        requested["slurm_extra"] = " ".join(filter(None, options))
    return requested


def resource_names(devices: Iterable[Device]) -> list[str]:
    """All that some job may request. The first five are also read on the cluster's nodes."""
    names = (name for device in devices for name in (*device.resources, *device.resources.get(LOAD_KEY, ())))
    asked = ["slurm_extra" if name == "exclusive" else name for name in names if name != LOAD_KEY]
    return list(dict.fromkeys(["cpus_per_task", "mem_mb", "runtime", "gpu", "gres", *asked]))


def load_device(devices: Sequence[Device]) -> Device:
    """Loads run on a plain CPU: in the partition of a declared one, else in the cluster's default."""
    cpu = next((device for device in devices if device.kind == "cpu"), None)
    shared = (*_WHO_PAYS, "mem_mb", *(["slurm_partition"] if cpu else []))
    asked = {name: value for name, value in (cpu or devices[0]).resources.items() if name in shared}
    for device in devices:
        asked |= device.resources.get(LOAD_KEY, {})
    return Device(resources=asked)
