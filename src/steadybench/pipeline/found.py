"""The devices that this machine has: what `auto` stands for, and which of them a run leaves idle."""

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from steadybench.errors import warn
from steadybench.files.bundle import setup_command
from steadybench.files.numbers import split_list
from steadybench.files.terminal import printable
from steadybench.measure import nvml, tpu
from steadybench.measure.devices import Device
from steadybench.pipeline.placement import parse_devices
from steadybench.toolchain import builds
from steadybench.toolchain.cards import Survey, survey

AUTO = "auto"
SURVEY_S = 5.0  # only a notice waits for it
BY_KEY = "add {} to `devices` in the config, or set `devices: [auto]`"
BY_FLAG = "give `--device {}`"
_count_tpus = functools.cache(tpu.count_tpus)  # it starts JAX, and a config is parsed once for each layer


class Declared(list[Device]):
    """`found` names those that only `auto` stands for."""

    found: frozenset[str] = frozenset()


def local_devices() -> list[Device]:
    """The CPU, then every accelerator on this machine."""
    counts = {"cuda": len(nvml.list_gpus()), "tpu": _count_tpus()}
    return [Device(), *(Device.named(f"{kind}:{index}") for kind, n in counts.items() for index in range(n))]


def _why_left_out() -> str | None:
    """Where set-up went on for the CPU, a GPU would only give failed rows."""
    if builds.remembered() == builds.CPU:
        return f"This environment is set up for the CPU; run `{setup_command('cuda')}` to change that."
    why = None if builds.torch_cuda() else builds.why_none_fits(survey())
    return why and f"No build can use it: {why}."


def _automatic() -> list[str]:
    devices = local_devices()
    without_gpus = any(each.kind == "cuda" for each in devices) and _why_left_out()
    return [each.name for each in devices if not (without_gpus and each.kind == "cuda")]


def _is_auto(entry: Any) -> bool:
    return isinstance(entry, str) and entry.strip().lower() == AUTO


def parse_declared(given: Any) -> Declared:
    entries = (
        split_list(given) if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    )
    if not any(map(_is_auto, entries)):
        return Declared(parse_devices(given))
    found, named = _automatic(), [entry for entry in entries if not _is_auto(entry)]
    declared = Declared(
        parse_devices([each for entry in entries for each in (found if _is_auto(entry) else [entry])])
    )
    declared.found = frozenset(found) - {each.name for each in (parse_devices(named) if named else ())}
    return declared


def idle_gpus(used: Iterable[Device], how: str) -> str | None:
    """What to say if this machine has a GPU that is not `used`. `how` has a place for the first one's name."""
    taken = {device.index for device in used if device.kind == "cuda"}
    idle = {f"cuda:{index}": gpu["name"] for index, gpu in enumerate(nvml.list_gpus()) if index not in taken}
    if not idle:
        return None
    cards = printable(f"{', '.join(idle)} ({', '.join(dict.fromkeys(idle.values()))})")
    noun, it = ("GPU", "it") if len(idle) == 1 else ("GPUs", "one")
    first = f"run `{setup_command('cuda')}` and " if builds.why_no_cuda() else ""
    fix = _why_left_out() or f"To use {it}, {first}{how.format(next(iter(idle)))}."
    return f"This run leaves the {noun} {cards} idle. {fix}"


def unseen_gpus(machine: Survey) -> str | None:
    """What to say if there are signs of a GPU, though NVML, which runs go by, lists none."""
    if not (machine.fault or machine.cards) or nvml.list_gpus():
        return None
    why = machine.fault or builds.why_none_fits(machine)
    return printable(why or f"nvidia-smi lists {machine.cards[0].name}, but NVIDIA's library NVML does not")


def tell_of_idle_gpus(used: Iterable[Device], how: str = BY_FLAG) -> None:
    said = idle_gpus(used, how)
    if not said and not nvml.list_gpus() and (why := unseen_gpus(survey(SURVEY_S))):
        said = f"This run leaves any GPU here idle: {why}. See `steadybench doctor`."
    if said:
        print(said, file=sys.stderr, flush=True)


def for_scheduler(devices: Sequence[Device]) -> list[Device]:
    """The scheduler picks the card, so the submit host's further ones would only repeat the first at more cost."""
    found = devices.found if isinstance(devices, Declared) else ()
    return [device for device in devices if not (device.index and device.name in found)]


def unasked_gpus(devices: Sequence[Device]) -> str | None:
    """A submit host cannot see the nodes' GPUs, but its builds show that it is meant for them."""
    if builds.remembered() in builds.CUDAS and all(device.kind == "cpu" for device in devices):
        return (
            "No job asks for a GPU, as `auto` sees only this machine. To use the nodes' GPUs, add "
            "`{name: gpu, kind: cuda, resources: {partition: NAME}}` to `devices`."
        )
    return None


def for_run(devices: Sequence[Device], is_local: bool, by_flag: bool) -> list[Device]:
    """The devices of a run of the workflow, which is told here if it passes a GPU over or cannot use one."""
    if any(device.kind == "cuda" for device in devices) and (why := builds.why_no_cuda()):
        warn(f"{why}, so rows on a GPU may fail. Run `{setup_command('cuda')}`.")
    if is_local:
        tell_of_idle_gpus(devices, BY_FLAG if by_flag else BY_KEY)
        return list(devices)
    if said := unasked_gpus(devices):
        print(said, file=sys.stderr, flush=True)
    return for_scheduler(devices)
