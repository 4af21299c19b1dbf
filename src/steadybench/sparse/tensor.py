"""The sparse tensor, and the cache of maps that its voxels carry."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from steadybench.sparse.geometry import INT32_MAX, INT32_MIN, PerAxis, Range, Triple, integers

Built = TypeVar("Built")


class MapCache:
    """What has been worked out from one list of voxels, shared by every tensor on that list."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[tuple[Tensor, ...], list[tuple[int, int]], Any]] = {}

    def get(self, key: Hashable, sources: tuple[Tensor, ...], build: Callable[[], Built]) -> Built:
        """Return what `build` made last time, unless a source was swapped or edited in place."""
        stamps = [(id(t), 0 if t.is_inference() else t._version) for t in sources]
        entry = self._entries.get(key)
        if entry is None or entry[1] != stamps:
            # Maps made under inference mode could not be saved for a later backward pass.
            with torch.inference_mode(False):
                # Holding the sources keeps their ids from being given to other tensors.
                entry = self._entries[key] = (sources, stamps, build())
        built: Built = entry[2]
        return built

    def __len__(self) -> int:
        return len(self._entries)

    def __reduce__(self) -> tuple[type[MapCache], tuple[()]]:
        # Tuned maps live in native memory, so a copy or a pickle starts empty.
        return MapCache, ()


def as_coords(coords: Tensor, name: str = "coords") -> Tensor:
    """Check an (N, 4) list of voxels and return it as int32."""
    if not isinstance(coords, Tensor):
        raise TypeError(f"{name} must be a torch tensor, not {type(coords).__name__}")
    if coords.ndim != 2 or coords.shape[1] != 4:
        raise ValueError(f"{name} must be (N, 4) rows (batch, x, y, z), not {tuple(coords.shape)}")
    if coords.dtype == torch.int32:
        return coords
    if coords.is_floating_point() or coords.is_complex():
        raise TypeError(f"{name} must hold integers; ops.voxelize turns points into voxels")
    if len(coords) and not INT32_MIN <= int(coords.min()) <= int(coords.max()) <= INT32_MAX:
        raise ValueError(f"{name} must fit in int32")
    return coords.int()


@dataclass(eq=False, init=False)
class SparseTensor:
    """Features on a set of voxels.

    `coords` is (N, 4), distinct rows (batch, x, y, z) in any order, and `feats` is (N, C).
    `spatial_range` is (batches, X, Y, Z). `stride` says how many cells of the finest level one
    cell of this tensor spans.
    """

    feats: Tensor
    coords: Tensor
    spatial_range: Range | None
    stride: Triple
    maps: MapCache = field(repr=False)

    def __init__(
        self,
        feats: Tensor,
        coords: Tensor,
        spatial_range: PerAxis | None = None,
        stride: PerAxis = 1,
        *,
        maps: MapCache | None = None,
    ) -> None:
        self.coords = as_coords(coords)
        if not isinstance(feats, Tensor):
            raise TypeError(f"feats must be a torch tensor, not {type(feats).__name__}")
        if feats.ndim != 2 or feats.shape[0] != coords.shape[0]:
            raise ValueError(
                f"feats must be ({len(coords)}, channels), a row a voxel, not {tuple(feats.shape)}"
            )
        if feats.device != coords.device:
            raise ValueError(f"feats is on {feats.device}, but coords is on {coords.device}")
        self.feats = feats
        self.spatial_range = None if spatial_range is None else integers(spatial_range, 4, "spatial_range", 0)
        self.stride = integers(stride, 3, "stride", 1)
        self.maps = MapCache() if maps is None else maps

    def with_feats(self, feats: Tensor) -> SparseTensor:
        """Other features on the same voxels, which keep their cached maps."""
        return SparseTensor(feats, self.coords, self.spatial_range, self.stride, maps=self.maps)

    def with_rows(self, feats: Tensor, coords: Tensor) -> SparseTensor:
        """Other voxels of the same level and range."""
        return SparseTensor(feats, coords, self.spatial_range, self.stride)

    def to(self, device: torch.device | str) -> SparseTensor:
        coords = self.coords.to(device)
        return self if coords is self.coords else self.with_rows(self.feats.to(device), coords)

    def half(self) -> SparseTensor:
        return self.with_feats(self.feats.half())

    @property
    def batch_count(self) -> int:
        if self.spatial_range is not None:
            return self.spatial_range[0]
        return int(self.coords[:, 0].max()) + 1 if len(self.coords) else 0
