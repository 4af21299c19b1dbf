"""The portable search for a kernel map: which input row meets which output row, by which tap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from steadybench.sparse.geometry import Geometry, Range
from steadybench.sparse.keys import KeySpace, RowFinder, columns_of, require_distinct

# On a CPU, temporaries of this many rows stay in cache and in memory that is already mapped.
# Without that, ten times the voxels took over twenty times as long.
CPU_PIECE_ROWS = 16384


def piece_rows(rows: Tensor) -> int:
    """How many rows to work on at a time. An accelerator takes them all in one launch."""
    return CPU_PIECE_ROWS if rows.device.type == "cpu" else max(1, len(rows))


@dataclass(frozen=True, eq=False)
class Pairs:
    """A kernel map, tap after tap. Within a tap, no input or output row appears twice."""

    in_rows: Tensor  # (E,) int64
    out_rows: Tensor  # (E,) int64
    counts: list[int]  # pairs of each tap
    n_in: int
    n_out: int
    # The tap that joins every row to itself. Only a submanifold search sets it: equal row
    # counts and an odd kernel do not imply it.
    identity_tap: int | None = None

    @classmethod
    def collect(cls, in_rows: Tensor, out_rows: Tensor, taps: Tensor, shape: tuple[int, int, int]) -> Pairs:
        """From pairs in any order. `shape` is (taps, input rows, output rows)."""
        order = taps.argsort(stable=True)
        counts = torch.bincount(taps, minlength=shape[0]).tolist()
        return cls(in_rows[order].long(), out_rows[order].long(), counts, *shape[1:])

    def by_tap(self) -> Iterator[tuple[int, Tensor, Tensor]]:
        """(tap, input rows, output rows) for each tap that has pairs."""
        lists = zip(self.in_rows.split(self.counts), self.out_rows.split(self.counts), strict=True)
        return ((tap, ins, outs) for tap, (ins, outs) in enumerate(lists) if len(ins))

    def used_taps(self) -> list[int]:
        return [tap for tap, count in enumerate(self.counts) if count]

    def per_pair(self, per_tap: Tensor) -> Tensor:
        """Each pair's entry of a list that has one entry a tap."""
        counts = torch.tensor(self.counts, device=per_tap.device)
        return per_tap.repeat_interleave(counts, output_size=len(self.in_rows))

    def swapped(self) -> Pairs:
        return Pairs(self.out_rows, self.in_rows, self.counts, self.n_out, self.n_in, self.identity_tap)


def match(coarse: Tensor, fine: Tensor, geometry: Geometry) -> Pairs:
    """The forward map from the voxels `fine` onto the voxels `coarse`."""
    if coarse is not fine:
        require_distinct(coarse)
    finder, found = RowFinder(fine), coarse.new_empty((geometry.taps, len(coarse)))
    step = piece_rows(coarse)
    for voxels, table in zip(coarse.split(step), found.split(step, dim=1), strict=True):
        table.copy_(finder.find(_fine_cells(voxels, geometry)).view(table.shape))
    hit = found >= 0
    taps, out_rows = hit.nonzero(as_tuple=True)
    centred = all(s == 1 and 2 * p == d * (k - 1) and k % 2 for k, s, p, d in geometry.axes())
    identity_tap = geometry.taps // 2 if centred and coarse is fine else None
    counts = hit.sum(1).tolist()
    return Pairs(found[taps, out_rows].long(), out_rows, counts, len(fine), len(coarse), identity_tap)


def generate(
    coords: Tensor, geometry: Geometry, transposed: bool, clip: Range | None
) -> tuple[Pairs, Tensor]:
    """The map onto every voxel that `coords` reaches, and those voxels, sorted.

    A forward map keeps only the voxels inside `clip`.
    """
    n_in = len(coords)
    if n_in == 0:
        none = coords.new_zeros(0, dtype=torch.int64)
        return Pairs(none, none, [0] * geometry.taps, 0, 0), coords
    require_distinct(coords)
    if transposed:
        cells = _fine_cells(coords, geometry)
        reached = coords.new_ones((geometry.taps, n_in), dtype=torch.bool)
    else:
        cells, reached = _coarse_cells(coords, geometry, clip)
    taps, in_rows = reached.nonzero(as_tuple=True)
    space = KeySpace(cells)
    keys = space.encode(cells).reshape(geometry.taps, n_in)[taps, in_rows]
    out_keys, out_rows = torch.unique(keys, return_inverse=True)
    pairs = Pairs(in_rows, out_rows, reached.sum(1).tolist(), n_in, len(out_keys))
    return pairs, space.decode(out_keys)


def _offsets(axis: int, geometry: Geometry, device: torch.device) -> Tensor:
    """One axis's tap offsets, shaped to broadcast into (kx, ky, kz, rows)."""
    k, _, p, d = geometry.axes()[axis]
    shape = [k if other == axis else 1 for other in range(4)]
    return (torch.arange(k, device=device) * d - p).view(shape)


def _fine_cells(coarse: Tensor, geometry: Geometry) -> list[Tensor]:
    batch, *axes = columns_of(coarse)
    return [batch] + [
        column * geometry.stride[axis] + _offsets(axis, geometry, coarse.device)
        for axis, column in enumerate(axes)
    ]


def _coarse_cells(fine: Tensor, geometry: Geometry, clip: Range | None) -> tuple[list[Tensor], Tensor]:
    """The coarse cell behind each tap of each row, and a (taps, rows) mask of those that exist."""
    batch, *axes = columns_of(fine)
    cells, exists = [batch], []
    for axis, column in enumerate(axes):
        scaled = column - _offsets(axis, geometry, fine.device)
        cell = scaled // geometry.stride[axis]
        valid = cell * geometry.stride[axis] == scaled
        if clip is not None:
            valid &= (cell >= 0) & (cell < clip[axis + 1])
        # A cell that does not exist may lie outside int32, where there is no key for it.
        cells.append(cell.masked_fill_(~valid, 0))
        exists.append(valid)
    return cells, (exists[0] & exists[1] & exists[2]).reshape(geometry.taps, len(fine))
