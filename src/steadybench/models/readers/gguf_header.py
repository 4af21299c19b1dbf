"""A GGUF file's metadata and table of tensors.

The `gguf` package is optional, and takes seconds over a vocabulary, of which this only counts the tokens.
"""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

from steadybench.models.readers.header import Damaged, header_reader

MAX_HEADER_BYTES = 128_000_000  # one with 260,000 tokens has about 15 MB
MAX_ENTRIES = 100_000  # of metadata, and of tensors
MAX_KEPT = 4096  # numbers of an array, or bytes of a text
MAX_AXES = 4
_CHUNK_BYTES = 1 << 18
_TEXT, _ARRAY = 8, 9
_NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q")
# For each size of a block, ggml's number for a type and the bytes of its block.
_BLOCK_BYTES = {
    1: {0: 4, 1: 2, 24: 1, 25: 2, 26: 4, 27: 8, 28: 8, 30: 2, 43: 1},
    32: {2: 18, 3: 20, 6: 22, 7: 24, 8: 34, 20: 18, 39: 17},
    64: {40: 36, 42: 18},
    128: {41: 18},
    256: {10: 84, 11: 110, 12: 144, 13: 176, 14: 210, 15: 292, 16: 66, 17: 74, 18: 98, 19: 50}
    | {21: 110, 22: 82, 23: 136, 29: 56, 34: 54, 35: 66},
}
_BLOCKS = {kind: (values, size) for values, kinds in _BLOCK_BYTES.items() for kind, size in kinds.items()}


@dataclass(frozen=True)
class Skipped:
    """In place of an array of texts, or of a long value."""

    length: int


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]  # as NumPy orders it
    type: int  # ggml's number for it
    offset: int  # from the start of the file
    size: int | None  # in bytes; None for a type that is newer than this reader


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]
    tensors: dict[str, Tensor]


class _Cursor:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file, self.size, self.data, self.at = file, size, bytearray(), 0

    def load(self, end: int) -> None:
        if end > MAX_HEADER_BYTES and end <= self.size:
            raise Damaged(f"its header is over the limit of {MAX_HEADER_BYTES:,} bytes")
        if len(self.data) < end <= self.size:
            self.data += self.file.read(end - len(self.data) + _CHUNK_BYTES)
        if end > len(self.data):
            raise Damaged(f"it is truncated: its header does not fit in its {self.size:,} bytes")

    def skip(self, count: int) -> int:
        """Where the skipped bytes start."""
        self.load(self.at + count)
        self.at += count
        return self.at - count

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{layout}", self.data, self.skip(struct.calcsize(f"<{layout}")))

    def text(self) -> str | Skipped:
        (length,) = self.numbers("Q")
        start = self.skip(length)
        return Skipped(length) if length > MAX_KEPT else self.data[start : self.at].decode(errors="replace")

    def name(self) -> str:
        if not (isinstance(name := self.text(), str) and name):
            raise Damaged("a name in its header is damaged")
        return name

    def skip_texts(self, count: int) -> None:
        """A vocabulary has so many that this loop is nearly all of the time."""
        self.load(self.at + count * _LENGTH.size)
        at, data, unpack, last = self.at, self.data, _LENGTH.unpack_from, -1
        for _ in range(count):
            if at > last:
                self.load(at + _LENGTH.size)
                last = len(data) - _LENGTH.size
            at += 8 + unpack(data, at)[0]
        self.skip(at - self.at)

    def value(self, kind: int) -> Any:
        if kind == _TEXT:
            return self.text()
        if kind != _ARRAY:
            return self.numbers(_layout(kind))[0]
        kind, count = self.numbers("IQ")
        if kind == _TEXT:
            self.skip_texts(count)
        elif count > MAX_KEPT:
            self.skip(count * struct.calcsize(_layout(kind)))
        else:
            return self.numbers(f"{count}{_layout(kind)}")
        return Skipped(count)


def _layout(kind: int) -> str:
    if kind not in _NUMBERS:  # llama.cpp reads no array of arrays either
        raise Damaged(f"its header has a value of the unknown type {kind}")
    return _NUMBERS[kind]


def _parse(file: BinaryIO, size: int) -> GgufHeader:
    cursor = _Cursor(file, size)
    magic, version = cursor.numbers("4sI")
    if magic != b"GGUF":
        raise Damaged("it does not begin with GGUF")
    if version not in (2, 3):
        raise Damaged(f"its version is {version}, and not 2 or 3" if version & 0xFFFF else "it is big-endian")
    tensor_count, value_count = cursor.numbers("QQ")
    if max(tensor_count, value_count) > MAX_ENTRIES:
        raise Damaged(f"its header is over the limit of {MAX_ENTRIES:,} tensors or values")
    metadata = {cursor.name(): cursor.value(*cursor.numbers("I")) for _ in range(value_count)}
    table = [_entry(cursor) for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if not (isinstance(alignment, int) and alignment > 0):
        raise Damaged("its `general.alignment` is damaged")
    start, tensors = cursor.at + -cursor.at % alignment, {}
    for name, shape, kind, offset in table:
        values, block_bytes = _BLOCKS.get(kind, (1, 0))
        length = math.prod(shape) // values * block_bytes
        if (end := start + offset + length) > size:
            raise Damaged(f"it is truncated: {name:.80} ends at byte {end:,} of {size:,}")
        tensors[name] = Tensor(shape, kind, start + offset, length if block_bytes else None)
    return GgufHeader(metadata, tensors)


def _entry(cursor: _Cursor) -> tuple[str, tuple[int, ...], int, int]:
    name, (axes,) = cursor.name(), cursor.numbers("I")
    if axes > MAX_AXES:
        raise Damaged(f"the entry of {name:.80} is damaged")
    *shape, kind, offset = cursor.numbers(f"{axes}QIQ")
    return name, tuple(reversed(shape)), kind, offset


read_gguf_header = header_reader("GGUF", _parse)
