"""The config's `devices`, and what each asks of a scheduler."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.settings import Schema, Setting, boolean, choice, integer, list_of, parse_section, text
from steadybench.measure.devices import ACCELERATOR_HOST_MB, KINDS, Device, available_cores
from steadybench.measure.suite import Pacing, Partner, Subject
from steadybench.pipeline.registry import CONVERT, LOAD, SUITES
from steadybench.plugin.kinds import SHARED_MB
from steadybench.runner.job import Job
from steadybench.runner.paced import MIN_PAIRS_A_ROUND, OTHER_KIND_EFFORT
from steadybench.runner.supervisor import ATTEMPTS

# Without `threads`, a cluster job asks for this many cores, or the submit host's count if that is less.
DEFAULT_CLUSTER_CORES = 4
# A job's time limit is a multiple of its estimate, as a limit that is too short costs more than a long one.
MODELLED_FACTOR, GUESSED_FACTOR = 1.5, 4
START_S = 30
SHORT_JOB_S = 120
CPU_PASSES = 1.6  # a paced job's two pairs, of which the second compiles nothing and takes fewer samples
# A job that was stopped may have met a limit, so its second attempt asks for so much more.
SECOND_ATTEMPT = {"mem_mb": 1.5, "runtime": 2}
LAST_ATTEMPT = {"mem_mb": 2000, "runtime": 10}  # at most, as it only writes off what is left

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


def is_modelled(subject: Subject) -> bool:
    """Whether its estimates come from the work itself, and are not a suite's round figures."""
    return subject.suite in (LOAD, CONVERT) or bool((suite := SUITES.get(subject.suite)) and suite.estimate)


def _on_node(subject: Subject, device: Device) -> Subject:
    """A suite's round figures are for a CPU."""
    if (suite := SUITES.get(subject.suite)) is None:
        return subject
    if suite.estimate:
        return suite.estimate(subject, replace(device, threads=_cores(device)))
    return replace(subject, memory_mb=subject.memory_mb + ACCELERATOR_HOST_MB.get(device.kind, 0))


def _cores(device: Device) -> int:
    return device.threads or min(DEFAULT_CLUSTER_CORES, available_cores())


def _beside(subject: Subject, partner: Partner) -> Subject:
    """With the point that it runs for each of the subject's."""
    labels, offered = set(map(Pacing.label, subject.points)), partner.subject.points
    if partner.name:
        return replace(
            partner.subject, points=tuple(each for each in offered if Pacing.label(each) in labels)
        )
    # The subject itself, at one point, which all its other points take turns with.
    return replace(partner.subject, points=offered * len(labels - set(map(Pacing.label, offered))))


def need_of(subject: Subject, device: Device) -> tuple[int, float]:
    """A job's MB on the host, and its seconds. A paced one holds one partner at a time."""
    own, pacing = _on_node(subject, device), subject.pacing
    seconds = own.seconds_per_point * len(own.points)
    beside = [_beside(subject, partner) for partner in (pacing.partners if pacing else ())]
    partners = [_on_node(partner, device) for partner in beside if partner.points]
    if not (pacing and partners):
        return own.memory_mb, START_S + seconds
    seconds += max(partner.seconds_per_point * len(partner.points) for partner in partners)
    is_mixed = any(partner.pacing and partner.pacing.kind != pacing.kind for partner in partners)
    more_pairs_s = pacing.budget_s * (OTHER_KIND_EFFORT[0] if is_mixed else 1)
    passes = CPU_PASSES if device.kind == "cpu" else MIN_PAIRS_A_ROUND
    further_mb = max(each.memory_mb for each in partners) - SHARED_MB * is_modelled(subject)
    return own.memory_mb + max(further_mb, 0), START_S + passes * seconds + more_pairs_s


def _minutes(subject: Subject, seconds: float, timeout_s: float) -> int:
    factor = MODELLED_FACTOR if is_modelled(subject) else GUESSED_FACTOR
    return math.ceil((factor * seconds + timeout_s) / 60)


def is_short(job: Job) -> bool:
    """By its request, so that a node need not estimate again."""
    return bool(job.resources["runtime"] <= _minutes(job.subject, SHORT_JOB_S, job.timeout_s))


def job_resources(subject: Subject, device: Device, timeout_s: float) -> dict[str, Any]:
    """Snakemake resources. The time limit lets one point run into `timeout_s` before the scheduler steps in."""
    memory_mb, seconds = need_of(subject, device)
    resources = {
        "cpus_per_task": _cores(device),
        "mem_mb": int(memory_mb),
        "runtime": _minutes(subject, seconds, timeout_s),
    }
    if device.kind == "cuda" and "gres" not in device.resources:
        resources["gpu"] = device.index + 1
    requested: dict[str, Any] = resources | dict(device.resources)
    requested.pop(LOAD_KEY, None)
    if requested.pop("exclusive", False):
        options = [requested.get("slurm_extra", "").strip("'"), "--exclusive"]
        requested["slurm_extra"] = " ".join(filter(None, options))
    return requested


def for_attempt(name: str, estimate: Any, attempt: int) -> Any:
    """An estimated resource, for a job that is submitted again."""
    if attempt == 1 or name not in SECOND_ATTEMPT:
        return estimate
    return (
        math.ceil(estimate * SECOND_ATTEMPT[name])
        if attempt < ATTEMPTS
        else min(estimate, LAST_ATTEMPT[name])
    )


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
