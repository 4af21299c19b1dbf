"""Input sets. A set is one block of memory that holds every buffer of one call."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.hat.elements import POINTER_BYTES, ElementType
from steadybench.hat.signature import Argument, Function, Layout, Passing
from steadybench.measure.memory import host_memory

CACHE_LINE_BYTES = 64  # also the widest vector load's alignment
GUARD_BYTES = 64  # at least, after each argument of a guarded set
# Caches go by an address's place in its page: 64 more bytes between two sets made one function five times slower.
PAGE_BYTES = 4096
MAX_GUARD_SHARE = 0.02  # of a set that is timed
VALUE_SLOT_BYTES = 16  # holds any number that C passes by value
# Sets repeat after this much random data, which is far more than a branch predictor can learn.
DISTINCT_BYTES = 4 << 20
# Random integers run from 1 to this, or to the last index of the shortest axis: they fit every integer type,
# and are safe as divisors and as indices.
LARGEST_INTEGER = 100


def numpy_type(element: ElementType) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if element.dtype == "bfloat16" else element.dtype)


def aligned_bytes(size: int, alignment: int = CACHE_LINE_BYTES) -> np.ndarray:
    """Zeroed memory. A size comes from the file, so it is checked before anything is allocated."""
    if size > (available := host_memory()[1]):
        raise MemoryError(f"the inputs need {size // 10**6:,} MB, and {available // 10**6:,} MB is free")
    block = np.zeros(size + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + size]


class InputSets:
    """Where each argument lies in a set, and the contents of a few `distinct` sets in `template`.

    If `guarded`, a guard zone follows each argument. `used_bytes` is a set's size without them.
    """

    def __init__(
        self,
        function: Function,
        values: Mapping[str, Any],
        given: Mapping[str, np.ndarray] | None = None,
        alignment: int = CACHE_LINE_BYTES,
        ranges: Mapping[str, Sequence[float]] | None = None,
        guarded: bool = True,
        distinct_bytes: int = DISTINCT_BYTES,
    ) -> None:
        self.function, self.values, self._ranges = function, values, ranges or {}
        self.stated = {*(given or {}), *self._ranges}  # the arrays whose contents the user chose
        self.has_negative_range = any(low < 0 for low, _ in self._ranges.values())
        buffers = [a for a in function.arguments if a.passing is Passing.BUFFER]
        self.layouts = {argument.name: argument.layout(values) for argument in buffers}
        self.offsets: dict[str, int] = {}  # of each pointer from the start of its set, in bytes
        self.spans: dict[str, slice] = {}  # the bytes that each argument covers, with its padding
        self.set_bytes = self.used_bytes = 0
        self.guards: list[tuple[Argument, slice]] = []
        pointers = [argument for argument in function.arguments if argument.passing is not Passing.VALUE]
        # Whether it may be timed: guard zones of whole pages leave each argument where it would be without them.
        self.is_fit_to_time = (
            not guarded or len(pointers) * PAGE_BYTES <= MAX_GUARD_SHARE * self.buffer_bytes()
        )
        guard_bytes = (
            0 if not guarded else PAGE_BYTES if self.is_fit_to_time else _round_up(GUARD_BYTES, alignment)
        )
        for argument in pointers:
            reach = self.layouts.get(argument.name, Layout()).reach
            size = argument.element.size_bytes if argument in buffers else POINTER_BYTES
            start, lead = self.set_bytes, _round_up(-reach.start * size, alignment)
            offset = self.offsets[argument.name] = start + lead
            span = self.spans[argument.name] = slice(offset + reach.start * size, offset + reach.stop * size)
            own_bytes = lead + _round_up(max(reach.stop, 1) * size, alignment)
            self.used_bytes += own_bytes
            self.set_bytes += own_bytes + guard_bytes
            self.guards += [
                (argument, slice(start, span.start)),
                (argument, slice(span.stop, self.set_bytes)),
            ]

        arrays = {name: self._checked(name, array) for name, array in (given or {}).items()}
        self.distinct = max(map(len, arrays.values()), default=1)
        # Where the data decides a result's size, other data could overrun it.
        if function.output_sizes:
            self.distinct = 1
        elif not arrays and self.set_bytes:
            self.distinct = max(1, distinct_bytes // self.used_bytes)
        self.template = aligned_bytes(self.distinct * self.set_bytes).reshape(self.distinct, self.set_bytes)
        for position, argument in enumerate(buffers):
            self._fill(argument, np.random.default_rng(position), arrays.get(argument.name))
        random = np.random.default_rng(len(buffers))
        for argument, zone in self.guards:
            _fill_guard(self.template[:, zone], argument, random)

        self.slots = aligned_bytes(VALUE_SLOT_BYTES * (len(function.arguments) + 1)).reshape(
            -1, VALUE_SLOT_BYTES
        )
        for position, argument in enumerate(function.arguments):
            if argument.passing is Passing.VALUE:
                self.slot(position, argument.element)[...] = values[argument.name]

    def slot(self, position: int, element: ElementType) -> np.ndarray:
        """A by-value argument's storage. The last slot receives what the function returns."""
        return np.ndarray((), numpy_type(element), self.slots[position])

    def view(self, memory: np.ndarray, argument: Argument) -> np.ndarray:
        """A buffer in its declared shape and strides, within the bytes of one set."""
        layout, size = self.layouts[argument.name], argument.element.size_bytes
        if layout.count == 0:
            return np.empty(layout.shape, numpy_type(argument.element))
        start = self.offsets[argument.name] + layout.offset * size
        strides = [stride * size for stride in layout.strides]
        return np.ndarray(layout.shape, numpy_type(argument.element), memory, start, strides)

    def first_set(self) -> "InputSets":
        """A copy to edit, which has only the first set."""
        variant = copy.copy(self)
        variant.distinct, variant.template, variant.slots = 1, self.template[:1].copy(), self.slots.copy()
        return variant

    def value(self, argument: Argument) -> np.ndarray:
        """A view of the argument in the first set."""
        if argument.passing is Passing.VALUE:
            return self.slot(self.function.arguments.index(argument), argument.element)
        return self.view(self.template[0], argument)

    def bits(self, memory: np.ndarray, argument: Argument) -> np.ndarray:
        """As `view`, but as unsigned integers, in which NaN equals NaN. A wide number is cut up on a last axis."""
        layout, size = self.layouts[argument.name], argument.element.size_bytes
        word = math.gcd(size, 8)
        if layout.count == 0:
            return np.empty((0, 1), np.uint8)
        axes = [(n, stride * size) for n, stride in zip(layout.shape, layout.strides, strict=True) if n > 1]
        shape, strides = zip(*axes, (size // word, word), strict=True)
        return np.ndarray(
            shape, f"u{word}", memory, self.offsets[argument.name] + layout.offset * size, strides
        )

    def differs(self, one: np.ndarray, other: np.ndarray, argument: Argument) -> np.ndarray:
        """For each of a buffer's values, whether two sets differ in it."""
        words = self.bits(one, argument) != self.bits(other, argument)
        return np.asarray(words[..., 0] if words.shape[-1] == 1 else words.any(-1))

    def buffer_bytes(self) -> int:
        """The size of one call's arrays, without padding."""
        buffers = (argument for argument in self.function.arguments if argument.name in self.layouts)
        return sum(self.layouts[a.name].count * a.element.size_bytes for a in buffers)

    def _checked(self, name: str, array: np.ndarray) -> np.ndarray:
        """The user's data for one argument, with a leading axis of sets."""
        if name not in self.layouts:
            known = ", ".join(self.layouts) or "none"
            raise BenchmarkError(f"the inputs hold {name!r}, but the function's arrays are: {known}.")
        shape = self.layouts[name].shape
        if array.size == math.prod(shape) and (array.shape == shape or array.ndim == 1):
            return array.reshape(1, *shape)
        if array.shape[1:] != shape or not array.ndim or not len(array):
            raise BenchmarkError(f"the input {name!r} has shape {array.shape}, not {shape}. Check `sizes`.")
        return array

    def _fill(self, argument: Argument, random: np.random.Generator, given: np.ndarray | None) -> None:
        """Outputs get random data too, so that a function that skips some of them fails its check."""
        dtype = numpy_type(argument.element)
        data = self.template[:, self.spans[argument.name]].view(dtype)
        if argument.is_scalar and argument.name in self.values:
            data[...] = self.values[argument.name]
        elif argument.name in self._ranges:
            data[...] = _within(argument, self._ranges[argument.name], data.shape, random)
        elif argument.element.is_integer:
            data[...] = random.integers(1, self._largest_integer(), data.shape, np.int8, endpoint=True)
        elif dtype.kind == "b":
            data[...] = random.integers(0, 2, data.shape, np.int8)
        elif dtype.kind == "c":
            data[...] = random.random(data.shape) + 1j * random.random(data.shape)
        else:
            data[...] = random.random(data.shape, np.float32 if dtype.itemsize <= 4 else np.float64)
        if given is not None:
            for index, memory in enumerate(self.template):
                self.view(memory, argument)[...] = given[index % len(given)]

    def _largest_integer(self) -> int:
        reported = set(self.function.output_sizes)
        arrays = (a.name for a in self.function.arguments if reported.isdisjoint(a.size_names))
        shapes = (self.layouts[name].shape for name in arrays if name in self.layouts)
        return min([LARGEST_INTEGER, *(length - 1 for shape in shapes for length in shape if length > 1)])


def _within(
    argument: Argument, bounds: Sequence[float], shape: tuple[int, ...], random: np.random.Generator
) -> np.ndarray:
    dtype, (low, high) = numpy_type(argument.element), bounds
    if dtype.kind in "iub":
        allowed = range(2) if dtype.kind == "b" else argument.element.integer_range
        if allowed[0] <= math.ceil(low) <= math.floor(high) <= allowed[-1]:
            return random.integers(math.ceil(low), math.floor(high), shape, dtype, endpoint=True)
    elif max(-low, high) <= float(ml_dtypes.finfo(dtype).max):
        real, imaginary = (low * (1 - u) + high * u for u in random.random((2, *shape)))
        return np.asarray(real + 1j * imaginary if dtype.kind == "c" else real)
    raise BenchmarkError(f"`ranges`: {argument.name} is {dtype.name}, which cannot run from {low} to {high}.")


def _fill_guard(zone: np.ndarray, argument: Argument, random: np.random.Generator) -> None:
    """With numbers of the argument's type, so that a stray `y[i] += x[i]` changes them as surely as `y[i] = 0`."""
    dtype = numpy_type(argument.element)
    if argument.passing is Passing.BUFFER and dtype.kind not in "iub":
        numbers = zone.view(dtype)
        numbers[...] = 2 * random.random(numbers.shape, np.float32) - 1
    else:
        numbers = zone.view(dtype) if argument.passing is Passing.BUFFER and dtype.kind != "b" else zone
        numbers[...] = random.integers(LARGEST_INTEGER + 1, 128, numbers.shape, np.int8)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
