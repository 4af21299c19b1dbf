"""Kernel maps: choose the dataflow, build the map once, and keep it with the voxels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TypeAlias

from torch import Tensor

from steadybench.sparse import pairs, tuned
from steadybench.sparse.dataflows import PORTABLE_DATAFLOWS, Plan
from steadybench.sparse.geometry import Geometry, Range
from steadybench.sparse.tensor import MapCache, SparseTensor, as_coords

TUNED = "tuned"
FALLBACK = "gather_scatter"

Target: TypeAlias = Tensor | SparseTensor | None


@dataclass(frozen=True, eq=False)
class KernelMap:
    """A plan, and the voxels that it writes."""

    plan: Plan
    out_coords: Tensor
    out_range: Range | None
    out_stride: tuple[int, ...]
    # Kept here so that the layers after this one stay hot too.
    out_maps: MapCache = field(default_factory=MapCache)

    def output(self, feats: Tensor, target: Target = None) -> SparseTensor:
        if isinstance(target, SparseTensor):
            return target.with_feats(feats)
        return SparseTensor(feats, self.out_coords, self.out_range, self.out_stride, maps=self.out_maps)


def default_dataflow(feats: Tensor) -> str:
    """The dataflow that an op on these features takes when it is not told one."""
    return FALLBACK if tuned.why_not(feats) else TUNED


def kernel_map(
    x: SparseTensor,
    geometry: Geometry,
    *,
    transposed: bool = False,
    target: Target = None,
    dataflow: str | None = None,
) -> KernelMap:
    """The map from `x` onto `target`, or onto generated voxels, from the cache if it is there."""
    name = dataflow or default_dataflow(x.feats)
    onto = target.coords if isinstance(target, SparseTensor) else target
    sources = (x.coords,) if onto is None else (x.coords, onto)
    key = (geometry, transposed, onto is None, onto is x.coords, name, x.spatial_range, x.stride)
    return x.maps.get(
        key,
        sources,
        lambda: build_kernel_map(x, geometry, transposed=transposed, target=onto, dataflow=name),
    )


def build_kernel_map(
    x: SparseTensor,
    geometry: Geometry,
    *,
    transposed: bool = False,
    target: Tensor | None = None,
    dataflow: str | None = None,
) -> KernelMap:
    """Build a map afresh. With `x.coords` as the target and a centred kernel it is submanifold."""
    name = dataflow or default_dataflow(x.feats)
    if name != TUNED and name not in PORTABLE_DATAFLOWS:
        known = ", ".join([TUNED, *PORTABLE_DATAFLOWS])
        raise ValueError(f"unknown dataflow {name!r}; choose one of {known}")
    if name == TUNED and (reason := tuned.why_not(x.feats)):
        raise ValueError(f"the tuned dataflow cannot run: {reason}")

    out_range = geometry.output_range(x.spatial_range, transposed)
    if target is None:
        plan, out_coords = _generate(x.coords, geometry, transposed, out_range, name)
    else:
        out_coords = as_coords(target, "target_coords").to(x.coords.device)
        plan = _match(x.coords, out_coords, geometry, transposed, name)
    return KernelMap(plan, out_coords, out_range, geometry.output_stride(x.stride, transposed))


def _generate(
    coords: Tensor, geometry: Geometry, transposed: bool, out_range: Range | None, dataflow: str
) -> tuple[Plan, Tensor]:
    clip = None if transposed else out_range
    if dataflow == TUNED:
        try:
            return tuned.generate(coords, geometry, transposed, clip)
        except tuned.KeysTooWide:
            dataflow = FALLBACK
    found, out_coords = pairs.generate(coords, geometry, transposed, clip)
    return PORTABLE_DATAFLOWS[dataflow](found), out_coords


def _match(coords: Tensor, target: Tensor, geometry: Geometry, transposed: bool, dataflow: str) -> Plan:
    # A transposed map is the forward map from the target onto the input, read the other way.
    coarse, fine = (coords, target) if transposed else (target, coords)
    if dataflow == TUNED:
        try:
            plan = tuned.match(coarse, fine, geometry)
            return plan.reverse if transposed else plan
        except tuned.KeysTooWide:
            dataflow = FALLBACK
    found = pairs.match(coarse, fine, geometry)
    return PORTABLE_DATAFLOWS[dataflow](found.swapped() if transposed else found)
