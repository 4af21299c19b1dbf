"""One function of a HAT package: its arguments, its result and, for a kernel, its launch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.hat.document import field, list_field
from steadybench.hat.elements import ElementType, element_type, type_words
from steadybench.hat.sizes import Size, parse_size

MAX_ARGUMENTS = 127  # what the C standard promises
MAX_DIMENSIONS = 32  # what every NumPy version can hold
USAGES = ("input", "output", "input_output")


class Passing(Enum):
    VALUE = "the value itself"
    BUFFER = "a pointer to the caller's memory"
    ALLOCATED = "the address of a pointer that the function sets"


@dataclass(frozen=True)
class Layout:
    """Where an array's elements lie in its buffer. All counts are in elements."""

    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    offset: int = 0

    @classmethod
    def row_major(cls, shape: tuple[int, ...]) -> Layout:
        return cls(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the elements take up all of `reach`."""
        covered = 1
        for stride, length in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if length > 1 and stride != covered:
                return False
            covered *= length
        return covered == len(self.reach)

    @property
    def reach(self) -> range:
        """The positions around the pointer that the buffer must cover; some can be negative."""
        if self.count == 0:
            return range(0)
        steps = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        lowest = self.offset + sum(step for step in steps if step < 0)
        highest = self.offset + sum(step for step in steps if step > 0)
        return range(min(lowest, 0), max(highest, 0) + 1)


@dataclass(frozen=True)
class Argument:
    name: str
    element: ElementType
    usage: str
    passing: Passing
    extent: Layout | Size = Layout()
    is_const: bool = False  # the declared type forbids writing through the pointer

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.extent, Layout) and not self.extent.shape

    @property
    def is_written(self) -> bool:
        return self.usage != "input" and self.passing is not Passing.VALUE

    @property
    def size_names(self) -> tuple[str, ...]:
        return self.extent.names if isinstance(self.extent, Size) else ()

    def layout(self, values: Mapping[str, Any]) -> Layout:
        if isinstance(self.extent, Layout):
            return self.extent
        shape = self.extent.shape(values)
        return Layout.row_major(shape if len(shape) <= MAX_DIMENSIONS else (math.prod(shape),))


@dataclass(frozen=True)
class Launch:
    runtime: str
    provider: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int


@dataclass(frozen=True)
class Function:
    name: str  # its key in the file
    symbol: str  # what the binary exports, or the kernel's name in its source
    arguments: tuple[Argument, ...]
    returns: ElementType | None
    launch: Launch | None = None

    @property
    def output_sizes(self) -> tuple[str, ...]:
        """Sizes that the function reports, as opposed to those that the caller chooses."""
        used = {name for argument in self.arguments for name in argument.size_names}
        allocated = {name for a in self.arguments if a.passing is Passing.ALLOCATED for name in a.size_names}
        return tuple(
            a.name
            for a in self.arguments
            if a.name in used and a.is_written and (a.usage == "output" or a.name in allocated)
        )

    @property
    def allocates(self) -> bool:
        return any(argument.passing is Passing.ALLOCATED for argument in self.arguments)


def parse_function(name: str, table: Any, kernels: Mapping[str, Any]) -> Function:
    """`kernels` is the file's `device_functions`, where a host function's `launches` points."""
    if not isinstance(table, dict):
        raise BenchmarkError("it must be a table")
    if launches := field(table, "launches", str, ""):
        if not isinstance(kernels.get(launches), dict):
            raise BenchmarkError(f"it launches {launches!r}, which `device_functions` lacks")
        inherited = {key: table[key] for key in ("runtime", "arguments") if key in table}
        return replace(parse_kernel(launches, inherited | kernels[launches]), name=name)
    return _signature(name, table)


def parse_kernel(name: str, table: Any) -> Function:
    if not isinstance(table, dict):
        raise BenchmarkError("it must be a table")
    dimensions = list_field(table, "launch_parameters", int)
    if len(dimensions) != 6 or not all(0 < n < 2**31 for n in dimensions):
        raise BenchmarkError("`launch_parameters` must be six positive numbers: grid, then block")
    shared_bytes = field(table, "dynamic_shared_mem_bytes", int, 0)
    if not 0 <= shared_bytes < 2**31:
        raise BenchmarkError(f"`dynamic_shared_mem_bytes` cannot be {shared_bytes}")
    runtime, provider = field(table, "runtime", str, "cuda").lower(), field(table, "provider", str)
    launch = Launch(runtime, provider, dimensions[:3], dimensions[3:], shared_bytes)
    return replace(_signature(name, table), launch=launch)


def _signature(name: str, table: Mapping[str, Any]) -> Function:
    entries = list_field(table, "arguments", dict)
    if len(entries) > MAX_ARGUMENTS:
        raise BenchmarkError(f"it has {len(entries)} arguments; the limit is {MAX_ARGUMENTS}")
    arguments: dict[str, Argument] = {}
    for position, entry in enumerate(entries):
        label = field(entry, "name", str, "") or f"arg{position}"
        if label in arguments:
            raise BenchmarkError(f"two arguments are named {label!r}")
        try:
            if field(entry, "logical_type", str) != "void":  # C's `f(void)`
                pointee = field(entry, "declared_type", str, "").partition("*")[0]
                arguments[label] = replace(_argument(label, entry), is_const="const" in pointee.split())
        except BenchmarkError as error:
            raise BenchmarkError(f"argument {label!r}: {error}") from None
    for argument in arguments.values():
        for size in filter(None, map(arguments.get, argument.size_names)):
            if not (size.is_scalar and size.element.is_integer):
                raise BenchmarkError(f"{argument.name!r} is sized by {size.name!r}, not an integer")
    symbol = field(table, "name", str, name) or name
    if not (symbol.isascii() and symbol.isprintable()):
        raise BenchmarkError(f"{symbol!r} cannot be a symbol's name")
    return Function(name, symbol, tuple(arguments.values()), _returned(table))


def _returned(table: Mapping[str, Any]) -> ElementType | None:
    entry = field(table, "return", dict, {})
    if field(entry, "logical_type", str, "void") == "void":
        return None
    if "*" in field(entry, "declared_type", str, ""):
        raise BenchmarkError("it returns a pointer, but HAT allows only `void` or an `element`")
    spelling = field(entry, "element_type", str, "") or field(entry, "declared_type", str)
    return None if type_words(spelling) == ["void"] else _by_value(element_type(spelling))


def _by_value(element: ElementType) -> ElementType:
    if element.carrier is None:
        raise BenchmarkError(f"a {element.dtype} cannot be passed by value. Pass a pointer")
    return element


def _argument(name: str, entry: Mapping[str, Any]) -> Argument:
    declared = field(entry, "declared_type", str, "")
    element = element_type(field(entry, "element_type", str, "") or declared)
    usage = field(entry, "usage", str, "input_output").lower()
    if usage not in USAGES:
        raise BenchmarkError(f"`usage` must be one of {', '.join(USAGES)}, not {usage!r}")
    logical_type, stars = entry["logical_type"].lower(), declared.count("*") + declared.count("[")
    if logical_type == "element" and stars == 0:
        return Argument(name, _by_value(element), "input", Passing.VALUE)
    if logical_type == "element" and stars == 1:
        return Argument(name, element, usage, Passing.BUFFER)
    if logical_type == "affine_array" and declared.count("*") <= 1:
        return Argument(name, element, usage, Passing.BUFFER, _affine_layout(entry))
    if logical_type == "runtime_array" and (stars <= 1 or (stars == 2 and usage != "input")):
        text = entry.get("size", "")
        size = parse_size(str(text) if type(text) is int else field(entry, "size", str, ""))
        passing = Passing.ALLOCATED if stars == 2 else Passing.BUFFER
        return Argument(name, element, usage, passing, size)
    raise BenchmarkError(f"HAT has no {usage} of logical type {logical_type!r} and {declared!r}")


def _affine_layout(entry: Mapping[str, Any]) -> Layout:
    field(entry, "shape", list)
    shape, strides = list_field(entry, "shape", int), list_field(entry, "affine_map", int)
    if len(shape) > MAX_DIMENSIONS or min(shape, default=0) < 0:
        raise BenchmarkError(f"`shape` must be at most {MAX_DIMENSIONS} sizes, none negative")
    if strides and len(strides) != len(shape):
        raise BenchmarkError(f"`affine_map` has {len(strides)} strides for {len(shape)} dimensions")
    offset = field(entry, "affine_offset", int, 0)
    if any(abs(number) >= 2**63 for number in (*shape, *strides, offset)):
        raise BenchmarkError("its sizes, strides and offset must fit in 64 bits")
    # hatlib's writer spells "no offset" as -1.
    return Layout(shape, strides or Layout.row_major(shape).strides, 0 if offset == -1 else offset)
