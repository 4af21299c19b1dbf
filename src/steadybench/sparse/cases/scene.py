"""A point's inputs, made before anything is timed, and the shape of a case that is set up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from steadybench.errors import WrongOutput
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.sparse import checks, reference
from steadybench.sparse.backends.base import Adapter, Sparse
from steadybench.sparse.clouds import Cloud, load_cloud
from steadybench.sparse.geometry import Geometry
from steadybench.sparse.layouts import layout_coords, range_of
from steadybench.sparse.readers.raw import BinFormat
from steadybench.sparse.reference import Array

Verify = Callable[[Any], None]  # raises WrongOutput
Counts = Mapping[str, float | None]

HALVING = Geometry.of(2, 2)
DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
# Cases share reference maps, but what is kept counts toward each later point's peak memory.
MAX_KEPT_EDGES = 250_000
KEPT_MAPS = 10
# In float64: the features, what the reference makes of them, and a temporary or two.
INPUT_COPIES = 4


@dataclass(frozen=True)
class Work:
    prepare: Callable[[], tuple[Any, ...]]  # wraps the arrays afresh: the arguments of `run`
    run: Callable[..., Any]
    expect: Callable[[], Verify]  # computes the reference, so it is called only when checking
    counts: Callable[[], Counts] = dict  # those that the output does not show
    result: Callable[[Any], Any] = lambda output: output  # the part whose rows and values are counted
    # Further columns from a pass of its own, given a source of `run`'s arguments and the samples in seconds.
    statistics: Callable[[Callable[[], tuple[Any, ...]], Sequence[float]], Counts] | None = None


class CloudFile(NamedTuple):
    path: Path
    voxel_size: float
    bin_format: BinFormat
    python: str | None


@functools.lru_cache(maxsize=4)
def cached_cloud(file: CloudFile) -> Cloud:
    return load_cloud(*file)


@dataclass(frozen=True)
class Voxels:
    """Names a list of voxels, so that what is worked out from it can be remembered."""

    layout: str
    count: int
    cloud: CloudFile | None
    batches: int
    shuffle_seed: int | None

    def make(self) -> Array:
        if self.cloud is None:
            coords = layout_coords(self.layout, self.count)
        else:
            coords = cached_cloud(self.cloud).coords.copy()
        coords[:, 0] = np.arange(len(coords)) * min(self.batches, len(coords)) // len(coords)
        if self.shuffle_seed is not None:
            coords = np.random.default_rng(self.shuffle_seed).permutation(coords)
        return coords


@dataclass(frozen=True)
class Mapped:
    """Names one of a scene's kernel maps."""

    geometry: Geometry
    transposed: bool = False
    onto_layout: bool = False  # else onto generated voxels
    from_pooled: bool = False  # else from the layout


class MapSize(NamedTuple):
    edges: int
    n_out: int


_sizes: dict[tuple[Voxels, Mapped], MapSize] = {}
_maps: dict[tuple[Voxels, Mapped], reference.Map] = {}


class Scene:
    """Random values are drawn on the CPU from the seed alone, so no case depends on another."""

    def __init__(self, backend: Adapter, voxels: Voxels, channels: int, dtype: str, seed: int) -> None:
        require_memory(INPUT_COPIES * 8 * voxels.count * channels, Device(), "the input and its reference")
        self.backend, self.voxels, self.channels = backend, voxels, channels
        self.dataflow = ""  # of a case that has one
        self.dtype, self.device = DTYPES[dtype], backend.device.torch
        self.generator = torch.Generator().manual_seed(seed)
        self.cells = voxels.make()  # the reference's own copy, which no library can change
        self.n, self.range = len(self.cells), range_of(self.cells)
        self.coords = self.put(self.cells)
        self.drawn = torch.randn((self.n, channels), generator=self.generator)
        self.feats = self.drawn.to(self.device, self.dtype, copy=True)
        narrow = self.dtype == torch.float16 or backend.allows_tf32
        self.tolerance = checks.NARROW_TOLERANCE if narrow else checks.FP32_TOLERANCE
        self.reduction_tolerance = max(self.tolerance, checks.FP32_REDUCTION_TOLERANCE)

    @property
    def values(self) -> Array:
        """The features as the op sees them, for the reference."""
        return exact(self.drawn.to(self.dtype))

    def put(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self.device)

    def wrapped(self) -> tuple[Sparse]:
        return (self.backend.tensor(self.feats, self.coords, self.range),)

    def uniform(self, *shape: int, bound: float) -> Tensor:
        drawn = (2 * torch.rand(shape, generator=self.generator) - 1) * bound
        return drawn.to(self.device, self.dtype)

    def weight(self, taps: int, c_in: int | None = None, c_out: int | None = None) -> Tensor:
        c_in = c_in or self.channels
        return self.uniform(taps, c_in, c_out or self.channels, bound=(taps * c_in) ** -0.5)

    def traffic(self, rows: float) -> int:
        """The bytes of that many rows of features."""
        return round(rows * self.channels * self.feats.element_size())

    def reference_map(self, mapping: Mapped) -> reference.Map:
        key = (self.voxels, mapping)
        found = _maps.get(key) or reference.kernel_map(
            self.reference_map(Mapped(HALVING)).out_coords if mapping.from_pooled else self.cells,
            mapping.geometry,
            transposed=mapping.transposed,
            target=self.cells if mapping.onto_layout else None,
            spatial_range=self.range,
        )
        _sizes[key] = MapSize(found.edges, len(found.out_coords))
        if found.edges <= MAX_KEPT_EDGES:
            _maps[key] = found
            if len(_maps) > KEPT_MAPS:
                del _maps[next(iter(_maps))]
        return found

    def map_size(self, mapping: Mapped) -> MapSize:
        if (self.voxels, mapping) not in _sizes:
            self.reference_map(mapping)
        return _sizes[self.voxels, mapping]

    def is_sparse(
        self,
        coords: Array,
        feats: Array,
        ordered: bool = True,
        dtype: torch.dtype | None = None,
        tolerance: float | None = None,
    ) -> Verify:
        """`ordered` is false for generated voxels, which a library may list in any order."""

        def verify(output: Sparse) -> None:
            out_feats, out_coords = self.backend.parts(output)
            if out_feats.dtype != (dtype or self.dtype) or len(out_feats) != len(out_coords):
                raise WrongOutput(
                    f"the output has {len(out_feats):,} rows of {out_feats.dtype} for {len(out_coords):,} "
                    f"voxels, and should have a row of {dtype or self.dtype} for each"
                )
            rows = checks.matching_rows(checks.as_array(out_coords), coords, ordered)
            checks.require_values(checks.as_array(out_feats)[rows], feats, tolerance or self.tolerance)

        return verify

    def is_array(self, expected: Array, tolerance: float | None = None) -> Verify:
        """Integers must be equal."""
        allowed = (tolerance or self.tolerance) if expected.dtype.kind == "f" else 0
        return lambda output: checks.require_values(checks.as_array(output), expected, allowed)


def exact(tensor: Tensor) -> Array:
    return checks.as_array(tensor).astype(np.float64)


SETUPS: dict[str, Callable[[Scene], Work]] = {}


def case(setup: Callable[[Scene], Work]) -> Callable[[Scene], Work]:
    """Registers a function as the set-up of the op that it is named after."""
    SETUPS[setup.__name__] = setup
    return setup
