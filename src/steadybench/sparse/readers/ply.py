"""Reads the vertex positions of a PLY file, ASCII or binary.

plyfile is no substitute: it allocates what a header claims, and rounds a written UTM coordinate to its float32.
"""

from __future__ import annotations

import itertools
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

import numpy as np

from steadybench.sparse.readers.rows import (
    MAX_HEADER_BYTES,
    as_points,
    axes_among,
    bytes_left,
    lines_of,
    require_held,
    require_within,
    text_points,
)

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
MAX_COUNT_DIGITS = 18

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "b": "char int8",
    "B": "uchar uint8",
    "h": "short int16",
    "H": "ushort uint16",
    "i": "int int32",
    "I": "uint uint32",
    "q": "int64",
    "Q": "uint64",
    "e": "half float16",
    "f": "float float32",
    "d": "double float64",
}
_TYPES = {name: code for code, names in _TYPE_NAMES.items() for name in names.split()}
_LENGTHS = {name for name, code in _TYPES.items() if code not in "efd"}


class _Property(NamedTuple):
    name: str
    code: str  # of its type, for `struct` and NumPy
    length_code: str = ""  # if it is a list


@dataclass
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)

    @property
    def scalars(self) -> list[_Property]:
        return [each for each in self.properties if not each.length_code]

    @property
    def has_list(self) -> bool:
        return len(self.scalars) < len(self.properties)


def read_ply(file: BinaryIO, max_points: int) -> np.ndarray:
    byte_order, elements = _read_header(file)
    before = list(itertools.takewhile(lambda element: element.name != "vertex", elements))
    if len(before) == len(elements):
        raise ValueError("has no `vertex` element")
    vertex = elements[len(before)]
    axes = axes_among([each.name for each in vertex.scalars])
    if axes is None:
        raise ValueError("its vertices lack one of the properties x, y and z")
    require_within(vertex.count, max_points)
    if byte_order:
        for element in before:
            _binary_rows(file, element, byte_order)
        rows = _binary_rows(file, vertex, byte_order)
        require_held(vertex.count, len(rows))
        return as_points([rows[f"f{axis}"] for axis in axes])
    lines = itertools.filterfalse(str.isspace, lines_of(file))
    for element in before:
        for _ in itertools.islice(lines, element.count if element.properties else 0):
            pass
    words = map(str.split, lines)
    scalars = (_without_lists(row, vertex) for row in words) if vertex.has_list else words
    return text_points(scalars, vertex.count, len(vertex.scalars), axes)


def _header_lines(file: BinaryIO) -> Iterator[bytes]:
    """With the file at the end of each. The first tells how lines end, as binary data may start with a line feed."""
    head = file.read(min(bytes_left(file), MAX_HEADER_BYTES))
    first = re.match(rb"(?:\xef\xbb\xbf)?[ \t]*ply[ \t]*(\r*\n|\r)", head, re.IGNORECASE)
    if first is None:
        raise ValueError("does not start with the line `ply`")
    start = first.end()
    while end := head.find(first[1][-1:], start) + 1:
        file.seek(end)
        yield head[start:end]
        start = end


def _read_header(file: BinaryIO) -> tuple[str, list[_Element]]:
    byte_order: str | None = None
    elements: list[_Element] = []
    for line in _header_lines(file):
        match line.decode("latin-1").lower().split():
            case [] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _BYTE_ORDERS:
                byte_order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal() and len(count) <= MAX_COUNT_DIGITS:
                elements.append(_Element(name, int(count)))
            case ["property", "list", length, kind, name] if (
                elements and length in _LENGTHS and kind in _TYPES
            ):
                elements[-1].properties.append(_Property(name, _TYPES[kind], _TYPES[length]))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, _TYPES[kind]))
            case ["end_header"] if byte_order is None:
                raise ValueError("its header has no `format` line")
            case ["end_header"] if byte_order is not None:
                return byte_order, elements
            case _:
                raise ValueError(f"cannot read the header line {line.strip()[:60].decode('latin-1')!r}")
    raise ValueError(f"has no `end_header` within {MAX_HEADER_BYTES:,} bytes; it may be truncated")


def _binary_rows(file: BinaryIO, element: _Element, byte_order: str) -> np.ndarray:
    """The scalars, as f0, f1, ..., of as many rows as the file holds."""
    row = np.dtype([("", byte_order + each.code) for each in element.scalars])
    if element.has_list:
        data = _bytes_without_lists(file, element, byte_order)
    else:
        data = file.read(min(element.count * row.itemsize, bytes_left(file)))
    return np.frombuffer(data, row, len(data) // row.itemsize) if row.itemsize else np.zeros(0, row)


def _bytes_without_lists(file: BinaryIO, element: _Element, byte_order: str) -> bytes:
    steps = [
        (struct.calcsize(byte_order + code), struct.Struct(byte_order + length) if length else None)
        for _, code, length in element.properties
    ]
    left, kept = bytes_left(file), bytearray()
    for number in range(1, element.count + 1):
        for size, length in steps:
            left -= length.size if length else size
            if length and left >= 0:
                size *= length.unpack(file.read(length.size))[0]
                left -= size
            if left < 0 or size < 0:
                raise ValueError(f"is truncated or damaged at {element.name} {number:,} of {element.count:,}")
            if length:
                file.seek(size, 1)
            else:
                kept += file.read(size)
    return bytes(kept)


def _without_lists(words: list[str], element: _Element) -> list[str]:
    kept, at = [], 0
    for each in element.properties:
        if not each.length_code:
            kept += words[at : at + 1]
        elif at < len(words) and words[at].isdecimal():
            at += int(words[at])
        else:
            at = len(words)
        at += 1
    if at != len(words):
        raise ValueError(
            f"the point {' '.join(words)[:60]!r} has too few or too many values for its list property"
        )
    return kept
