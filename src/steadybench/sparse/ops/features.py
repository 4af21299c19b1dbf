"""Ops on the features alone: activations, normalisation and global pooling."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from steadybench.sparse.tensor import SparseTensor

NORM_EPSILON = 1e-5


def relu(x: SparseTensor) -> SparseTensor:
    return x.with_feats(functional.relu(x.feats))


def silu(x: SparseTensor) -> SparseTensor:
    return x.with_feats(functional.silu(x.feats))


def leaky_relu(x: SparseTensor, slope: float = 0.1) -> SparseTensor:
    return x.with_feats(functional.leaky_relu(x.feats, slope))


def gelu(x: SparseTensor) -> SparseTensor:
    return x.with_feats(functional.gelu(x.feats))


def batch_norm(
    x: SparseTensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    mean: Tensor | None = None,
    variance: Tensor | None = None,
    eps: float = NORM_EPSILON,
) -> SparseTensor:
    """Normalise each channel over all rows, or by a stored `mean` and `variance` (eval mode)."""
    if (mean is None) != (variance is None):
        raise ValueError("give both mean and variance, or neither")
    if mean is None and len(x.feats) <= 1:  # torch refuses a lone row, which is its own mean
        return x.with_feats(_affine(x.feats - x.feats, weight, bias))
    return x.with_feats(
        functional.batch_norm(x.feats, mean, variance, weight, bias, training=mean is None, eps=eps)
    )


def group_norm(
    x: SparseTensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float = NORM_EPSILON,
) -> SparseTensor:
    """Normalise each group of channels over the rows of each batch."""
    channels = x.feats.shape[1]
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels cannot be cut into {groups} equal groups")
    parts, order = _by_batch(x)
    normalised = []
    for part in filter(len, parts):
        centred = _widened(part)
        centred = centred - _group_means(centred, groups)
        normalised.append(centred * torch.rsqrt(_group_means(centred.square(), groups) + eps))
    if not normalised:
        return x
    out = normalised[0] if len(normalised) == 1 else torch.cat(normalised)
    if order is not None:
        out = torch.empty_like(out).index_copy(0, order, out)
    return x.with_feats(_affine(out, weight, bias).to(x.feats.dtype))


def global_sum_pool(x: SparseTensor) -> Tensor:
    """Dense (batches, C); 0 for an empty batch."""
    return _reduce_batches(x, lambda part: _widened(part).sum(0))


def global_avg_pool(x: SparseTensor) -> Tensor:
    """Dense (batches, C); 0 for an empty batch."""
    return _reduce_batches(x, lambda part: _widened(part).sum(0) / max(1, len(part)))


def global_max_pool(x: SparseTensor) -> Tensor:
    """Dense (batches, C). An empty batch has no largest value, and is an error."""

    def largest(part: Tensor) -> Tensor:
        if len(part) == 0:
            raise ValueError("global_max_pool needs at least one voxel in every batch")
        return part.amax(0)

    return _reduce_batches(x, largest)


def _reduce_batches(x: SparseTensor, reduce: Callable[[Tensor], Tensor]) -> Tensor:
    parts, _ = _by_batch(x)
    if not parts:
        return x.feats[:0]
    return torch.stack([reduce(part) for part in parts]).to(x.feats.dtype)


def _by_batch(x: SparseTensor) -> tuple[list[Tensor], Tensor | None]:
    """Each batch's features, and the row order that groups them (None if they already are)."""

    def group_rows() -> tuple[list[int], Tensor | None]:
        batch, count = x.coords[:, 0], x.batch_count
        if len(batch) and not 0 <= int(batch.min()) <= int(batch.max()) < count:
            raise ValueError(f"batch indices must lie between 0 and {count - 1}")
        grouped = bool((batch[1:] >= batch[:-1]).all())
        sizes = torch.bincount(batch, minlength=count).tolist()
        return sizes, None if grouped else batch.argsort(stable=True)

    sizes, order = x.maps.get(("batches", x.spatial_range), (x.coords,), group_rows)
    feats = x.feats if order is None else x.feats.index_select(0, order)
    return list(feats.split(sizes)) if sizes else [], order


def _widened(feats: Tensor) -> Tensor:
    return feats.to(torch.promote_types(feats.dtype, torch.float32))


def _group_means(feats: Tensor, groups: int) -> Tensor:
    """For each channel, the mean over all rows of its group."""
    per_channel = feats.mean(0).view(groups, -1)
    return per_channel.mean(1, keepdim=True).expand_as(per_channel).flatten()


def _affine(feats: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = feats if weight is None else feats * weight
    return scaled if bias is None else scaled + bias
