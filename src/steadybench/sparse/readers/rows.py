"""What the readers share: limits, lines of text, and tables of binary rows."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

# Real headers are under a kilobyte, and real lines of text under 500 bytes.
MAX_HEADER_BYTES = 1 << 20
MAX_LINE_CHARS = 1 << 16
MAX_UNPACKED_BYTES = 4 * 10**9


class AdvisedError(ValueError):
    """Its message gives the fix too, as exporting the cloud again would not help."""


def bytes_left(file: BinaryIO) -> int:
    return max(0, os.fstat(file.fileno()).st_size - file.tell())


def require_within(count: int, max_points: int) -> None:
    if count > max_points:
        raise ValueError(f"has {count:,} points, and the limit is {max_points:,}")


def require_held(declared: int, held: int) -> None:
    if held < declared:
        raise ValueError(f"is truncated: it declares {declared:,} points and holds {held:,}")


def axes_among(names: Sequence[str]) -> list[int] | None:
    """The places of x, y and z."""
    lower = [name.lower() for name in names]
    return [lower.index(axis) for axis in "xyz"] if set("xyz") <= set(lower) else None


def as_points(columns: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack([column.ravel() for column in columns], axis=1, dtype=np.float64)


def lines_of(file: BinaryIO) -> Iterator[str]:
    """The rest of the file, with any line ending. Of a very long line, only its start."""
    start = file.tell()
    wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    file.seek(start)
    with io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", "replace") as text:
        while line := text.readline(MAX_LINE_CHARS):
            yield line
            while line and line[-1] != "\n":
                line = text.readline(MAX_LINE_CHARS)


def text_points(rows: Iterable[Sequence[str]], count: int, width: int, axes: Sequence[int]) -> np.ndarray:
    """The first `count` rows. Whatever type a header gives them, they keep every digit that was written."""

    def position(number: int, values: Sequence[str]) -> list[float]:
        if len(values) != width:
            raise ValueError(f"point {number:,} has {len(values)} values, not {width}")
        try:
            return [float(values[axis]) for axis in axes]
        except ValueError:
            raise ValueError(f"point {number:,} is not numbers with a decimal point") from None

    points = np.fromiter(map(position, range(1, count + 1), rows), dtype=(np.float64, 3))
    require_held(count, len(points))
    return points
