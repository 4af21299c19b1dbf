"""Voxel hashes, and looking values up and counting them."""

from __future__ import annotations

import torch
from torch import Tensor

from steadybench.sparse.keys import ABSENT, columns_of, find_sorted
from steadybench.sparse.tensor import as_coords

# 64-bit FNV-1a, a 32-bit word at a time. int64 arithmetic wraps, so it is arithmetic mod 2**64.
FNV_OFFSET = 14695981039346656037 - 2**64
FNV_PRIME = 1099511628211


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """The int64 hash of each voxel: (N,), or (K, N) with K offsets added to (x, y, z)."""
    batch, *axes = columns_of(as_coords(coords))
    if offsets is not None:
        if offsets.ndim != 2 or offsets.shape[1] != 3:
            raise ValueError(f"offsets must be (K, 3), not {tuple(offsets.shape)}")
        axes = [column + offsets[:, axis, None] for axis, column in enumerate(axes)]
    state = torch.full_like(batch, FNV_OFFSET)
    for column in (batch, *axes):
        state = (state ^ (column & 0xFFFFFFFF)) * FNV_PRIME
    return state


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """The first position of each query among the references, or -1."""
    if len(references) == 0:
        return torch.full_like(queries, ABSENT, dtype=torch.int64)
    ascending, order = references.sort(stable=True)
    at = find_sorted(ascending, queries)
    return order[at].masked_fill_(at < 0, ABSENT)


def spcount(indices: Tensor, bins: int) -> Tensor:
    """An int32 histogram that ignores negative indices."""
    counts = torch.bincount(indices.flatten().long().clamp(-1, bins) + 1, minlength=bins + 1)
    if len(counts) > bins + 1:
        raise ValueError(f"an index is past the last of the {bins} bins")
    return counts[1:].int()
