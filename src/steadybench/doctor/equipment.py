"""What can be told of a device without starting a framework: its driver, its cores and the installed builds."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from steadybench.doctor.findings import FAILED, OK, WARNING, Finding
from steadybench.errors import BenchmarkError
from steadybench.files.bundle import setup_command
from steadybench.measure.devices import Device, available_cores
from steadybench.measure.nvml import describe_gpu
from steadybench.measure.suite import Json
from steadybench.models.engine_choices import AUTO
from steadybench.plugin.kinds import Engine, Source
from steadybench.plugin.registry import blame, installed
from steadybench.toolchain import builds
from steadybench.toolchain.cards import Card, Survey
from steadybench.toolchain.cpu import cpu_name

BROKEN_DRIVER_FIX = (
    "Install a current NVIDIA driver, and after an update, restart. In a container, pass the GPU in."
)
_ANY_MODEL = Source("huggingface", Path("config.json"), {}, ())


def check_cores(device: Device) -> Finding:
    if device.thread_count > (cores := available_cores()):
        found = f"the device declares {device.threads} threads, but this process has {cores} cores"
        return Finding("cores", FAILED, found, "Lower `threads`, or give the job more cores.")
    return Finding("cores", OK, f"{cpu_name()}, {device.thread_count} of {cores} cores")


def check_builds(device: Device) -> Finding:
    wanted = {"tpu": ["jax", "jaxlib", "libtpu"]}.get(device.kind, ["jax", "jaxlib", "torch"])
    versions = {name: builds.version_of(name) for name in wanted}
    fix = f"Run `{setup_command(device.kind)}`."
    if missing := [name for name, version in versions.items() if version is None]:
        again = "Install steadybench again, with its dependencies."
        return Finding(
            "builds", FAILED, f"{missing[0]} is not installed", again if device.kind == "cpu" else fix
        )
    if device.kind == "cuda" and (why := builds.why_no_cuda()):
        return Finding("builds", FAILED, why, fix)
    found = ", ".join(f"{name} {version}" for name, version in versions.items() if name != "jaxlib")
    return Finding("builds", OK, found + f", for CUDA {builds.torch_cuda()}" * (device.kind == "cuda"))


def _fit(card: Card, machine: Survey) -> Finding:
    alone, cuda = replace(machine, cards=(card,)), builds.installed_cuda()
    if why := builds.why_none_fits(alone):
        return Finding(
            "driver", FAILED, why, "Get a newer driver or card, or take the device out of `devices`."
        )
    if cuda and (why := builds.why_unfit(cuda, card, machine)) and (better := builds.best_fit(alone)):
        return Finding("driver", FAILED, why, f"Run `{setup_command(better.name)}`.")
    return Finding("driver", OK, f"{card}, driver {machine.driver}")


def check_driver(device: Device, machine: Survey) -> list[Finding]:
    """A run asks NVML, and only nvidia-smi's answer has the compute capability."""
    listed = machine.cards[device.index : device.index + 1]
    if listed and (fit := _fit(listed[0], machine)).status != OK:
        return [fit]
    try:
        gpu: dict[str, Any] = describe_gpu(device.index)
    except BenchmarkError as error:
        if machine.fault or listed:
            return [Finding("driver", FAILED, machine.fault or str(error), BROKEN_DRIVER_FIX)]
        fix = "Run on a machine that has it, or change `devices`; `steadybench devices` lists those here."
        return [Finding("driver", FAILED, str(error).partition(". ")[0], fix)]
    found = [fit if listed else _fit(Card(gpu["name"]), replace(machine, driver=gpu["driver"]))]
    if others := gpu.get("foreign_processes"):
        busy = f"other processes use this card: {', '.join(map(str, others))}"
        found.append(
            Finding("neighbours", WARNING, busy, "End them or take another card, or they will slow the rows.")
        )
    return found


def _names(config: Json, device: Device) -> list[str]:
    automatic = "native" if device.kind == "cpu" else "xla"
    return list(dict.fromkeys(automatic if name == AUTO else name for name in config["engines"]))


def engines_on(config: Json, device: Device) -> Iterator[Engine | Finding]:
    """Each configured engine that is worth loading, and a finding for each that lacks something."""
    for name in _names(config, device):
        check, fix = f"engine {name}", f"Run `{setup_command(name)}`."
        if (engine := installed(Engine).working.get(name)) is None:
            yield Finding(check, FAILED, installed(Engine).broken[name], "Mend or remove that plug-in.")
            continue
        if device.kind not in engine.devices:
            continue
        try:
            lacks = engine.missing(replace(_ANY_MODEL, ready_made=True), device)
            lacks_converter = engine.missing(_ANY_MODEL, device)
        except Exception as error:  # a plug-in may need a real checkpoint in order to tell
            yield Finding(check, WARNING, blame(f"the engine {name}", error))
            lacks = lacks_converter = None
        if lacks:
            yield Finding(check, FAILED, lacks, fix)
        elif lacks_converter:
            yield Finding(check, WARNING, f"{lacks_converter}, so only ready-made files can run", fix)
        else:
            yield engine
