"""The eight synthetic layouts: N voxels in batch 0, x fastest."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

Columns = tuple[np.ndarray, np.ndarray, np.ndarray]

# `isolated` reaches 23 N + 192 along z, which must fit int32.
MAX_VOXELS = 50_000_000


def _cube_edge(cells: int) -> int:
    edge = round(cells ** (1 / 3))
    return edge if edge**3 >= cells else edge + 1


def _cube(i: np.ndarray, edge: int) -> Columns:
    return i % edge, i // edge % edge, i // edge**2


def _isolated(i: np.ndarray) -> Columns:
    return 17 * i, 37 * i % (19 * len(i) + 97), 97 * i % (23 * len(i) + 193)


def _line(i: np.ndarray) -> Columns:
    return i, 0 * i, 0 * i


def _plane(i: np.ndarray) -> Columns:
    width = -(-len(i) // math.isqrt(len(i)))
    return i % width, i // width, 0 * i


def _grid(i: np.ndarray) -> Columns:
    return _cube(i, _cube_edge(len(i)))


def _blocks(edge: int, i: np.ndarray) -> Columns:
    """Solid cubes, one empty cell apart."""
    corners = _cube(i // edge**3, _cube_edge(-(-len(i) // edge**3)))
    x, y, z = ((edge + 1) * c + u for c, u in zip(corners, _cube(i % edge**3, edge), strict=True))
    return x, y, z


LAYOUTS: dict[str, Callable[[np.ndarray], Columns]] = {
    "isolated": _isolated,
    "line": _line,
    "plane": _plane,
    "grid": _grid,
    **{f"block{edge}": partial(_blocks, edge) for edge in (2, 3, 4, 8)},
}


def layout_coords(name: str, count: int) -> np.ndarray:
    """(count, 4) int32 rows (batch, x, y, z)."""
    if not 1 <= count <= MAX_VOXELS:
        raise ValueError(f"a layout has 1 to {MAX_VOXELS:,} voxels, not {count:,}")
    i = np.arange(count, dtype=np.int64)
    return np.stack([0 * i, *LAYOUTS[name](i)], axis=1).astype(np.int32)


def range_of(coords: np.ndarray) -> tuple[int, ...]:
    """(batches, X, Y, Z): the largest coordinate of each column, plus 1."""
    return tuple(int(largest) + 1 for largest in coords.max(0))
