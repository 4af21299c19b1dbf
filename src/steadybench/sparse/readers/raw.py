"""A `.bin`: rows of little-endian floats that start with x, y and z, and no header to say how many or which."""

from __future__ import annotations

import re
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from steadybench.sparse.readers.period import sample_of, spread
from steadybench.sparse.readers.rows import AdvisedError, bytes_left, require_within
from steadybench.sparse.readers.width import KITTI_WIDTH, is_only_assumed, row_width

MAX_FLOATS = 4096
# No coordinate in any unit lies outside these, but most bit patterns do.
TINY, HUGE = 1e-18, 1e12
MAX_WILD_SHARE = 0.2


class BinFormat(NamedTuple):
    floats: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.floats}x{self.dtype}"

    @property
    def point_bytes(self) -> int:
        return self.floats * np.dtype(self.dtype).itemsize

    @classmethod
    def parse(cls, value: Any) -> BinFormat:
        found = re.fullmatch(r"(\d{1,4})(?:\s*x\s*(?:f|fp|float)(32|64))?", str(value).strip().lower())
        if not found or not 3 <= int(found[1]) <= MAX_FLOATS:
            raise ValueError(
                f"expected the floats a point (3 to {MAX_FLOATS}) and their type, such as 5xfloat32 or "
                f"3xfloat64, got {value!r}"
            )
        return cls(int(found[1]), f"float{found[2] or 32}")


KITTI = BinFormat(KITTI_WIDTH, "float32")
_HOW_TO_STATE = (
    "State its columns with --bin-format, or `bin_format` in the config: 4xfloat32 for KITTI, 5xfloat32 for "
    "nuScenes, 3xfloat64 for NumPy's default type with x, y and z alone"
)


def read_bin(file: BinaryIO, max_points: int, stated: BinFormat | None = None) -> np.ndarray:
    form = stated or detect_format(file)
    count, extra = divmod(bytes_left(file), form.point_bytes)
    if extra:
        raise AdvisedError(
            f"is truncated, or not {form}: that takes {form.point_bytes} bytes a point, and {extra} are left "
            f"over. Copy the file again, or correct its format. {_HOW_TO_STATE}"
        )
    require_within(count, max_points)
    return _values(file, form.dtype).reshape(count, form.floats)[:, :3].astype(np.float64)


def detect_format(file: BinaryIO) -> BinFormat:
    size = bytes_left(file)
    for dtype in ("float32", "float64"):
        values = _values(file, dtype)
        if len(values) < 3:
            continue
        width, is_clear = row_width(values, size % KITTI.point_bytes == 0 and dtype == KITTI.dtype)
        if not _are_coordinates(values, width, size):
            continue
        form = BinFormat(width, dtype)
        if is_clear and size % form.point_bytes == 0:
            return form
        if is_clear:
            raise AdvisedError(
                f"looks like {form}, but is truncated or has a header: {size % form.point_bytes} bytes are left "
                "over. Copy the file again, or convert it to .npy"
            )
        doubt = "" if size % KITTI.point_bytes == 0 else "is truncated or not KITTI's 16 bytes a point; it "
        raise AdvisedError(f"{doubt}holds {dtype}, but how many make a point is not clear. {_HOW_TO_STATE}")
    raise AdvisedError(
        "does not hold coordinates as little-endian float32 or float64. Convert it to .npy if it holds another "
        f"type. {_HOW_TO_STATE}"
    )


def doubt_of_kitti(file: BinaryIO) -> str:
    """A note for a file whose format was detected as KITTI's."""
    if not is_only_assumed(_values(file, KITTI.dtype)):
        return ""
    return f"assumed to be {KITTI}, as KITTI's; --bin-format states another layout"


def _values(file: BinaryIO, dtype: str) -> np.ndarray:
    kind = np.dtype(dtype).newbyteorder("<")
    count = bytes_left(file) // kind.itemsize
    if count == 0:
        return np.zeros(0, kind)
    values = np.asarray(np.memmap(file, kind, "r", shape=count))
    file.seek(0)
    return values


def _are_coordinates(values: np.ndarray, width: int, size: int) -> bool:
    if len(values) < width:
        return False
    rows = values[: len(values) // width * width].reshape(-1, width)
    x, y, z = np.abs(spread(rows)[:, :3].T)
    if values.itemsize == 4 and size % 8 == 0 and not (x.any() or z.any()):
        # A float64 with few digits reads as a zero, and then a float32 near 2.
        halves = np.abs(sample_of(values[1::2]))
        if halves.any() and ((halves == 0) | ((halves > 0.5) & (halves < 16))).all():
            return False
    wild = [np.isfinite(axis) & (axis != 0) & ((axis < TINY) | (axis > HUGE)) for axis in (x, y, z)]
    return bool(np.mean(wild, axis=1).max() <= MAX_WILD_SHARE)
