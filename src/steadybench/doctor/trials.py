"""What the workers are asked: a checked product, the timer, the compiler and each engine's libraries."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from steadybench.doctor.findings import FAILED, OK, WARNING
from steadybench.doctor.timing import SLEEP_S, judge
from steadybench.doctor.visits import Call, Step, Visit
from steadybench.files.bundle import setup_command
from steadybench.files.settings import parse_section
from steadybench.matmul.suite import SECTION, section_subjects
from steadybench.measure.devices import Device
from steadybench.measure.suite import Subject
from steadybench.plugin.kinds import Engine
from steadybench.toolchain.builds import version_of

LOADS = "steadybench.doctor.loads"
SIDE = 256
_NOTHING = Subject("doctor", "doctor", "", ())
_TIMER_FIX = (
    "Trust no time from here. Look for a tool that changes the clock, as through LD_PRELOAD, or report it."
)


def _product(subject: Subject, call: Call) -> tuple[str, str]:
    call("load")
    call("measure", point=vars(subject.points[0]), check=True, warmup=1, repeats=3, trace=None)
    return OK, f"a {SIDE}x{SIDE} product matches float64"


def _timer(framework: str | None, call: Call, queued: bool = False) -> tuple[str, str]:
    is_right, (reading, true) = judge(call(f"{LOADS}:read_timer", framework=framework, queued=queued))
    load = (
        "queued products"
        if queued
        else "a chain of products"
        if framework
        else f"a sleep of {SLEEP_S * 1e3:g} ms"
    )
    return (
        OK if is_right else FAILED,
        f"reads {reading * 1e3:.1f} ms for {load} that took {true * 1e3:.1f} ms",
    )


def _compiler(scratch: Path, call: Call) -> tuple[str, str]:
    return OK, call(f"{LOADS}:build_and_call", folder=str(scratch))


def _engine(engine: Engine, call: Call) -> tuple[str, str]:
    call(f"{LOADS}:import_engine", builder=engine.builder)
    versions = [f"{name} {found}" for name in engine.libraries if (found := version_of(name))]
    return OK, f"loads, with {', '.join(versions)}" if versions else "loads"


def _engine_step(engine: Engine, repair: str) -> Step:
    fix = repair if engine.ops else f"Run `{setup_command(engine.name)}`."
    return Step(f"engine {engine.name}", partial(_engine, engine), fix)


def machine_visit(scratch: Path, needs_compiler: bool) -> Visit:
    fix = (
        "Install g++ or clang, or name them in CC and CXX. Without one, the engines native and torch-compile "
        "cannot run, and the sparse ops and a CPU's limits use slower code."
    )
    steps = [
        Step("timer", partial(_timer, None), _TIMER_FIX),
        Step("compiler", partial(_compiler, scratch), fix, FAILED if needs_compiler else WARNING),
    ]
    return Visit(_NOTHING, Device(threads=1), steps, None)


def _repair(device: Device) -> str:
    if device.kind == "cpu":
        return "Install JAX and torch again, as by removing the environment and setting it up anew."
    fix = f"Run `{setup_command(device.kind)}`."
    if device.kind == "cuda":
        return f"{fix} Check that LD_LIBRARY_PATH names no other CUDA, and that the card has free memory."
    return f"{fix} Check that no other process holds the TPU."


def device_lanes(device: Device, engines: Sequence[Engine]) -> list[list[Visit]]:
    """An accelerator may admit only one process at a time."""
    frameworks = ["jax"] if device.kind == "tpu" else ["jax", "torch"]
    section = parse_section({"shapes": SIDE, "implementations": frameworks}, SECTION)
    repair, visits = _repair(device), []
    for subject in section_subjects(section, device):
        name, timer = subject.name, partial(_timer, subject.name)
        steps = [
            Step(f"product in {name}", partial(_product, subject), repair),
            Step(f"timer in {name}", timer, _TIMER_FIX, needs_last=True),
        ]
        if device.kind != "cpu":
            steps.append(Step(f"queue in {name}", partial(timer, queued=True), _TIMER_FIX, needs_last=True))
        steps += [_engine_step(each, repair) for each in engines if each.ops and name == "jax"]
        visits.append(Visit(replace(subject, profile=False, energy=False), device, steps, device.name))
    others = [
        [Visit(_NOTHING, device, [_engine_step(each, repair)], device.name)]
        for each in engines
        if not each.ops
    ]
    return [*([[visit] for visit in visits] if device.kind == "cpu" else [visits]), *others]
