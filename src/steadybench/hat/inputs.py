"""Input sets. A set is one block of memory that holds every buffer of one call."""

import math
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.hat.elements import POINTER_BYTES, ElementType
from steadybench.hat.signature import Argument, Function, Layout, Passing
from steadybench.measure.memory import host_memory

CACHE_LINE_BYTES = 64  # also the widest vector load's alignment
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
    """Where each argument lies in a set, and the contents of a few `distinct` sets in `template`."""

    def __init__(
        self,
        function: Function,
        values: Mapping[str, Any],
        given: Mapping[str, np.ndarray] | None = None,
        alignment: int = CACHE_LINE_BYTES,
    ) -> None:
        self.function, self.values = function, values
        buffers = [a for a in function.arguments if a.passing is Passing.BUFFER]
        self.layouts = {argument.name: argument.layout(values) for argument in buffers}
        self.offsets: dict[str, int] = {}  # of each pointer from the start of its set, in bytes
        self.set_bytes = 0
        for argument in function.arguments:
            if argument.passing is not Passing.VALUE:
                reach = self.layouts.get(argument.name, Layout()).reach
                size = argument.element.size_bytes if argument in buffers else POINTER_BYTES
                self.offsets[argument.name] = self.set_bytes + _round_up(-reach.start * size, alignment)
                self.set_bytes = self.offsets[argument.name] + _round_up(max(reach.stop, 1) * size, alignment)

        arrays = {name: self._checked(name, array) for name, array in (given or {}).items()}
        self.distinct = max(map(len, arrays.values()), default=1)
        # Where the data decides a result's size, other data could overrun it.
        if function.output_sizes:
            self.distinct = 1
        elif not arrays and self.set_bytes:
            self.distinct = max(1, DISTINCT_BYTES // self.set_bytes)
        self.template = aligned_bytes(self.distinct * self.set_bytes).reshape(self.distinct, self.set_bytes)
        for position, argument in enumerate(buffers):
            self._fill(argument, np.random.default_rng(position), arrays.get(argument.name))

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
        reach, dtype = self.layouts[argument.name].reach, numpy_type(argument.element)
        start = self.offsets[argument.name] + reach.start * dtype.itemsize
        data = self.template[:, start : start + len(reach) * dtype.itemsize].view(dtype)
        if argument.is_scalar and argument.name in self.values:
            data[...] = self.values[argument.name]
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


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
