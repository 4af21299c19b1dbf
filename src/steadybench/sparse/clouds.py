"""The user's own point clouds (PLY, NPY and KITTI `.bin`) as voxels."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.sparse.geometry import INT32_MAX
from steadybench.sparse.ply import read_ply

# A LiDAR sweep has about 10^5 points and a large indoor scene 10^7.
MAX_POINTS = 50_000_000
MAX_FILE_BYTES = 4 * 10**9
KITTI_POINT_BYTES = 16  # x, y, z and reflectance as little-endian float32


@dataclass(frozen=True)
class Cloud:
    coords: np.ndarray  # (N, 4) int32, in order of each voxel's first point, lowest cell at 0
    points: int  # in the file
    dropped: int  # points with a NaN or infinite coordinate


def load_cloud(path: Path, voxel_size: float) -> Cloud:
    """Points fall in the cell floor(point / voxel_size); those that share a cell make one voxel."""
    points = read_points(path)
    finite = points[np.isfinite(points).all(1)]
    if len(finite) == 0:
        cause = "every point has a NaN or infinite coordinate" if len(points) else "holds no points"
        raise BenchmarkError(f"{path}: {cause}. Export the cloud again.")
    with np.errstate(all="ignore"):
        cells = np.floor(finite / voxel_size)
        # spconv and torch-lattice lose the neighbours of negative cells.
        cells -= cells.min(0)
    if not cells.max() < INT32_MAX:
        raise BenchmarkError(
            f"{path}: at a voxel size of {voxel_size:g} it spans more than {INT32_MAX:,} cells. "
            "Raise the voxel size, or remove its stray points."
        )
    coords = np.zeros((len(cells), 4), np.int32)
    coords[:, 1:] = cells
    _, first = np.unique(coords.view("V16").ravel(), return_index=True)
    return Cloud(coords[np.sort(first)], len(points), len(points) - len(finite))


def read_points(path: Path) -> np.ndarray:
    """(N, 3) float64."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise BenchmarkError(f"{path}: is not a .ply, .npy or KITTI .bin file. Convert it to one of those.")
    if not path.is_file():
        raise BenchmarkError(f"{path}: is not a file. A relative path starts at {Path.cwd()}.")
    try:
        size = path.stat().st_size
        if size == 0:
            raise ValueError("is empty")
        if size > MAX_FILE_BYTES:
            raise ValueError(f"has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
        with path.open("rb") as file, np.errstate(all="ignore"):  # widening a NaN can signal
            return reader(file, MAX_POINTS)
    except OSError as error:
        raise BenchmarkError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    except ValueError as error:
        raise BenchmarkError(f"{path}: {error}. Export the cloud again, or a part of it.") from error


def _bytes_left(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - file.tell()


def _require_within(count: int, max_points: int) -> None:
    if count > max_points:
        raise ValueError(f"has {count:,} points, and the limit is {max_points:,}")


def _read_kitti(file: BinaryIO, max_points: int) -> np.ndarray:
    count, extra = divmod(_bytes_left(file), KITTI_POINT_BYTES)
    if extra:
        raise ValueError("is truncated, or not in KITTI's layout of four float32 (16 bytes) a point")
    _require_within(count, max_points)
    return np.frombuffer(file.read(), "<f4").reshape(count, 4)[:, :3].astype(np.float64)


def _read_npy(file: BinaryIO, max_points: int) -> np.ndarray:
    """`numpy.load` would allocate whatever the header claims."""
    shape, column_major, dtype = _read_npy_header(file)
    if dtype.kind not in "fiu" or len(shape) != 2 or shape[0] < 0 or shape[1] < 3:
        raise ValueError(f"holds {dtype} of shape {shape}, not numbers with a row (x, y, z, ...) a point")
    if shape[0] in (3, 4) and shape[1] > _MAX_COLUMNS:
        raise ValueError(f"has shape {shape}, which looks transposed: it needs a row a point")
    _require_within(shape[0], max_points)
    size = math.prod(shape) * dtype.itemsize
    if size > _bytes_left(file):
        raise ValueError(f"is truncated: it declares {size:,} bytes of data and holds {_bytes_left(file):,}")
    values = np.frombuffer(file.read(size), dtype).reshape(shape, order="F" if column_major else "C")
    return values[:, :3].astype(np.float64)


def _read_npy_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        # Later versions exist for headers over 64 kB, which a table of numbers never has.
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError("only version 1.0 is read, which numpy.save writes for a table of numbers")
        with warnings.catch_warnings(action="ignore"):
            return np.lib.format.read_array_header_1_0(file)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError, MemoryError) as error:
        raise ValueError(f"has no valid NPY header ({str(error)[:100]})") from error


_MAX_COLUMNS = 64  # three or four rows wider than this are axes, not points
_READERS = {".ply": read_ply, ".npy": _read_npy, ".bin": _read_kitti}
