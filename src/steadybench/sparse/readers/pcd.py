"""Reads the Point Cloud Library's PCD through pypcd4, after holding its header against the file's size."""

from __future__ import annotations

import io
import struct
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from steadybench.sparse.readers.rows import (
    MAX_HEADER_BYTES,
    MAX_UNPACKED_BYTES,
    as_points,
    axes_among,
    bytes_left,
    lines_of,
    require_held,
    require_within,
    text_points,
)

if TYPE_CHECKING:
    from pypcd4 import MetaData

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
MAX_VALUES = 10_000  # of a point; the largest of PCL's descriptors has 1,980
MAX_LZF_RATIO = 88  # three bytes stand for at most 264


def read_pcd(file: BinaryIO, max_points: int) -> np.ndarray:
    from pypcd4 import PointCloud

    header, row = _read_header(file)
    names = row.names or ()
    axes = axes_among(names)
    if axes is None:
        raise ValueError("lacks one of the fields x, y and z")
    require_within(header.points, max_points)
    if header.data == "ascii":  # pypcd4 takes only single spaces, and rounds to the header's float32
        return text_points(filter(None, map(str.split, lines_of(file))), header.points, len(names), axes)
    if header.data == "binary":
        require_held(header.points, bytes_left(file) // row.itemsize)
    elif header.points:
        _require_packed(file, header.points * row.itemsize)
    try:
        rows = PointCloud.from_fileobj(io.BytesIO(header.compose_header().encode() + file.read())).pc_data
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"its points cannot be unpacked ({error})") from error
    return as_points([rows[names[axis]] for axis in axes])


def _read_header(file: BinaryIO) -> tuple[MetaData, np.dtype]:
    from pypcd4 import MetaData

    given: dict[str, list[str]] = {}
    while "data" not in given:
        line = file.readline(MAX_HEADER_BYTES)
        if not line or file.tell() > MAX_HEADER_BYTES:
            raise ValueError(f"has no `DATA` line within {MAX_HEADER_BYTES:,} bytes; it may be truncated")
        key, *words = line.decode("utf-8-sig", "replace").lower().split() or [""]
        given[key] = words
    try:
        # Versions before 0.7 may leave out the counts and the shape, and call the fields columns.
        fields = given.get("fields") or given["columns"]
        points = given.get("points") or [str(int(given["width"][0]) * int(given["height"][0]))]
        header = MetaData(
            # Padding is named `_`, again and again.
            fields=[name if name in ("x", "y", "z") else f"f{place}" for place, name in enumerate(fields)],
            size=given["size"],
            type=[kind.upper() for kind in given["type"]],
            count=given.get("count", [1] * len(fields)),
            points=points[0],
            width=points[0],
            data=given["data"][0],
        )
        if sum(header.count) > MAX_VALUES or {*map(len, (header.size, header.type, header.count))} != {
            len(fields)
        }:
            raise ValueError
        return header, header.build_dtype()
    except (ValueError, LookupError) as error:
        raise ValueError(
            "its header needs FIELDS, a valid SIZE, TYPE and COUNT for each, POINTS, and DATA that is ascii, "
            "binary or binary_compressed"
        ) from error


def _require_packed(file: BinaryIO, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(f"unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}")
    start, left = file.tell(), bytes_left(file) - 8
    packed, unpacked = struct.unpack("<II", file.read(8).ljust(8))
    file.seek(start)
    if packed > left or unpacked != size or size > MAX_LZF_RATIO * packed:
        raise ValueError(
            f"is truncated or damaged: it declares {size:,} bytes of points, which it does not hold"
        )
