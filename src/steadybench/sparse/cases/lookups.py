"""The groups `hash`, `dense` and `kmap`: ops that find rows by their coordinates."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import torch

from steadybench.errors import SkipCase, WrongOutput
from steadybench.measure.memory import require_memory
from steadybench.sparse import checks, reference
from steadybench.sparse.cases.scene import HALVING, Mapped, Scene, Verify, Work, case, exact
from steadybench.sparse.geometry import Geometry
from steadybench.sparse.reference import Array

COUNT_BINS = 4096
MAX_DENSE_VALUES = 256_000_000  # 1 GB in fp32
POINTS_PER_VOXEL = 4
CORNERS = 8
# Exact in float32 while a cell's number is below 2**22. Beyond, the reference sees the same rounding.
POINT_OFFSET = 0.25


@case
def sphash(scene: Scene) -> Work:
    return Work(
        lambda: (scene.coords,),
        scene.backend.op("sphash"),
        lambda: scene.is_array(reference.voxel_hash(scene.cells)),
        lambda: {"bytes": scene.n * (16 + 8)},
    )


@case
def kernel_sphash_k27(scene: Scene) -> Work:
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=3)), np.int32)
    arguments = (scene.coords, scene.put(offsets))
    moves = np.pad(offsets, ((0, 0), (1, 0)))
    return Work(
        lambda: arguments,
        scene.backend.op("sphash"),
        lambda: scene.is_array(np.stack([reference.voxel_hash(scene.cells + move) for move in moves])),
        lambda: {
            "kernel_volume": len(offsets),
            "channels_out": None,
            "bytes": scene.n * (16 + 8 * len(offsets)),
        },
        result=lambda hashes: hashes.t(),
    )


@case
def sphashquery_self(scene: Scene) -> Work:
    hash_voxels, query = scene.backend.op("sphash"), scene.backend.op("sphashquery")

    def run(coords: torch.Tensor) -> Any:
        hashes = hash_voxels(coords)
        return query(hashes, hashes)

    def expect() -> Verify:
        hashes = reference.voxel_hash(scene.cells)

        def verify(output: torch.Tensor) -> None:
            # Two voxels can share a hash, and then either position is right.
            found = checks.as_array(output)
            if found.shape != hashes.shape or found.min() < 0 or found.max() >= scene.n:
                raise WrongOutput("the output does not give a position for every query")
            checks.require_values(hashes[found], hashes, 0, "the hash at each position found")

        return verify

    return Work(lambda: (scene.coords,), run, expect)


@case
def spcount_mod4096(scene: Scene) -> Work:
    arguments = (scene.put(np.arange(scene.n, dtype=np.int32) % COUNT_BINS), COUNT_BINS)
    laps, rest = divmod(scene.n, COUNT_BINS)
    return Work(
        lambda: arguments,
        scene.backend.op("spcount"),
        lambda: scene.is_array(laps + (np.arange(COUNT_BINS) < rest)),
        lambda: {"bytes": 4 * (scene.n + COUNT_BINS)},
    )


@case
def to_dense_forward(scene: Scene) -> Work:
    to_dense, shape = scene.backend.op("to_dense"), (*scene.range, scene.channels)
    if math.prod(shape) > MAX_DENSE_VALUES:
        raise SkipCase(f"the dense array would hold {math.prod(shape):,} values, over {MAX_DENSE_VALUES:,}")
    cells = math.prod(scene.range)
    require_memory(2 * scene.traffic(cells), scene.backend.device)

    def verify(output: torch.Tensor) -> None:
        dense, values = checks.as_array(output), scene.values
        if dense.shape != shape:
            raise WrongOutput(f"the output has shape {dense.shape}, and should have {shape}")
        checks.require_values(dense[tuple(scene.cells.T)], values, 0)
        if np.count_nonzero(dense) != np.count_nonzero(values):
            raise WrongOutput("the output is not 0 in every cell that has no voxel")

    counts = {"flops": 0, "bytes": scene.traffic(scene.n + cells)}
    return Work(scene.wrapped, to_dense, lambda: verify, lambda: counts, lambda dense: dense.flatten(0, 3))


@case
def spvoxelize_forward(scene: Scene) -> Work:
    voxelize, count = scene.backend.op("spvoxelize"), scene.backend.op("spcount")
    bins = max(1, scene.n // POINTS_PER_VOXEL)
    indices = np.arange(scene.n, dtype=np.int32) % bins
    arguments = (scene.feats, scene.put(indices))
    return Work(
        lambda: arguments,
        lambda feats, rows: voxelize(feats, rows, count(rows, bins)),
        lambda: scene.is_array(reference.mean_by_index(scene.values, indices, bins)),
        lambda: {"points": scene.n, "flops": scene.feats.numel(), "bytes": scene.traffic(scene.n + bins)},
    )


def _corner_rows(scene: Scene, lowest: int) -> Array:
    shape = (scene.n, CORNERS)
    return checks.as_array(
        torch.randint(lowest, scene.n, shape, generator=scene.generator, dtype=torch.int32)
    )


@case
def spdevoxelize_forward(scene: Scene) -> Work:
    rows = _corner_rows(scene, lowest=0)
    shares = torch.rand(rows.shape, generator=scene.generator)
    weights = (shares / shares.sum(1, keepdim=True)).to(scene.device, scene.dtype)
    arguments = (scene.feats, scene.put(rows), weights)
    flops = 2 * CORNERS * scene.feats.numel()
    return Work(
        lambda: arguments,
        scene.backend.op("spdevoxelize"),
        lambda: scene.is_array(reference.weighted_rows(scene.values, rows, exact(weights))),
        lambda: {"points": scene.n, "flops": flops, "bytes": scene.traffic(2 * scene.n)},
    )


@case
def calc_ti_weights(scene: Scene) -> Work:
    rows = _corner_rows(scene, lowest=-1)
    points = (scene.cells[:, 1:] + POINT_OFFSET).astype(np.float32)
    arguments = (scene.put(points), scene.put(rows))
    return Work(
        lambda: arguments,
        scene.backend.op("calc_ti_weights"),
        lambda: scene.is_array(reference.trilinear_weights(points.astype(np.float64), rows)),
        lambda: {"points": scene.n, "bytes": 4 * scene.n * (3 + 2 * CORNERS)},
    )


def _resampling(scene: Scene, name: str, extent: tuple[int, ...], transposed: bool) -> Work:
    def expect() -> Verify:
        cells = reference.kernel_map(scene.cells, HALVING, transposed=transposed).out_coords

        def verify(output: torch.Tensor) -> None:
            checks.matching_rows(checks.as_array(output), cells, ordered=False)

        return verify

    counts = {"channels_out": None, "elements": None}  # the output is voxels without features
    return Work(lambda: (scene.coords, extent), scene.backend.op(name), expect, lambda: counts)


@case
def spdownsample_stride2_k2(scene: Scene) -> Work:
    return _resampling(scene, "downsample", scene.range, transposed=False)


@case
def spupsample_generative_stride2_k2(scene: Scene) -> Work:
    doubled = (scene.range[0], *(2 * extent for extent in scene.range[1:]))
    return _resampling(scene, "upsample", doubled, transposed=True)


@case
def submanifold_map(scene: Scene) -> Work:
    builder = scene.backend.map_builder(scene.dataflow)
    mapping = Mapped(Geometry.submanifold(3), onto_layout=True)

    def expect() -> Verify:
        pairs = scene.reference_map(mapping).triples()
        return lambda found: checks.require_pairs(
            np.stack([checks.as_array(column) for column in builder.read(found)], axis=1), pairs
        )

    def counts() -> dict[str, int]:
        return {**scene.map_size(mapping)._asdict(), "kernel_volume": mapping.geometry.taps}

    return Work(scene.wrapped, builder.build, expect, counts, result=lambda found: None)
