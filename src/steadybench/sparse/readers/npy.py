"""Reads a `.npy` table, or an array with named fields. `numpy.load` would allocate whatever the header claims."""

from __future__ import annotations

import io
import math
import warnings
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from steadybench.sparse.readers.rows import AdvisedError, as_points, axes_among, bytes_left, require_within

MAX_HEADER_BYTES = 1 << 16
MAX_COLUMNS = 64  # a few rows that are wider than this are axes, not points
VECTOR_NAMES = ("xyz", "position", "positions", "pos", "point", "points", "coord", "coords")


def read_npy(file: BinaryIO, max_points: int) -> np.ndarray:
    shape, column_major, dtype = _read_header(file)
    if (
        min(shape, default=0) < 0
        or dtype.hasobject
        or dtype.shape
        or not (dtype.names or dtype.kind in "fiu")
    ):
        raise ValueError(f"holds {dtype} of shape {shape}, not numbers with a row (x, y, z, ...) a point")
    if not dtype.names:
        shape = _table_shape(shape)
    require_within(math.prod(shape) if dtype.names else shape[0], max_points)
    size = math.prod(shape) * dtype.itemsize
    if size > bytes_left(file):
        raise ValueError(f"is truncated: it declares {size:,} bytes of data and holds {bytes_left(file):,}")
    if size == 0:
        return np.zeros((0, 3))
    values = np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if column_major else "C")
    return as_points(_named_axes(values.ravel())) if dtype.names else values[:, :3].astype(np.float64)


def _table_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    table = tuple(size for size in shape if size != 1) if len(shape) == 3 else shape
    if len(table) == 3:
        raise AdvisedError(
            f"has shape {shape}, which may be an image of points or a batch of clouds. Save one cloud with a row "
            "a point, such as `points.reshape(-1, points.shape[-1])` or `batch[0]`"
        )
    if len(table) != 2 or table[1] < 3:
        raise ValueError(f"has shape {shape}, so it is not numbers with a row (x, y, z, ...) a point")
    if table[0] >= 3 and table[1] > MAX_COLUMNS * (1 if table[0] <= 4 else table[0]):
        raise AdvisedError(
            f"has shape {shape}, which looks transposed: it needs a row a point. Save `points.T`"
        )
    return table


def _named_axes(rows: np.ndarray) -> list[np.ndarray]:
    names = rows.dtype.names or ()
    axes = [rows[names[axis]] for axis in axes_among(names) or []]
    vectors = [rows[name] for name in names if name.lower() in VECTOR_NAMES]
    if not axes and vectors and vectors[0].shape[1:] in ((3,), (4,)):
        axes = list(vectors[0].T[:3])
    if not axes or any(axis.dtype.kind not in "fiu" or axis.size != len(rows) for axis in axes):
        raise AdvisedError(
            f"has the fields {', '.join(names)[:200]}, but needs numbers named x, y and z, or three named xyz. "
            "Rename them, or save a plain table"
        )
    return axes


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    head, npy = io.BytesIO(file.read(MAX_HEADER_BYTES)), np.lib.format
    try:
        # Version 3 differs from 2 only in the encoding of the fields' names.
        read = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        with warnings.catch_warnings(action="ignore"):
            header = read(head, max_header_size=MAX_HEADER_BYTES)
    except (
        ValueError,
        TypeError,
        LookupError,
        SyntaxError,
        TokenError,
        RecursionError,
        MemoryError,
    ) as error:
        raise ValueError(f"has no valid NPY header ({str(error)[:100]})") from error
    file.seek(head.tell())
    return header
