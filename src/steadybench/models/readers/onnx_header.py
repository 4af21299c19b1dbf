"""An ONNX file's inputs, and the other files that hold its weights.

The `onnx` package is optional, and loads every weight that is inside the file. This walks the protobuf
and seeks past them.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from steadybench.models.readers.header import Damaged, header_reader

MAX_FIELDS = 10_000_000  # an unfused model of 80 blocks has about 200,000
MAX_NESTING = 64
MAX_TEXT_BYTES = 4096
_VARINT, _BYTES, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
# For each kind of message, the numbers of the fields that can lead to a tensor.
_INSIDE = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_GRAPH, _INPUT, _EXTERNAL_DATA = 7, 11, 13
_NOT_PROTOBUF = "it is damaged, or of another format"


@dataclass(frozen=True)
class OnnxHeader:
    inputs: list[str] = field(default_factory=list)
    external: dict[str, int] = field(default_factory=dict)  # each file, with the least size that it must have


class _Walk:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self.file, self.size, self.count, self.header = file, size, 0, OnnxHeader()

    def fields(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The number, start and end of each field that is a text or a message."""
        while start < end:
            self.count += 1
            if self.count > MAX_FIELDS:
                raise Damaged(f"its graph is over the limit of {MAX_FIELDS:,} fields")
            self.file.seek(start)
            head = self.file.read(20)
            tag, used = _varint(head, 0)
            number, wire = divmod(tag, 8)
            if number == 0 or wire not in (_VARINT, _BYTES, *_FIXED_BYTES):
                raise Damaged(_NOT_PROTOBUF)
            value, used = (_FIXED_BYTES[wire], used) if wire in _FIXED_BYTES else _varint(head, used)
            body = start + used
            start = body if wire == _VARINT else body + value
            if start > end:
                cut = f"it is truncated: a part ends at byte {start:,} of {self.size:,}"
                raise Damaged(cut if end == self.size else _NOT_PROTOBUF)
            if wire == _BYTES:
                yield number, body, start

    def texts(self, start: int, end: int) -> dict[int, str]:
        found = {}
        for number, first, last in self.fields(start, end):
            self.file.seek(first)
            found[number] = os.fsdecode(self.file.read(min(last - first, MAX_TEXT_BYTES)))
        return found

    def message(self, kind: str, start: int, end: int, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise Damaged(f"its graph is over the limit of {MAX_NESTING} levels")
        for number, first, last in self.fields(start, end):
            inner = _INSIDE[kind].get(number)
            if inner == "tensor":
                self.tensor(first, last)
            elif inner:
                self.message(inner, first, last, depth + 1)
            elif (kind, number, depth) == ("graph", _INPUT, 1):
                self.header.inputs.append(self.texts(first, last).get(1, ""))

    def tensor(self, start: int, end: int) -> None:
        pairs = (self.texts(*span) for number, *span in self.fields(start, end) if number == _EXTERNAL_DATA)
        place = {pair.get(1): pair.get(2, "") for pair in pairs}
        if name := place.get("location"):
            try:
                least = int(place.get("offset") or 0) + int(place.get("length") or 0)
            except ValueError:
                raise Damaged(_NOT_PROTOBUF) from None
            self.header.external[name] = max(least, self.header.external.get(name, 0))


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise Damaged("it is truncated" if len(data) < start + 10 else _NOT_PROTOBUF)


def _parse(file: BinaryIO, size: int) -> OnnxHeader:
    walk = _Walk(file, size)
    if all(number != _GRAPH for number, _, _ in walk.fields(0, size)):
        raise Damaged("it has no graph")
    walk.message("model", 0, size)
    return walk.header


read_onnx_header = header_reader("ONNX", _parse)
