"""In the worker: loads a package and makes a case of each of its functions."""

import functools
import math
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.hat.batches import affordable_calls, plan_batches
from steadybench.hat.binary import Library
from steadybench.hat.checks import Checks
from steadybench.hat.contents import find_beside
from steadybench.hat.cuda import GPU_ALIGNMENT_BYTES, CudaRotation, require_gpu_target
from steadybench.hat.host import host_rotation, learn_output_sizes
from steadybench.hat.inputs import DISTINCT_BYTES, InputSets
from steadybench.hat.numpy_rotation import NumpyRotation
from steadybench.hat.nvrtc import Compiler
from steadybench.hat.package import Package, load_package
from steadybench.hat.reference import Reference, load_reference
from steadybench.hat.rotation import Call, Rotation, largest_cpu_cache_bytes, set_count
from steadybench.hat.signature import Function, Passing
from steadybench.hat.sizes import parse_size
from steadybench.hat.statistics import hatlib_statistics
from steadybench.hat.target import refusal, this_host, unmet_requirements
from steadybench.hat.values import REFERENCE_OF, describe, lookup, ranges_of
from steadybench.measure.case import DOUBTS, LESS_WORK, BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.driver import L2_BYTES, Gpu
from steadybench.measure.ready import FINGERPRINT
from steadybench.measure.suite import SHARED_CASE, Json, Point, Subject

GUARDED_BYTES = 64 << 10  # of sets that are only for checks
SLOW_CALL_S = 0.1


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    package = load_package(Path(subject.source["path"]))
    settings = {**subject.identity, **subject.source}
    return _Loaded(package, settings, device).case


class _Loaded:
    def __init__(self, package: Package, settings: Mapping[str, Any], device: Device) -> None:
        self._package, self._settings, self._device = package, settings, device

    def case(self, point: Point) -> BenchmarkCase:
        """The function runs here already, because the length of a batch depends on its speed."""
        if REFERENCE_OF in point.params:
            return self._reference_case(point)
        function, settings = self._package.function(point.case), self._settings
        named = lookup(function.name, settings["references"])
        given = _read_inputs(lookup(function.name, settings["inputs"]))
        on_device = self._on_host if function.launch is None else self._on_gpu
        checked, rotation, binary = on_device(
            function, point.params, given, ranges_of(function, settings["ranges"])
        )
        inputs = rotation.inputs
        reference = named and Reference(load_reference(Path(named[0]), named[1]), settings["tolerance"])
        checks = Checks(checked, rotation, reference)
        allocated = [
            checks.first.results[a.name].nbytes for a in function.arguments if a.passing is Passing.ALLOCATED
        ]
        values = {**point.params, **{name: int(checks.first.results[name]) for name in function.output_sizes}}
        written = _written(checks.first) if FINGERPRINT in point.columns and SHARED_CASE in settings else []
        max_calls = affordable_calls([] if settings["deallocator"] else allocated)
        call_s = checks.before_timing(max_calls)
        sampling, leak_note = plan_batches(settings["timing"], call_s, max_calls, checked.checking_s)
        work = self._work(function, values)
        details = {
            "sizes": describe(values),
            "timer": rotation.timer,
            "binary": binary,
            "argument_bytes": inputs.buffer_bytes() + sum(allocated),
            "input_sets": rotation.count,
            "input_sets_mb": rotation.count * inputs.used_bytes / 1e6,
            **_doubts(checks, call_s),
            "first_call_ms": checks.first_call_s * 1e3,
            "note": "; ".join(filter(None, [*checks.notes, *_notes(rotation), leak_note])),
        }

        def statistics(samples: Sequence[float]) -> Mapping[str, Any]:
            return {**hatlib_statistics(samples), **_doubts(checks, min(samples))}

        return BenchmarkCase(
            name=function.name,
            group="hat",
            params=(point.params,),
            setup=lambda _: rotation,
            prepare=lambda fixture: fixture,
            run=lambda _: None,  # its first call was made above, and `timer` makes the rest
            metrics=lambda *_: work,
            units=("bytes",),
            modes=("hot_op",),
            check=None if reference is None else lambda *_: True,  # it has passed, above
            details=lambda *_: details,
            timer=lambda _: checks.time,
            queued_timer=rotation.time_queued if isinstance(rotation, CudaRotation) else None,
            statistics=statistics,
            late_check=checks.after_timing,
            sampling=sampling,
            compared=(lambda *_: written) if written else None,
        )

    def _work(self, function: Function, values: Json) -> dict[str, int]:
        """Only the user knows these: a function need not touch all of its buffers."""
        formulas = {unit: lookup(function.name, self._settings[unit]) for unit in ("flops", "bytes")}
        return {unit: _count(unit, formula, values) for unit, formula in formulas.items() if formula}

    def _reference_case(self, point: Point) -> BenchmarkCase:
        """The NumPy version of a function, on the inputs that the function gets."""
        function, settings = self._package.function(point.params[REFERENCE_OF]), self._settings
        values = {**settings["settings_of"][function.name], **point.params}
        path, name = lookup(function.name, settings["references"])
        given = _read_inputs(lookup(function.name, settings["inputs"]))
        inputs = InputSets(
            function, values, given, ranges=ranges_of(function, settings["ranges"]), guarded=False
        )
        count = set_count(inputs, settings["input_sets_mb"], largest_cpu_cache_bytes())
        rotation = NumpyRotation(inputs, count, load_reference(Path(path), name))
        call_s = rotation.calibrate(rotation.first_call_s)
        # The minimums are for C. Ten batches of a slow reference would be most of the run.
        timing = {
            **settings["timing"],
            **({"min_batches": 3, "min_calls": 1} if call_s > SLOW_CALL_S else {}),
        }
        details = {"timer": rotation.timer, "first_call_ms": rotation.first_call_s * 1e3, "input_sets": count}
        return BenchmarkCase(
            name=point.case,
            group="hat",
            params=(point.params,),
            setup=lambda _: rotation,
            prepare=lambda fixture: fixture,
            run=lambda _: None,
            metrics=lambda *_: self._work(function, values),
            units=("bytes",),
            modes=("hot_op",),
            details=lambda *_: details,
            timer=lambda _: rotation.time,
            statistics=hatlib_statistics,
            sampling=plan_batches(timing, call_s, math.inf)[0],
        )

    @functools.cached_property
    def _library(self) -> Library:
        if self._settings["check_target"] and (
            unmet := unmet_requirements(self._package.target, this_host())
        ):
            raise SkipCase(f"{self._package.path.name} cannot run here: {refusal(unmet)}", transient=True)
        return Library(self._package)

    def _on_host(
        self, function: Function, values: Json, given: Json, ranges: Json
    ) -> tuple[Rotation, Rotation, str]:
        library, release = self._library, self._settings["deallocator"]
        library.reset_float_modes()
        address = library.function(function.symbol)
        deallocator = library.deallocator(release) if release and function.allocates else None
        sizes = learn_output_sizes(function, address, values, given, ranges)
        inputs = functools.partial(InputSets, function, {**values, **sizes}, given, ranges=ranges)
        rotate = functools.partial(host_rotation, address=address, deallocator=deallocator)
        return *self._rotations(inputs, rotate, largest_cpu_cache_bytes()), library.binary.name

    def _on_gpu(
        self, function: Function, values: Json, given: Json, ranges: Json
    ) -> tuple[Rotation, Rotation, str]:
        assert function.launch is not None
        gpu = Gpu(self._device.index)
        if self._settings["check_target"]:
            require_gpu_target(self._package.target, gpu)
        source = find_beside(self._package, function.launch.provider)
        if source is None:
            raise BenchmarkError(
                f"{self._package.path}: {function.launch.provider} is missing from its folder."
            )
        compiler = Compiler()
        code, symbol = compiler.compile(source, function.symbol, gpu.capability)
        inputs = functools.partial(InputSets, function, values, given, GPU_ALIGNMENT_BYTES, ranges)
        rotate = functools.partial(CudaRotation, gpu=gpu, code=code, symbol=symbol)
        rotations = self._rotations(inputs, rotate, gpu.attribute(L2_BYTES))
        return *rotations, f"{source.name} (NVRTC {compiler.version})"

    def _rotations(
        self, inputs: Callable[..., InputSets], rotate: Callable[[InputSets, int], Rotation], cache_bytes: int
    ) -> tuple[Rotation, Rotation]:
        """The sets to check on, and those to time on.

        Guard zones are prefetched along with the data, which can double the time on a small set. So such sets
        are timed without them.
        """
        guarded = timed = inputs(distinct_bytes=GUARDED_BYTES)
        is_small = not guarded.is_fit_to_time
        if is_small or guarded.used_bytes <= DISTINCT_BYTES // 2:
            timed = inputs(guarded=not is_small)
        rotation = rotate(timed, set_count(timed, self._settings["input_sets_mb"], cache_bytes))
        return rotate(guarded, guarded.distinct) if is_small else rotation, rotation


def _written(call: Call) -> list[Any]:
    """In the order of the arguments, as two functions may name them differently."""
    buffers = (a for a in call.inputs.function.arguments if a.passing is Passing.BUFFER)
    only_read = {a.name for a in buffers if not (a.is_written or call.changed(a).any())}
    return [value for name, value in call.results.items() if name not in only_read]


def _doubts(checks: Checks, call_s: float) -> dict[str, str]:
    return {DOUBTS: LESS_WORK} if checks.skips_work(call_s) else {}


def _notes(rotation: Rotation) -> list[str]:
    notes = []
    if rotation.timer == "ctypes":
        notes.append("no native loop could be built, so the time includes a call through ctypes")
    if (rotation.passes_per_restore or 1) > 1:
        notes.append(f"it overwrites its inputs, which are restored every {rotation.passes_per_restore} uses")
    return notes


def _count(unit: str, expression: str, values: Mapping[str, Any]) -> int:
    size = parse_size(expression)
    if unknown := [name for name in size.names if type(values.get(name)) is not int]:
        raise BenchmarkError(f"`{unit}` is {expression!r}, but the function has no integer {unknown[0]}.")
    return math.prod(size.shape(values))


def _read_inputs(path: str | None) -> dict[str, np.ndarray]:
    if path is None:
        return {}
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise BenchmarkError(f"{path}: cannot be read ({error}). Save it with numpy.savez.") from None
