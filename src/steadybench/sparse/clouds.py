"""The user's own point clouds as voxels."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import launch_command
from steadybench.sparse.geometry import INT32_MAX
from steadybench.sparse.readers.las import read_las
from steadybench.sparse.readers.npy import read_npy
from steadybench.sparse.readers.pcd import read_pcd
from steadybench.sparse.readers.ply import read_ply
from steadybench.sparse.readers.raw import KITTI, BinFormat, detect_format, doubt_of_kitti, read_bin
from steadybench.sparse.readers.rows import AdvisedError
from steadybench.sparse.readers.table import read_table
from steadybench.sparse.scale import scale_fault

# A LiDAR sweep has about 10^5 points and a large indoor scene 10^7.
MAX_POINTS = 50_000_000
MAX_FILE_BYTES = 4 * 10**9

Found = TypeVar("Found")
READERS: dict[str, Callable[[BinaryIO, int], np.ndarray]] = {
    ".ply": read_ply,
    ".pcd": read_pcd,
    ".las": read_las,
    ".laz": read_las,
    ".npy": read_npy,
    ".bin": read_bin,
    **dict.fromkeys((".xyz", ".xyzn", ".xyzrgb", ".pts", ".txt", ".asc", ".csv", ".tsv"), read_table),
}
_SIGNATURES = {b"\x93NUMPY": ".npy", b"ply\n": ".ply", b"ply\r\n": ".ply", b"# .PCD v": ".pcd"}


@dataclass(frozen=True)
class Cloud:
    coords: np.ndarray  # (N, 4) int32, in order of each voxel's first point, lowest cell at 0
    points: int  # in the file
    dropped: int  # points with a NaN or infinite coordinate
    fault: str = ""  # why the voxels may not have the cloud's shape


def load_cloud(
    path: Path, voxel_size: float, bin_format: BinFormat | None = None, python: str | None = None
) -> Cloud:
    """Points fall in the cell floor(point / voxel_size); those that share a cell make one voxel.

    `python` reads the file in that interpreter, as a back end's own may lack the libraries.
    """
    points = _read_elsewhere(path, bin_format, python) if python else read_points(path, bin_format)
    finite = points[np.isfinite(points).all(1)]
    if len(finite) == 0:
        cause = "every point has a NaN or infinite coordinate" if len(points) else "holds no points"
        raise BenchmarkError(f"{path}: {cause}. Export the cloud again.")
    with np.errstate(all="ignore"):
        cells = np.floor(finite / voxel_size)
        # spconv and torch-lattice lose the neighbours of negative cells.
        cells -= cells.min(0)
        fault = scale_fault(finite, voxel_size)
    if not cells.max() < INT32_MAX:
        misread = (
            f" Is it really {bin_format}? If not, state its format with --bin-format." if bin_format else ""
        )
        raise BenchmarkError(
            f"{path}: at a voxel size of {voxel_size:g} it spans more than {INT32_MAX:,} cells. "
            + (f"Its {fault}." if fault else "Raise the voxel size, or remove its stray points." + misread)
        )
    coords = np.zeros((len(cells), 4), np.int32)
    coords[:, 1:] = cells
    _, first = np.unique(coords.view("V16").ravel(), return_index=True)
    return Cloud(coords[np.sort(first)], len(points), len(points) - len(finite), fault)


def read_points(path: Path, bin_format: BinFormat | None = None) -> np.ndarray:
    """(N, 3) float64."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise BenchmarkError(f"{path}: is not a {', '.join(READERS)} file. Convert it to one of those.")
    if reader is read_bin:
        reader = partial(read_bin, stated=bin_format)
    return _from_file(path, lambda file: reader(file, MAX_POINTS))


def bin_format_of(path: Path, stated: BinFormat | None) -> tuple[BinFormat | None, str]:
    """None for a file that has a header. With it comes a note, if the format is only assumed."""
    if path.suffix.lower() != ".bin":
        return None, ""
    form = stated or _from_file(path, detect_format)
    return form, _from_file(path, doubt_of_kitti) if form == KITTI and not stated else ""


def _from_file(path: Path, read: Callable[[BinaryIO], Found]) -> Found:
    if not path.is_file():
        raise BenchmarkError(f"{path}: is not a file. A relative path starts at {Path.cwd()}.")
    try:
        size = path.stat().st_size
        if size == 0:
            raise ValueError("is empty")
        if size > MAX_FILE_BYTES:
            raise ValueError(f"has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
        with path.open("rb") as file, np.errstate(all="ignore"):  # widening a NaN can signal
            _require_as_named(file, path.suffix.lower())
            return read(file)
    except OSError as error:
        raise BenchmarkError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    except ImportError as error:
        raise BenchmarkError(
            f"{path}: reading it needs {error.name}. Install steadybench again, with its dependencies."
        ) from error
    except AdvisedError as error:
        raise BenchmarkError(f"{path}: {error}.") from error
    except ValueError as error:
        raise BenchmarkError(f"{path}: {error}. Export the cloud again, or a part of it.") from error


def _require_as_named(file: BinaryIO, suffix: str) -> None:
    start = file.read(32)
    file.seek(0)
    if start.startswith(b"version https://git-lfs"):
        raise AdvisedError("is a Git LFS pointer, not the cloud. Run `git lfs pull`")
    for signature, own in _SIGNATURES.items():
        if start.startswith(signature) and READERS[own] is not READERS[suffix]:
            raise AdvisedError(f"starts as a {own} file does. Rename it to end in {own}")


def _read_elsewhere(path: Path, bin_format: BinFormat | None, python: str) -> np.ndarray:
    if READERS.get(path.suffix.lower()) not in (read_pcd, read_las):
        return read_points(path, bin_format)
    done = subprocess.run([*launch_command(__name__, python), path], capture_output=True)
    if done.returncode:
        raise BenchmarkError(
            f"{path}: {python} could not read it: {done.stderr.decode(errors='replace')[-300:]}"
        )
    return np.frombuffer(done.stdout, np.float64).reshape(-1, 3)


def main() -> None:
    sys.stdout.buffer.write(read_points(Path(sys.argv[1])).tobytes())
