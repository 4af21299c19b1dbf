"""Reads LAS and LAZ through laspy, after holding the counts that it trusts against the file's size."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from steadybench.sparse.readers.rows import as_points, bytes_left, require_held, require_within

PIECE_BYTES = 1 << 19  # so that memory grows with what has been read
RECORD_HEADER_BYTES = 54
LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}  # of a LAZ chunk, by point format; each extra byte adds one


def read_las(file: BinaryIO, max_points: int) -> np.ndarray:
    import laspy

    size = bytes_left(file)
    if file.read(4) != b"LASF":
        raise ValueError("does not start with `LASF`")
    start, records = _number(file, 96, "<I"), _number(file, 100, "<I")
    if not records * RECORD_HEADER_BYTES < start <= size:
        raise ValueError("is truncated or damaged: it does not hold the header that it declares")
    file.seek(0)
    with _as_damage():
        # The parallel back end would leave threads behind in a process that goes on to time, or to fork.
        reader = laspy.LasReader(file, closefd=False, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False)
    header = reader.header
    require_within(header.point_count, max_points)
    if not header.are_points_compressed:
        end = header.start_of_first_evlr if header.number_of_evlrs else size
        require_held(header.point_count, max(0, min(end, size) - start) // header.point_format.size)
    elif header.point_count:
        table = _chunk_table(file, start, size)
        if header.point_format.id in LAYERS:
            require_held(header.point_count, _points_in_layers(file, start + 8, table, header.point_format))
    file.seek(start)
    with _as_damage():
        pieces = reader.chunk_iterator(PIECE_BYTES // header.point_format.size)
        points = [as_points([np.asarray(piece[axis]) for axis in "xyz"]) for piece in pieces]
    return np.concatenate([np.zeros((0, 3)), *points])


def _number(file: BinaryIO, at: int, code: str) -> int:
    file.seek(at)
    size = struct.calcsize(code)
    return struct.unpack(code, file.read(size).ljust(size, b"\0"))[0]


def _chunk_table(file: BinaryIO, start: int, size: int) -> int:
    """Where it is. lazrs ends the process if it cannot allocate as many entries as the table claims."""
    table = _number(file, start, "<q")
    if table <= start:  # a writer that could not seek puts it last
        table = _number(file, size - 8, "<q")
    if not start < table <= size - 8 or _number(file, table + 4, "<I") > size:
        raise ValueError("is truncated or damaged: the table of its compressed chunks is missing")
    return table


def _points_in_layers(file: BinaryIO, at: int, end: int, point_format: Any) -> int:
    """Of the chunks that end in time, as lazrs allocates each layer at the size that its chunk claims."""
    counts = struct.Struct(f"<{1 + LAYERS[point_format.id] + point_format.num_extra_bytes}I")
    held = 0
    while at + point_format.size + counts.size <= end:
        file.seek(at + point_format.size)  # the first point is not compressed
        points, *sizes = counts.unpack(file.read(counts.size))
        at = file.tell() + sum(sizes)
        held += points if at <= end else 0
    return held


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # a panic in lazrs is no Exception
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"is truncated or damaged ({str(error)[:100]})") from error
