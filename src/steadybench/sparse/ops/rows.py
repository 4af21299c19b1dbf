"""Ops that choose, join or move rows by their coordinates."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from steadybench.sparse.geometry import Geometry, PerAxis, integers
from steadybench.sparse.keys import columns_of, distinct, find_rows
from steadybench.sparse.ops.points import spvoxelize
from steadybench.sparse.pairs import generate
from steadybench.sparse.tensor import SparseTensor, as_coords


def add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The sum on the union of the voxels, sorted; identical lists keep their order."""
    _require_same_level(a, b)
    if a.feats.shape[1] != b.feats.shape[1]:
        raise ValueError(f"cannot add {a.feats.shape[1]} channels to {b.feats.shape[1]}")

    def unite() -> tuple[Tensor, Tensor] | None:
        return None if _same_list(a, b) else distinct(torch.cat([a.coords, b.coords]))

    union = a.maps.get("union", (a.coords, b.coords), unite)
    if union is None:
        return a.with_feats(a.feats + b.feats)
    coords, rows = union
    dtype = torch.promote_types(a.feats.dtype, b.feats.dtype)
    out = a.feats.new_zeros((len(coords), a.feats.shape[1]), dtype=dtype)
    out.index_add_(0, rows[: len(a.coords)], a.feats.to(dtype))
    out.index_add_(0, rows[len(a.coords) :], b.feats.to(dtype))
    both = a.spatial_range and b.spatial_range and tuple(map(max, a.spatial_range, b.spatial_range))
    return SparseTensor(out, coords, both, a.stride)


def concatenate(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The channels of both on the voxels that both have, in the order of `a`."""
    _require_same_level(a, b)

    def intersect() -> tuple[Tensor, Tensor, Tensor] | None:
        if _same_list(a, b):
            return None
        found = find_rows(b.coords, columns_of(a.coords))
        shared = (found >= 0).nonzero().flatten()
        return a.coords[shared], shared, found[shared]

    common = a.maps.get("intersection", (a.coords, b.coords), intersect)
    if common is None:
        return a.with_feats(torch.cat([a.feats, b.feats], dim=1))
    coords, a_rows, b_rows = common
    parts = [a.feats.index_select(0, a_rows), b.feats.index_select(0, b_rows)]
    return a.with_rows(torch.cat(parts, dim=1), coords)


def reindex(x: SparseTensor, target_coords: Tensor | SparseTensor) -> SparseTensor:
    """The features at the target's voxels, in its order; 0 where `x` has no such voxel."""
    onto = target_coords.coords if isinstance(target_coords, SparseTensor) else target_coords
    coords = as_coords(onto, "target_coords")
    rows = x.maps.get("reindex", (x.coords, onto), lambda: find_rows(x.coords, columns_of(coords)) + 1)
    feats = pad(x.feats, (0, 0, 1, 0)).index_select(0, rows)  # an absent voxel reads the zero row
    if isinstance(target_coords, SparseTensor):
        return target_coords.with_feats(feats)
    return x.with_rows(feats, coords)


def prune(x: SparseTensor, mask: Tensor) -> SparseTensor:
    """The rows where `mask` is true."""
    if mask.dtype != torch.bool or mask.shape != (len(x.coords),):
        raise ValueError(f"mask must be {len(x.coords)} booleans, one a row")
    rows = mask.nonzero().flatten()
    return x.with_rows(x.feats.index_select(0, rows), x.coords.index_select(0, rows))


def crop(x: SparseTensor, low: Sequence[int] | int, high: Sequence[int] | int) -> SparseTensor:
    """The rows with low <= (x, y, z) < high."""
    cells = x.coords[:, 1:].long()
    start, stop = (torch.as_tensor(bound, device=cells.device) for bound in (low, high))
    return prune(x, ((cells >= start) & (cells < stop)).all(1))


def merge_duplicates(x: SparseTensor) -> SparseTensor:
    """The mean of the rows of each voxel, in order of first appearance.

    This is the one op that takes a tensor with repeated voxels.
    """
    coords, groups = distinct(x.coords)
    positions = torch.arange(len(groups), device=groups.device)
    first = groups.new_full((len(coords),), len(groups)).scatter_reduce_(0, groups, positions, "amin")
    is_first = first[groups] == positions
    rows = (is_first.cumsum(0) - 1)[first][groups]
    feats = spvoxelize(x.feats, rows, torch.bincount(rows, minlength=len(coords)))
    return x.with_rows(feats, x.coords[is_first])


def to_dense(x: SparseTensor) -> Tensor:
    """Zeros of shape (batches, X, Y, Z, C), with the rows written in."""
    if x.spatial_range is None:
        raise ValueError("to_dense needs a tensor with a spatial_range")
    cells = x.coords.long()
    if bool(((cells < 0) | (cells >= cells.new_tensor(x.spatial_range))).any()):
        raise ValueError(f"a voxel lies outside the spatial_range {x.spatial_range}")
    dense = x.feats.new_zeros((*x.spatial_range, x.feats.shape[1]))
    return dense.index_put_(tuple(cells.unbind(1)), x.feats)


def downsample(coords: Tensor, stride: PerAxis = 2) -> Tensor:
    """The distinct voxels floor(coords / stride), sorted."""
    steps = coords.new_tensor((1, *integers(stride, 3, "stride", 1)))
    return distinct(as_coords(coords) // steps)[0]


def upsample(coords: Tensor, stride: PerAxis = 2) -> Tensor:
    """Every fine voxel inside the given coarse ones, sorted."""
    return generate(as_coords(coords), Geometry.of(stride, stride), transposed=True, clip=None)[1]


def _same_list(a: SparseTensor, b: SparseTensor) -> bool:
    return a.coords is b.coords or torch.equal(a.coords, b.coords)


def _require_same_level(a: SparseTensor, b: SparseTensor) -> None:
    if a.stride != b.stride:
        raise ValueError(f"cells of stride {a.stride} do not line up with cells of {b.stride}")
