"""Pooling and upsampling. Only voxels that exist count: an absent one is not a zero."""

from __future__ import annotations

import torch
from torch import Tensor

from steadybench.sparse.geometry import Geometry, PerAxis, integers
from steadybench.sparse.kernel_map import Target, kernel_map
from steadybench.sparse.pairs import Pairs
from steadybench.sparse.tensor import SparseTensor


def sum_pool(
    x: SparseTensor,
    kernel_size: PerAxis = 2,
    stride: PerAxis = 2,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    target_coords: Target = None,
) -> SparseTensor:
    found = kernel_map(x, Geometry.of(kernel_size, stride, padding, dilation), target=target_coords)
    pairs = found.plan.pairs
    total = _sum_by_output(_paired_rows(x.feats, pairs), pairs)
    return found.output(total.to(x.feats.dtype), target_coords)


def avg_pool(
    x: SparseTensor,
    kernel_size: PerAxis = 2,
    stride: PerAxis = 2,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    target_coords: Target = None,
) -> SparseTensor:
    found = kernel_map(x, Geometry.of(kernel_size, stride, padding, dilation), target=target_coords)
    return found.output(_mean(x.feats, found.plan.pairs), target_coords)


def max_pool(
    x: SparseTensor,
    kernel_size: PerAxis = 2,
    stride: PerAxis = 2,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    target_coords: Target = None,
) -> SparseTensor:
    """The largest existing input, which can be negative. Ties share the gradient equally."""
    found = kernel_map(x, Geometry.of(kernel_size, stride, padding, dilation), target=target_coords)
    pairs = found.plan.pairs
    rows = x.feats.index_select(0, pairs.in_rows)
    # torch counts a starting value among the ties, so a start of 0 would halve some gradients.
    start = rows.new_zeros((pairs.n_out, rows.shape[1])).index_fill_(0, pairs.out_rows, -torch.inf)
    out = start.scatter_reduce(0, pairs.out_rows[:, None].expand_as(rows), rows, "amax")
    return found.output(out, target_coords)


def pool_transpose(
    x: SparseTensor,
    kernel_size: PerAxis = 2,
    stride: PerAxis = 2,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    target_coords: Target = None,
) -> SparseTensor:
    """The mean over transposed pairs, onto `target_coords` or onto generated voxels, sorted."""
    geometry = Geometry.of(kernel_size, stride, padding, dilation)
    found = kernel_map(x, geometry, transposed=True, target=target_coords)
    return found.output(_mean(x.feats, found.plan.pairs), target_coords)


def trilinear_upsample(
    x: SparseTensor,
    stride: PerAxis = 2,
    target_coords: Target = None,
    *,
    kernel_size: PerAxis = None,
    padding: PerAxis = None,
    dilation: PerAxis = None,
) -> SparseTensor:
    """The mean of the coarse voxels around each fine one, weighted by nearness.

    The stride fixes the kernel, so the last three arguments can only repeat what it implies.
    """
    geometry = Geometry.trilinear(stride)
    for name, given in (("kernel_size", kernel_size), ("padding", padding), ("dilation", dilation)):
        if given is not None and integers(given, 3, name, 0) != getattr(geometry, name):
            raise ValueError(f"this upsampling has {name} {getattr(geometry, name)}; omit it")
    found = kernel_map(x, geometry, transposed=True, target=target_coords)
    pairs = found.plan.pairs
    wx, wy, wz = ([1 - abs(u - p) / s for u in range(k)] for k, s, p, _ in geometry.axes())
    rows = _paired_rows(x.feats, pairs)
    weights = pairs.per_pair(rows.new_tensor([a * b * c for a in wx for b in wy for c in wz]))
    totals = _sum_by_output(weights[:, None], pairs)
    out = _sum_by_output(rows * weights[:, None], pairs) / totals.masked_fill(totals == 0, 1)
    return found.output(out.to(x.feats.dtype), target_coords)


def _paired_rows(feats: Tensor, pairs: Pairs) -> Tensor:
    """Each pair's input row, in at least single precision for the sums that follow."""
    return feats.to(torch.promote_types(feats.dtype, torch.float32)).index_select(0, pairs.in_rows)


def _sum_by_output(rows: Tensor, pairs: Pairs) -> Tensor:
    return rows.new_zeros((pairs.n_out, rows.shape[1])).index_add_(0, pairs.out_rows, rows)


def _mean(feats: Tensor, pairs: Pairs) -> Tensor:
    counts = torch.bincount(pairs.out_rows, minlength=pairs.n_out).clamp_(min=1)
    return (_sum_by_output(_paired_rows(feats, pairs), pairs) / counts[:, None]).to(feats.dtype)
