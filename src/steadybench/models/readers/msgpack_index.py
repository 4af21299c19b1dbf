"""Index the arrays of a Flax msgpack file without reading them.

The msgpack library materialises whole values, which would hold every weight twice, so the few
types that Flax writes are walked here.
"""

from __future__ import annotations

import math
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from steadybench.errors import BenchmarkError
from steadybench.models.readers.stored import FLOAT_TYPES, StoredArray, is_shape

MAX_DEPTH = 32  # a LoRA expert's wrapped, chunked kernel is 11 deep
MAX_VALUES = 2_000_000  # 100 blocks of 256 experts need about 1 million
MAX_TEXT_BYTES = 4096  # keys and dtype names are a few letters

_ARRAY_EXTENSION = 1
_CHUNKED_MARK = "__msgpack_chunked_array__"
_CONSTANTS = {0xC0: None, 0xC2: False, 0xC3: True}
_NUMBERS = dict(zip(range(0xCA, 0xD4), "fdBHIQbhiq", strict=True))
_BINARIES = {0xC4: "B", 0xC5: "H", 0xC6: "I"}
_STRINGS = {0xD9: "B", 0xDA: "H", 0xDB: "I"}
_EXTENSIONS = {0xC7: "B", 0xC8: "H", 0xC9: "I"}
_FIXED_EXTENSIONS = {0xD4: 1, 0xD5: 2, 0xD6: 4, 0xD7: 8, 0xD8: 16}
_LISTS = {0xDC: "H", 0xDD: "I"}
_MAPS = {0xDE: "H", 0xDF: "I"}


def index_msgpack(path: Path) -> dict[str, StoredArray]:
    """Every array in the file, by its path of keys, such as `blocks/0/ln1/scale`."""
    with path.open("rb") as file:
        walker = _Walker(path, file)
        tree = walker.value("", 0)
        if not isinstance(tree, dict) or file.tell() != walker.size:
            walker.fail("it is not one msgpack map")
    arrays: dict[str, StoredArray] = {}
    walker.collect(tree, "", arrays)
    return arrays


class _Walker:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self.file = file
        self.size = os.fstat(file.fileno()).st_size
        self.values = 0

    def fail(self, cause: str) -> NoReturn:
        raise BenchmarkError(f"{self.path}: not a readable checkpoint: {cause}. Copy or save the file again.")

    def need(self, count: int) -> None:
        if self.file.tell() + count > self.size:
            self.fail(f"it is truncated, and ends after {self.size} bytes")

    def number(self, code: str) -> Any:
        count = struct.calcsize(">" + code)
        data = self.file.read(count)
        if len(data) < count:
            self.fail(f"it is truncated, and ends after {self.size} bytes")
        return struct.unpack(">" + code, data)[0]

    def value(self, name: str, depth: int) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            self.fail(f"it has more than {MAX_VALUES:,} entries")
        if depth > MAX_DEPTH:
            self.fail(f"it is nested more than {MAX_DEPTH} deep")
        tag = self.number("B")
        if tag < 0x80 or tag >= 0xE0:
            return tag if tag < 0x80 else tag - 0x100
        if tag < 0x90 or tag in _MAPS:
            return self.mapping(self.number(_MAPS[tag]) if tag in _MAPS else tag & 15, name, depth)
        if tag < 0xA0 or tag in _LISTS:
            count = self.number(_LISTS[tag]) if tag in _LISTS else tag & 15
            self.need(count)
            return [self.value(name, depth + 1) for _ in range(count)]
        if tag < 0xC0:
            return self.text(tag & 31)
        if code := _STRINGS.get(tag) or _BINARIES.get(tag):
            return self.text(self.number(code))
        if tag in _NUMBERS:
            return self.number(_NUMBERS[tag])
        if tag in _EXTENSIONS or tag in _FIXED_EXTENSIONS:
            length = _FIXED_EXTENSIONS.get(tag) or self.number(_EXTENSIONS[tag])
            return self.extension(length, name, depth)
        if tag not in _CONSTANTS:
            self.fail(f"byte {self.file.tell() - 1} is not msgpack")
        return _CONSTANTS[tag]

    def text(self, length: int) -> str:
        self.need(length)
        if length > MAX_TEXT_BYTES:
            self.fail(f"it has a name of more than {MAX_TEXT_BYTES} bytes")
        return self.file.read(length).decode(errors="replace")

    def mapping(self, count: int, name: str, depth: int) -> dict[str, Any]:
        self.need(2 * count)
        entries = {}
        for _ in range(count):
            key = self.value(name, depth + 1)
            if not isinstance(key, str | int):
                self.fail("a key is neither text nor a whole number")
            entries[str(key)] = self.value(f"{name}/{key}".lstrip("/"), depth + 1)
        return entries

    def extension(self, length: int, name: str, depth: int) -> StoredArray | None:
        kind = self.number("b")
        self.need(length)
        end = self.file.tell() + length
        array = self.array(end, name, depth) if kind == _ARRAY_EXTENSION else None
        self.file.seek(end)
        return array

    def array(self, end: int, name: str, depth: int) -> StoredArray:
        """The payload of an array: a list of its shape, dtype name and bytes."""
        if self.number("B") != 0x93:
            self.fail(f"{name} is not an array")
        shape, dtype = self.value(name, depth + 1), self.value(name, depth + 1)
        code = _BINARIES.get(self.number("B"))
        if not (is_shape(shape) and isinstance(dtype, str) and code):
            self.fail(f"{name} has a damaged header")
        length = self.number(code)
        if self.file.tell() + length != end:
            self.fail(f"{name} has a damaged length")
        extents = ((self.file.tell(), length),)
        return self.checked(StoredArray(self.path, name, tuple(shape), dtype, extents))

    def checked(self, array: StoredArray) -> StoredArray:
        stored = sum(length for _, length in array.extents)
        dtype = FLOAT_TYPES.get(array.dtype)
        if dtype is not None and stored != math.prod(array.shape) * dtype.itemsize:
            self.fail(f"{array.name} claims shape {list(array.shape)} but holds {stored} bytes")
        return array

    def collect(self, node: Any, name: str, arrays: dict[str, StoredArray]) -> None:
        if isinstance(node, StoredArray):
            arrays[name] = node
        elif isinstance(node, dict) and _CHUNKED_MARK in node:
            arrays[name] = self.join_chunks(node, name)
        elif isinstance(node, dict):
            for key, child in node.items():
                is_wrapper = key in ("value", "raw_value")
                self.collect(child, name if is_wrapper else f"{name}/{key}".lstrip("/"), arrays)

    def join_chunks(self, node: dict[str, Any], name: str) -> StoredArray:
        """Flax splits an array above 1 GiB into flat chunks."""
        shape, chunks = _numbered(node.get("shape")), _numbered(node.get("chunks"))
        whole = all(isinstance(chunk, StoredArray) for chunk in chunks)
        if not (is_shape(shape) and whole and len({chunk.dtype for chunk in chunks}) == 1):
            self.fail(f"the chunks of {name} are damaged")
        extents = tuple(extent for chunk in chunks for extent in chunk.extents)
        return self.checked(StoredArray(self.path, name, tuple(shape), chunks[0].dtype, extents))


def _numbered(node: object) -> list[Any]:
    if isinstance(node, dict):
        return [node.get(str(index)) for index in range(len(node))]
    return node if isinstance(node, list) else [None]
