"""Reads the vertex positions of a PLY file, ASCII or binary."""

from __future__ import annotations

import itertools
import os
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
# Real headers are under a kilobyte, and real lines of text under 500 bytes.
MAX_HEADER_BYTES = 1 << 20
MAX_LINE_BYTES = 1 << 16
MAX_COUNT_DIGITS = 18

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "i1": "char int8",
    "u1": "uchar uint8",
    "i2": "short int16",
    "u2": "ushort uint16",
    "i4": "int int32",
    "u4": "uint uint32",
    "i8": "int64",
    "u8": "uint64",
    "f4": "float float32",
    "f8": "double float64",
}
_TYPES = {name: code for code, names in _TYPE_NAMES.items() for name in names.split()}


@dataclass
class _Element:
    name: str
    count: int
    names: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)  # NumPy's codes
    has_list: bool = False

    @property
    def row_bytes(self) -> int:
        return sum(int(code[1]) for code in self.types)


def read_ply(file: BinaryIO, max_points: int) -> np.ndarray:
    """(N, 3) float64. A bad file raises ValueError with the cause."""
    byte_order, elements = _read_header(file)
    before = list(itertools.takewhile(lambda element: element.name != "vertex", elements))
    if len(before) == len(elements):
        raise ValueError("has no `vertex` element")
    vertex = elements[len(before)]
    if not {"x", "y", "z"} <= set(vertex.names):
        raise ValueError("its vertices lack one of the properties x, y and z")
    if vertex.has_list or (byte_order and any(element.has_list for element in before)):
        raise ValueError("has a list property in or before its vertices, which is not supported")
    if vertex.count > max_points:
        raise ValueError(f"declares {vertex.count:,} points, and the limit is {max_points:,}")
    columns = [vertex.names.index(axis) for axis in "xyz"]
    if byte_order:
        return _read_binary(file, before, vertex, columns, byte_order)
    return _read_text(file, before, vertex, columns)


def _read_header(file: BinaryIO) -> tuple[str, list[_Element]]:
    if file.readline(MAX_LINE_BYTES).removeprefix(b"\xef\xbb\xbf").strip().lower() != b"ply":
        raise ValueError("does not start with the line `ply`")
    byte_order: str | None = None
    elements: list[_Element] = []
    while (line := file.readline(MAX_HEADER_BYTES)) and file.tell() <= MAX_HEADER_BYTES:
        match line.decode("latin-1").lower().split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _BYTE_ORDERS:
                byte_order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal() and len(count) <= MAX_COUNT_DIGITS:
                elements.append(_Element(name, int(count)))
            case ["property", "list", _, _, _] if elements:
                elements[-1].has_list = True
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].names.append(name)
                elements[-1].types.append(_TYPES[kind])
            case ["end_header"] if byte_order is None:
                raise ValueError("its header has no `format` line")
            case ["end_header"] if byte_order is not None:
                return byte_order, elements
            case _:
                raise ValueError(f"cannot read the header line {line.strip()[:60].decode('latin-1')!r}")
    raise ValueError(f"has no `end_header` within {MAX_HEADER_BYTES:,} bytes; it may be truncated")


def _read_binary(
    file: BinaryIO, before: list[_Element], vertex: _Element, columns: list[int], byte_order: str
) -> np.ndarray:
    start = file.tell() + sum(element.count * element.row_bytes for element in before)
    held = max(0, file.seek(0, os.SEEK_END) - start) // vertex.row_bytes
    if held < vertex.count:
        raise ValueError(f"is truncated: it declares {vertex.count:,} points and holds {held:,}")
    if vertex.count == 0:
        return np.zeros((0, 3))
    starts = [0, *itertools.accumulate(int(code[1]) for code in vertex.types)]
    row = np.dtype(
        {
            "names": ["x", "y", "z"],
            "formats": [byte_order + vertex.types[column] for column in columns],
            "offsets": [starts[column] for column in columns],
            "itemsize": vertex.row_bytes,
        }
    )
    file.seek(start)
    rows = np.frombuffer(file.read(vertex.count * vertex.row_bytes), row)
    return np.stack([rows[axis] for axis in "xyz"], axis=1, dtype=np.float64)


def _read_text(file: BinaryIO, before: list[_Element], vertex: _Element, columns: list[int]) -> np.ndarray:
    lines = (line for line in iter(lambda: file.readline(MAX_LINE_BYTES), b"") if not line.isspace())
    for element in before:
        for _ in itertools.islice(lines, element.count):
            pass

    def position(number: int, line: bytes) -> list[float]:
        values = line.split()
        if len(values) != len(vertex.names):
            raise ValueError(f"point {number:,} has {len(values)} values, not {len(vertex.names)}")
        try:
            return [float(values[column]) for column in columns]
        except ValueError:
            raise ValueError(f"point {number:,} is not numbers with a decimal point") from None

    numbered = enumerate(itertools.islice(lines, vertex.count), 1)
    points = np.fromiter(itertools.starmap(position, numbered), dtype=(np.float64, 3))
    if len(points) < vertex.count:
        raise ValueError(f"is truncated: it declares {vertex.count:,} points and holds {len(points):,}")
    return points
