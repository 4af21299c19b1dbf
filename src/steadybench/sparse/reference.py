"""What each op must return, in NumPy and float64.

This shares no code and no method with the ops that it checks: voxels are compared as byte
strings, not as packed keys, and every map is found by walking out from the inputs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from steadybench.sparse.geometry import INT32_MAX, INT32_MIN, Geometry

Array = np.ndarray

# Sums are float64 within a block of output rows and are then stored as float32, which rounds far
# below any tolerance and halves the memory of an output with millions of rows.
BLOCK_ROWS = 1 << 18
# OpenBLAS wakes its threads for a product of more multiplications than this. They would then spin
# beside torch's for a tenth of a second, which is just when the checked point is timed.
ONE_THREAD_PRODUCT = 1 << 18


def _pieces(rows: int, multiplications_per_row: int) -> Iterator[slice]:
    step = max(1, ONE_THREAD_PRODUCT // multiplications_per_row)
    return (slice(start, start + step) for start in range(0, rows, step))


def product(rows: Array, matrix: Array) -> Array:
    out = np.empty((len(rows), matrix.shape[1]))
    for piece in _pieces(len(rows), matrix.size):
        out[piece] = rows[piece] @ matrix
    return out


def voxel_names(coords: Array) -> Array:
    """Byte strings that sort as the voxels do."""
    return np.ascontiguousarray(coords.astype(np.int64) - INT32_MIN, ">u4").view("S16").ravel()


def positions(coords: Array, queries: Array) -> Array:
    """The row of `coords` that equals each query, or -1."""
    return _Directory(coords).find(queries)


def distinct(coords: Array) -> Array:
    return coords[np.unique(voxel_names(coords), return_index=True)[1]]


class _Directory:
    def __init__(self, coords: Array) -> None:
        names = voxel_names(coords)
        self.order = np.argsort(names, kind="stable")
        self.names = names[self.order]

    def find(self, queries: Array) -> Array:
        if len(self.names) == 0:
            return np.full(len(queries), -1)
        wanted = voxel_names(queries)
        at = np.searchsorted(self.names, wanted).clip(max=len(self.names) - 1)
        fits = ((queries >= INT32_MIN) & (queries <= INT32_MAX)).all(1)
        return np.where(fits & (self.names[at] == wanted), self.order[at], -1)


@dataclass(frozen=True)
class Map:
    out_coords: Array
    by_tap: list[tuple[Array, Array]]  # input rows and output rows, by ascending output row

    @property
    def edges(self) -> int:
        return sum(len(ins) for ins, _ in self.by_tap)

    def triples(self) -> Array:
        """(tap, output row, input row) for every pair, sorted."""
        parts = [np.stack([0 * ins + tap, outs, ins], 1) for tap, (ins, outs) in enumerate(self.by_tap)]
        return np.concatenate(parts)


def _reached(coords: Array, geometry: Geometry, transposed: bool) -> Iterator[tuple[Array, Array]]:
    """For each tap, the input rows that it takes somewhere, and where."""
    stride, padding, dilation = map(np.array, (geometry.stride, geometry.padding, geometry.dilation))
    for tap in itertools.product(*map(range, geometry.kernel_size)):
        shift = np.array(tap) * dilation - padding
        cells, rows = coords.astype(np.int64), np.arange(len(coords))
        if transposed:
            cells[:, 1:] = cells[:, 1:] * stride + shift
        else:
            cells[:, 1:], remainder = np.divmod(cells[:, 1:] - shift, stride)
            rows = rows[~remainder.any(1)]
        yield rows, cells[rows]


def kernel_map(
    coords: Array,
    geometry: Geometry,
    *,
    transposed: bool = False,
    target: Array | None = None,
    spatial_range: tuple[int, ...] | None = None,
) -> Map:
    """The map onto `target`, or else onto the voxels reached: within the range, if it is forward."""
    if target is None:
        cells = np.concatenate([c.astype(np.int32) for _, c in _reached(coords, geometry, transposed)])
        if spatial_range is not None and not transposed:
            k, s, p, d = np.array(geometry.axes()).T
            last = (np.array(spatial_range[1:]) + 2 * p - d * (k - 1) - 1) // s
            cells = cells[((cells[:, 1:] >= 0) & (cells[:, 1:] <= last)).all(1)]
        target = distinct(cells)
    directory = _Directory(target)
    by_tap = []
    for ins, cells in _reached(coords, geometry, transposed):
        outs = directory.find(cells)
        kept = np.argsort(outs)[np.count_nonzero(outs < 0) :]
        by_tap.append((ins[kept], outs[kept]))
    return Map(target, by_tap)


def convolve(found: Map, feats: Array, weight: Array) -> Array:
    out = np.empty((len(found.out_coords), weight.shape[2]), np.float32)
    for start in range(0, len(out), BLOCK_ROWS):
        block = np.zeros(out[start : start + BLOCK_ROWS].shape)
        for (ins, outs), matrix in zip(found.by_tap, weight.astype(np.float64), strict=True):
            span = slice(*np.searchsorted(outs, [start, start + BLOCK_ROWS]))
            block[outs[span] - start] += product(feats[ins[span]], matrix)
        out[start : start + BLOCK_ROWS] = block
    return out


def normalized_convolve(found: Map, feats: Array, weight: Array) -> Array:
    energy = convolve(found, np.ones_like(feats), weight.astype(np.float64) ** 2)
    return convolve(found, feats, weight) / np.sqrt(energy + 1e-8)


def gradients(found: Map, feats: Array, weight: Array, grad: Array) -> tuple[Array, Array]:
    """Of sum(convolution * grad), for the features and for the weights."""
    for_feats, for_weight = np.zeros(feats.shape), np.zeros(weight.shape)
    for tap, (ins, outs) in enumerate(found.by_tap):
        rows = grad[outs].astype(np.float64)
        for_feats[ins] += product(rows, weight[tap].T)
        for piece in _pieces(len(rows), weight[tap].size):
            for_weight[tap] += feats[ins[piece]].T @ rows[piece]
    return for_feats, for_weight


def weighted_mean(found: Map, feats: Array, tap_weights: Array | None = None) -> Array:
    """Over each output's pairs; 0 where it has none."""
    shares = np.ones(len(found.by_tap)) if tap_weights is None else tap_weights
    total = np.zeros((len(found.out_coords), feats.shape[1]))
    divisor = np.zeros((len(total), 1))
    for (ins, outs), share in zip(found.by_tap, shares, strict=True):
        total[outs] += share * feats[ins]
        divisor[outs] += share
    return np.divide(total, divisor, out=total, where=divisor > 0)


def trilinear_tap_weights(stride: int) -> Array:
    line = 1 - np.abs(np.arange(1 - stride, stride)) / stride
    return np.einsum("i,j,k->ijk", line, line, line).ravel()


def look_up(coords: Array, feats: Array, queries: Array) -> Array:
    """The features at each queried voxel; 0 where there is none."""
    rows = positions(coords, queries)
    return np.where(rows[:, None] >= 0, feats[rows], 0.0)


def by_batch(coords: Array, feats: Array) -> list[Array]:
    return [feats[coords[:, 0] == batch] for batch in range(coords[:, 0].max() + 1)]


def group_norm(coords: Array, feats: Array, groups: int) -> Array:
    out = np.empty(feats.shape)
    for batch, part in enumerate(by_batch(coords, feats)):
        cut = part.reshape(len(part), groups, -1)
        mean, variance = cut.mean((0, 2), keepdims=True), cut.var((0, 2), keepdims=True)
        out[coords[:, 0] == batch] = ((cut - mean) / np.sqrt(variance + 1e-5)).reshape(part.shape)
    return out


def fresh_batch_norm(feats: Array) -> Array:
    """In eval mode and its initial state: mean 0, variance 1."""
    return feats / math.sqrt(1 + 1e-5)


def relu(values: Array) -> Array:
    return np.maximum(values, 0)


def silu(values: Array) -> Array:
    return values / (1 + np.exp(-values))


def leaky_relu(values: Array, slope: float) -> Array:
    return np.where(values < 0, slope * values, values)


def gelu(values: Array) -> Array:
    erf = np.fromiter(map(math.erf, (values / math.sqrt(2)).flat), float).reshape(values.shape)
    return values * (1 + erf) / 2


def voxel_hash(coords: Array) -> Array:
    state = np.full(len(coords), 14695981039346656037, np.uint64)
    for column in coords.astype(np.uint32).T:
        state = (state ^ column) * np.uint64(1099511628211)
    return state.view(np.int64)


def mean_by_index(feats: Array, indices: Array, bins: int) -> Array:
    sums = np.stack([np.bincount(indices, column, bins) for column in feats.T], axis=1)
    return sums / np.bincount(indices, minlength=bins).clip(min=1)[:, None]


def weighted_rows(feats: Array, indices: Array, weights: Array) -> Array:
    out = np.zeros((len(indices), feats.shape[1]))
    for rows, shares in zip(indices.T, weights.T, strict=True):
        out += np.where(rows < 0, 0, shares)[:, None] * feats[rows]
    return out


def trilinear_weights(points: Array, indices: Array) -> Array:
    corners = np.floor(points)[:, None] + np.array(list(itertools.product((0, 1), repeat=3)))
    weights = np.where(indices == -1, 0, (1 - np.abs(points[:, None] - corners)).prod(2))
    return weights / (weights.sum(1, keepdims=True) + 1e-8)
