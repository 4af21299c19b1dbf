"""Calls a package's function on the CPU, from a native loop or else through ctypes."""

import ctypes
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from time import perf_counter_ns
from typing import Any

import numpy as np

from steadybench.errors import WrongOutput
from steadybench.hat.guards import MARGIN_BYTES
from steadybench.hat.inputs import InputSets, aligned_bytes, numpy_type
from steadybench.hat.loop import build_loop
from steadybench.hat.rotation import RETURN, Rotation
from steadybench.hat.signature import Argument, Function, Passing
from steadybench.toolchain.build import BuildError

# Prebuilt arguments are Python objects, which for more sets would outweigh the data.
MAX_CTYPES_SETS = 65_536
# Around the sets lies as much again as a set, within these bounds, so that a long overrun spoils nothing else.
MIN_SLACK_BYTES, MAX_SLACK_BYTES = 1 << 20, 64 << 20
_RELEASE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def host_rotation(inputs: InputSets, count: int, address: int, deallocator: int | None) -> Rotation:
    try:
        loop = build_loop(inputs.function)
    except (BuildError, OSError):  # no compiler, or a cache from which nothing may be run
        return CtypesRotation(inputs, min(count, MAX_CTYPES_SETS), address, deallocator)
    return NativeRotation(inputs, count, address, deallocator, loop)


def learn_output_sizes(
    function: Function,
    address: int,
    values: Mapping[str, Any],
    given: Mapping[str, np.ndarray],
    ranges: Mapping[str, Sequence[float]],
) -> dict[str, int]:
    """A function that sizes the caller's buffer reports that size when the buffer is NULL."""
    reported = set(function.output_sizes)
    buffers = (a for a in function.arguments if a.passing is Passing.BUFFER)
    unsized = {a.name for a in buffers if not reported.isdisjoint(a.size_names)}
    if not unsized:
        return {}
    known = {name: array for name, array in given.items() if name not in unsized}
    inputs = InputSets(function, {**values, **dict.fromkeys(reported, 0)}, known, ranges=ranges)
    memory = inputs.template[0]
    _prototype(function)(address)(*_arguments(inputs, memory.ctypes.data, null=unsized))
    return {a.name: int(inputs.view(memory, a)) for a in function.arguments if a.name in reported}


def _prototype(function: Function) -> Any:
    types = (a.element.ctype if a.passing is Passing.VALUE else ctypes.c_void_p for a in function.arguments)
    return ctypes.CFUNCTYPE(function.returns.ctype if function.returns else None, *types)


def _arguments(inputs: InputSets, set_address: int, null: Collection[str] = ()) -> tuple[Any, ...]:
    return tuple(
        argument.element.ctype.from_buffer_copy(inputs.slots[position])
        if argument.passing is Passing.VALUE
        else ctypes.c_void_p(None if argument.name in null else set_address + inputs.offsets[argument.name])
        for position, argument in enumerate(inputs.function.arguments)
    )


class HostRotation(Rotation):
    def __init__(self, inputs: InputSets, count: int, deallocator: int | None) -> None:
        super().__init__(inputs, count)
        self._deallocator = deallocator
        size = count * inputs.set_bytes
        self._start = MARGIN_BYTES + min(max(inputs.set_bytes, MIN_SLACK_BYTES), MAX_SLACK_BYTES)
        self._block = aligned_bytes(size + 2 * self._start)
        self._sets = self._read(0, size).reshape(count, inputs.set_bytes)
        self._allocated = [a for a in inputs.function.arguments if a.passing is Passing.ALLOCATED]

    def _read(self, start: int, size: int) -> np.ndarray:
        return self._block[self._start + start :][:size]

    def _write(self, start: int, data: np.ndarray) -> None:
        self._read(start, data.size)[...] = data

    def _restore(self) -> None:
        """Not the guard zones, which must keep any damage for the audit."""
        for span in (self.inputs.spans[name] for name in self.overwritten):
            sets, template = self._sets[:, span], self.inputs.template[:, span]
            for start in range(0, self.count, len(template)):
                sets[start : start + len(template)] = template[: self.count - start]

    def _call_first_set(self) -> tuple[float, dict[str, Any]]:
        deallocator, self._deallocator = self._deallocator, None  # these results must outlive the call
        seconds = self._run(0, 1)
        self._deallocator = deallocator
        function, memory = self.inputs.function, self._sets[0]
        reported = (argument for argument in function.arguments if argument.name in function.output_sizes)
        sizes = {**self.inputs.values, **{a.name: int(self.inputs.view(memory, a)) for a in reported}}
        results = {argument.name: self._take_result(argument, sizes) for argument in self._allocated}
        if function.returns is not None:
            results[RETURN] = self.inputs.slot(-1, function.returns).copy()
        return seconds, results

    def _result_pointer(self, index: int, argument: Argument) -> ctypes.c_void_p:
        return ctypes.c_void_p.from_address(
            self._sets[index].ctypes.data + self.inputs.offsets[argument.name]
        )

    def _take_result(self, argument: Argument, sizes: Mapping[str, Any]) -> np.ndarray:
        layout, pointer = argument.layout(sizes), self._result_pointer(0, argument)
        if layout.count and not pointer.value:
            raise WrongOutput(f"{argument.name} should hold {layout.count} elements, but is NULL")
        data = aligned_bytes(layout.count * argument.element.size_bytes)
        ctypes.memmove(data.ctypes.data, pointer, data.size)
        if self._deallocator and pointer.value:
            _RELEASE(self._deallocator)(pointer)
        pointer.value = None
        return data.view(numpy_type(argument.element)).reshape(layout.shape)


class NativeRotation(HostRotation):
    timer = "native"

    def __init__(
        self, inputs: InputSets, count: int, address: int, deallocator: int | None, loop: Callable[..., int]
    ) -> None:
        super().__init__(inputs, count, deallocator)
        self._address, self._loop = address, loop
        self._offsets = np.array([inputs.offsets.get(a.name, 0) for a in inputs.function.arguments], np.uintp)
        pointers = (array.ctypes.data for array in (inputs.slots, self._offsets, self._sets))
        self._memory = (*pointers, inputs.set_bytes, count)

    def _run(self, first: int, calls: int) -> float:
        return self._loop(self._address, self._deallocator, *self._memory, first, calls) / 1e9


class CtypesRotation(HostRotation):
    timer = "ctypes"

    def __init__(self, inputs: InputSets, count: int, address: int, deallocator: int | None) -> None:
        super().__init__(inputs, count, deallocator)
        self._function = _prototype(inputs.function)(address)
        start = self._sets.ctypes.data
        self._prebuilt = [_arguments(inputs, start + index * inputs.set_bytes) for index in range(count)]

    def _run(self, first: int, calls: int) -> float:
        head = self._prebuilt[first : first + calls]
        turns = itertools.islice(itertools.chain(head, itertools.cycle(self._prebuilt)), calls)
        function = self._releasing() if self._allocated and self._deallocator else self._function
        start = perf_counter_ns()
        for arguments in turns:
            returned = function(*arguments)
        seconds = (perf_counter_ns() - start) / 1e9
        if element := self.inputs.function.returns:
            element.ctype.from_buffer(self.inputs.slots[-1]).value = returned
        return seconds

    def _releasing(self) -> Callable[..., Any]:
        release = _RELEASE(self._deallocator or 0)
        positions = [self.inputs.function.arguments.index(argument) for argument in self._allocated]

        def call(*arguments: Any) -> Any:
            returned = self._function(*arguments)
            for position in positions:
                if (result := ctypes.c_void_p.from_address(arguments[position].value)).value:
                    release(result)
                    result.value = None
            return returned

        return call
