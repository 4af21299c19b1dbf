"""What every reader returns: an architecture, and a way to fill each weight when it is wanted.

Weights go from the file to their final buffer a few megabytes at a time, so a load needs little
more memory than the model. Files are read, not mapped: a mapped file that is truncated meanwhile
kills the process.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.models.architecture import Architecture, Shape

CHUNK_BYTES = 1 << 20  # fits in a core's cache, which makes casting and transposing quick
MAX_AXES = 8  # weights have at most 4
FLOAT_TYPES: dict[str, np.dtype] = {
    "float64": np.dtype("<f8"),
    "float32": np.dtype("<f4"),
    "float16": np.dtype("<f2"),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}

Fill = Callable[[np.ndarray], None]
"""Writes one weight into a contiguous array of its layout's shape, casting as needed."""


@dataclass(frozen=True)
class StoredModel:
    architecture: Architecture
    fills: Mapping[str, Fill]
    notes: tuple[str, ...] = ()
    unfaithful: str | None = None  # why its logits are not the trained model's


@dataclass(frozen=True)
class StoredArray:
    """An array that is still on disk, as (offset, length) extents of C-ordered bytes."""

    path: Path
    name: str
    shape: Shape
    dtype: str
    extents: tuple[tuple[int, int], ...]

    def expect(self, shape: Shape) -> StoredArray:
        """This array, once it is known to hold floats in the shape that the config implies."""
        if self.dtype not in FLOAT_TYPES:
            raise BenchmarkError(
                f"{self.path}: {self.name} is stored as {self.dtype}. "
                f"Save the weights as one of {', '.join(FLOAT_TYPES)}."
            )
        if self.shape != shape:
            raise BenchmarkError(
                f"{self.path}: {self.name} has shape {list(self.shape)}, but the config implies "
                f"{list(shape)}. Restore the config that these weights were trained with."
            )
        return self

    def read(self) -> np.ndarray:
        values = np.empty(self.shape, np.float32)
        self.read_into(values)
        return values

    def read_into(self, target: np.ndarray) -> None:
        """Fill `target`, which has this array's shape and any strides."""
        for first, rows in self.row_blocks():
            target[first : first + len(rows)] = rows

    def row_blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """(first row, rows) in order, about CHUNK_BYTES at a time."""
        dtype = FLOAT_TYPES[self.dtype]
        row_bytes = math.prod(self.shape[1:]) * dtype.itemsize
        step = max(1, CHUNK_BYTES // max(1, row_bytes))
        for first in range(0, self.shape[0], step):
            count = min(step, self.shape[0] - first)
            data = self._bytes(first * row_bytes, count * row_bytes)
            yield first, np.frombuffer(data, dtype).reshape(count, *self.shape[1:])

    def _bytes(self, start: int, count: int) -> bytes:
        pieces = []
        missing = count
        with self.path.open("rb") as file:
            for offset, length in self.extents:
                if start < length and missing:
                    file.seek(offset + start)
                    pieces.append(file.read(min(missing, length - start)))
                    missing -= len(pieces[-1])
                start = max(0, start - length)
        if missing:
            raise BenchmarkError(
                f"{self.path}: the file shrank while {self.name} was being read. "
                "Run again once it has been written."
            )
        return b"".join(pieces)


def same_values(a: StoredArray, b: StoredArray) -> bool:
    if a == b:
        return True
    if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype not in FLOAT_TYPES or not a.shape:
        return False
    return all((x == y).all() for (_, x), (_, y) in zip(a.row_blocks(), b.row_blocks(), strict=True))


def is_shape(value: object) -> bool:
    return (
        isinstance(value, list)
        and len(value) <= MAX_AXES
        and all(type(size) is int and size >= 0 for size in value)
    )


def transposed(array: StoredArray) -> Fill:
    """For an [in, out] matrix; the target may split `out` over several axes."""
    return lambda target: array.read_into(target.reshape(array.shape[::-1]).T)


def reshaped(array: StoredArray) -> Fill:
    return lambda target: array.read_into(target.reshape(array.shape))


@dataclass(frozen=True)
class _Joined:
    parts: Sequence[tuple[int, Fill]]

    def split(self, shape: Shape) -> Shape:
        """Matrices may be stacked along several axes, which count as one."""
        total = sum(size for size, _ in self.parts)
        return shape if shape[0] == total else (total, *shape[-2:])

    def __call__(self, target: np.ndarray) -> None:
        first, target = 0, target.reshape(self.split(target.shape))
        for size, fill_part in self.parts:
            fill_part(target[first : first + size])
            first += size


def joined(parts: Sequence[tuple[int, Fill]]) -> Fill:
    """Several weights, given with their sizes along the first axis, one after another."""
    return _Joined(parts)


def pieces(shape: Shape, fill: Fill) -> Iterator[tuple[Shape, Fill]]:
    """The smallest parts that can be filled alone, in order."""
    if isinstance(fill, _Joined):
        for size, part in fill.parts:
            yield from pieces((size, *fill.split(shape)[1:]), part)
    else:
        yield shape, fill


def stacked(parts: Sequence[Fill]) -> Fill:
    return joined([(1, part) for part in parts])
