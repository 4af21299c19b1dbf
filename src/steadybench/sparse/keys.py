"""Order-preserving int64 keys for any int32 voxels, in plain torch.

A voxel's position in its bounding box can need 128 bits. So (batch, x) and (y, z) are each
given a code below 2**31, and the key is made of the two codes.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from steadybench.sparse.geometry import INT32_MAX, INT32_MIN

ABSENT = -1
# Two codes below this multiply without overflowing int64.
_CODE_LIMIT = 2**31

REPEATED_VOXEL = "a voxel is listed twice; ops.merge_duplicates averages repeated rows"
OUTSIDE_INT32 = "the op would make a voxel outside int32; move the input nearer to the origin"


class _PairCode:
    """Numbers pairs of integers in ascending order.

    The code is the pair's cell in the bounding box if that is small, and otherwise its rank.
    """

    def __init__(self, major: Tensor, minor: Tensor) -> None:
        self._bounds = [(int(v.min()), int(v.max())) for v in (major, minor)]
        if any(low < INT32_MIN or high > INT32_MAX for low, high in self._bounds):
            raise ValueError(OUTSIDE_INT32)
        height, self._width = (high - low + 1 for low, high in self._bounds)
        self.size = height * self._width
        self._ranked: Tensor | None = None
        if self.size > _CODE_LIMIT:
            self._ranked = torch.unique(self._join(major, minor))
            self.size = len(self._ranked)

    @staticmethod
    def _join(major: Tensor, minor: Tensor) -> Tensor:
        return (major * 2**32 + (minor - INT32_MIN)).contiguous()

    def encode(self, major: Tensor, minor: Tensor) -> Tensor:
        """Codes of the broadcast pairs; ABSENT for a pair that cannot be a known one."""
        (low, high), (left, right) = self._bounds
        known = ((major >= low) & (major <= high)) & ((minor >= left) & (minor <= right))
        if self._ranked is None:
            return torch.where(known, (major - low) * self._width + (minor - left), ABSENT)
        return torch.where(known, find_sorted(self._ranked, self._join(major, minor)), ABSENT)

    def decode(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        if self._ranked is None:
            (low, _), (left, _) = self._bounds
            return codes // self._width + low, codes % self._width + left
        joined = self._ranked[codes]
        return joined >> 32, (joined & (2**32 - 1)) + INT32_MIN


class KeySpace:
    """Keys for the voxels given as four int64 columns, which may broadcast and are not empty."""

    def __init__(self, columns: Sequence[Tensor]) -> None:
        self._head = _PairCode(columns[0], columns[1])
        self._tail = _PairCode(columns[2], columns[3])

    def encode(self, columns: Sequence[Tensor]) -> Tensor:
        head = self._head.encode(columns[0], columns[1])
        tail = self._tail.encode(columns[2], columns[3])
        return (head * self._tail.size + tail).masked_fill_((head < 0) | (tail < 0), ABSENT)

    def decode(self, keys: Tensor) -> Tensor:
        head = self._head.decode(keys // self._tail.size)
        tail = self._tail.decode(keys % self._tail.size)
        return torch.stack([column.int() for column in (*head, *tail)], dim=1)


def columns_of(coords: Tensor) -> list[Tensor]:
    return list(coords.t().long().contiguous())


def find_sorted(ascending: Tensor, queries: Tensor) -> Tensor:
    """The first position of each query in a sorted list, or ABSENT."""
    if len(ascending) == 0:
        return torch.full_like(queries, ABSENT)
    at = torch.searchsorted(ascending, queries.contiguous()).clamp_(max=len(ascending) - 1)
    return at.masked_fill_(ascending[at] != queries, ABSENT)


class RowFinder:
    """A list of distinct voxels, sorted once for any number of searches."""

    def __init__(self, coords: Tensor) -> None:
        self._space: KeySpace | None = None
        if len(coords):
            columns = columns_of(coords)
            self._space = KeySpace(columns)
            self._keys, self._order = self._space.encode(columns).sort()
            if bool((self._keys[1:] == self._keys[:-1]).any()):
                raise ValueError(REPEATED_VOXEL)

    def find(self, queries: Sequence[Tensor]) -> Tensor:
        """The row that holds each queried voxel, or ABSENT."""
        if self._space is None:
            shape = torch.broadcast_shapes(*(column.shape for column in queries))
            return torch.full(shape, ABSENT, device=queries[0].device)
        at = find_sorted(self._keys, self._space.encode(queries))
        return self._order[at].masked_fill_(at < 0, ABSENT)


def find_rows(coords: Tensor, queries: Sequence[Tensor]) -> Tensor:
    return RowFinder(coords).find(queries)


def distinct(coords: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct voxels, sorted, and where each row of `coords` is among them."""
    if len(coords) == 0:
        return coords.int(), coords.new_zeros(0, dtype=torch.int64)
    columns = columns_of(coords)
    space = KeySpace(columns)
    keys, inverse = torch.unique(space.encode(columns), return_inverse=True)
    return space.decode(keys), inverse


def require_distinct(coords: Tensor) -> None:
    if len(distinct(coords)[0]) != len(coords):
        raise ValueError(REPEATED_VOXEL)
