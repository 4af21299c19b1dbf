"""From points to voxels and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad

from steadybench.sparse.geometry import INT32_MAX, INT32_MIN
from steadybench.sparse.keys import distinct, find_rows
from steadybench.sparse.tensor import SparseTensor

Lengths: TypeAlias = float | Sequence[float] | Tensor

WEIGHT_EPSILON = 1e-8
# Corner 4a + 2b + c of a cell is the cell moved by (a, b, c).
CORNERS = [(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)]


def voxelize(
    points: Tensor,
    feats: Tensor,
    voxel_size: Lengths = 1.0,
    origin: Lengths = 0.0,
    *,
    batch_indices: Tensor | None = None,
    reduction: str = "mean",
) -> SparseTensor:
    """The mean or the sum of the points' features in each cell, sorted."""
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean' or 'sum', not {reduction!r}")
    cells = _in_cells(points, voxel_size, origin).floor().long()
    coords, rows = distinct(torch.cat([_batches(points, batch_indices)[:, None], cells], dim=1))
    counts = torch.bincount(rows, minlength=len(coords))
    divisors = counts if reduction == "mean" else torch.ones_like(counts)
    return SparseTensor(spvoxelize(feats, rows, divisors), coords)


def spvoxelize(feats: Tensor, indices: Tensor, counts: Tensor) -> Tensor:
    """out[v] = the sum of the rows whose index is v, over counts[v]. Negative indices are left."""
    wide = feats.to(torch.promote_types(feats.dtype, torch.float32))
    # One spare row takes the negative indices, which saves filtering them out.
    bins = torch.where(indices < 0, 0, indices.long() + 1)
    totals = wide.new_zeros((len(counts) + 1, feats.shape[1])).index_add_(0, bins, wide)[1:]
    return (totals / counts.clamp(min=1)[:, None]).to(feats.dtype)


def devoxelize(
    x: SparseTensor,
    points: Tensor,
    voxel_size: Lengths = 1.0,
    origin: Lengths = 0.0,
    *,
    batch_indices: Tensor | None = None,
    interpolation: str = "nearest",
) -> Tensor:
    """The features at each point, from the nearest cell or the eight around it; absent is 0."""
    if interpolation not in ("nearest", "linear"):
        raise ValueError(f"interpolation must be 'nearest' or 'linear', not {interpolation!r}")
    position = _in_cells(points, voxel_size, origin)
    if interpolation == "nearest":
        cells = (position + 0.5).floor().long()[:, None]
        weights = position.new_ones((len(points), 1))
    else:
        cells = position.floor().long()[:, None] + torch.tensor(CORNERS, device=points.device)
        weights = _corner_weights(position)
    rows = find_rows(x.coords, [_batches(points, batch_indices)[:, None], *cells.unbind(2)])
    return spdevoxelize(x.feats, rows, weights)


def spdevoxelize(feats: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """out[i] = the sum over m of weights[i, m] * feats[indices[i, m]], leaving out index -1."""
    padded = pad(feats, (0, 0, 1, 0))  # index -1 reads a row of zeros
    weights = weights.to(feats.dtype).masked_fill(indices < 0, 0)
    return torch.nn.functional.embedding_bag(
        indices.long().clamp(min=-1) + 1, padded, per_sample_weights=weights, mode="sum"
    )


def calc_ti_weights(points: Tensor, indices: Tensor) -> Tensor:
    """(N, 8) trilinear weights of points given in cells, rescaled over the corners that exist."""
    weights = _corner_weights(points.to(torch.promote_types(points.dtype, torch.float32)))
    weights = weights.masked_fill(indices == -1, 0)
    return weights / (weights.sum(1, keepdim=True) + WEIGHT_EPSILON)


def _corner_weights(position: Tensor) -> Tensor:
    fraction = position - position.floor()
    wx, wy, wz = torch.stack([1 - fraction, fraction], dim=2).unbind(1)
    return (wx[:, :, None, None] * wy[:, None, :, None] * wz[:, None, None, :]).flatten(1)


def _in_cells(points: Tensor, voxel_size: Lengths, origin: Lengths) -> Tensor:
    if points.ndim != 2 or points.shape[1] != 3:
        raise ValueError(f"points must be (N, 3), not {tuple(points.shape)}")
    wide = points.to(torch.promote_types(points.dtype, torch.float32))
    size, start = (
        torch.as_tensor(value, dtype=wide.dtype, device=wide.device) for value in (voxel_size, origin)
    )
    if not bool((size > 0).all()):
        raise ValueError(f"voxel_size must be above 0, not {voxel_size}")
    position = (wide - start) / size
    if not bool(((position >= INT32_MIN) & (position < INT32_MAX + 1)).all()):
        raise ValueError("a point is NaN, infinite, or in a cell outside int32")
    return position


def _batches(points: Tensor, batch_indices: Tensor | None) -> Tensor:
    if batch_indices is None:
        return points.new_zeros(len(points), dtype=torch.int64)
    return batch_indices.long()
