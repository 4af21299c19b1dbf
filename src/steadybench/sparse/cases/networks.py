"""Pointwise layers, the small networks made of them, and upsampling."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from steadybench.errors import SkipCase
from steadybench.sparse import reference
from steadybench.sparse.cases.convolutions import require_whole_window
from steadybench.sparse.cases.scene import HALVING, SETUPS, Counts, Mapped, Scene, Verify, Work, case, exact
from steadybench.sparse.cases.tensors import on_features
from steadybench.sparse.geometry import Geometry
from steadybench.sparse.reference import Array

CHAIN_SLOPE = 0.01


def _pointwise(
    scene: Scene, c_in: int, with_bias: bool
) -> tuple[Callable[[Any], Any], Callable[[Array], Array]]:
    """A layer, and its reference."""
    weight = scene.weight(1, c_in)
    bias = scene.uniform(scene.channels, bound=c_in**-0.5) if with_bias else None
    matrix, shift = exact(weight)[0], 0 if bias is None else exact(bias)
    return scene.backend.pointwise(weight, bias), lambda values: reference.product(values, matrix) + shift


def _products(scene: Scene, square_layers: int, rows_out: int) -> Callable[[], Counts]:
    """The work of that many C x C layers, were nothing between them written to memory."""
    flops = square_layers * 2 * scene.n * scene.channels**2
    return lambda: {
        "flops": flops,
        "bytes": scene.traffic(scene.n + rows_out + square_layers * scene.channels),
    }


@case
def conv1x1_matmul(scene: Scene) -> Work:
    layer, expected = _pointwise(scene, scene.channels, with_bias=False)
    return Work(
        scene.wrapped,
        layer,
        lambda: scene.is_sparse(scene.cells, expected(scene.values)),
        _products(scene, 1, scene.n),
    )


@case
def classifier(scene: Scene) -> Work:
    op = scene.backend.op
    pool, norm, relu = op("global_avg_pool"), op("batch_norm")(scene.feats), op("relu")()
    stem, expected_stem = _pointwise(scene, scene.channels, with_bias=True)
    head = scene.weight(1, c_out=max(2, scene.channels // 2))[0]
    bias = scene.uniform(head.shape[1], bound=scene.channels**-0.5)

    def expect() -> Verify:
        hidden = reference.relu(reference.fresh_batch_norm(expected_stem(scene.values)))
        pooled = np.stack([part.mean(0) for part in reference.by_batch(scene.cells, hidden)])
        return scene.is_array(pooled @ exact(head) + exact(bias), scene.reduction_tolerance)

    return Work(
        scene.wrapped,
        lambda x: torch.addmm(bias, pool(relu(norm(stem(x)))), head),
        expect,
        _products(scene, 1, 0),
    )


def _residual(scene: Scene, op: str, expected_join: Callable[[Array, Array], Array], width: int) -> Work:
    join = scene.backend.op(op)
    left, expected_left = _pointwise(scene, scene.channels, with_bias=False)
    right, expected_right = _pointwise(scene, scene.channels, with_bias=False)
    tail, expected_tail = _pointwise(scene, width * scene.channels, with_bias=True)

    def expect() -> Verify:
        joined = expected_join(expected_left(scene.values), expected_right(scene.values))
        return scene.is_sparse(scene.cells, expected_tail(joined))

    return Work(
        scene.wrapped, lambda x: tail(join(left(x), right(x))), expect, _products(scene, 2 + width, scene.n)
    )


@case
def sparse_residual_add_module(scene: Scene) -> Work:
    return _residual(scene, "add_aligned", np.add, width=1)


@case
def sparse_residual_cat_module(scene: Scene) -> Work:
    return _residual(scene, "concatenate", lambda a, b: np.hstack([a, b]), width=2)


@case
def activation_chain_module(scene: Scene) -> Work:
    op = scene.backend.op
    relu, silu, leaky, gelu = op("relu")(), op("silu")(), op("leaky_relu")(CHAIN_SLOPE), op("gelu")()
    return on_features(
        scene,
        lambda x: gelu(leaky(silu(relu(x)))),
        lambda values: reference.gelu(
            reference.leaky_relu(reference.silu(reference.relu(values)), CHAIN_SLOPE)
        ),
    )


def upsampling(op: str, onto_layout: bool, scene: Scene) -> Work:
    """By 2, from the layout's average pooling."""
    upsample, backend = scene.backend.op(op), scene.backend
    require_whole_window(scene, HALVING, "the pooled source")
    pooling = scene.reference_map(Mapped(HALVING))
    source = pooling.out_coords
    if len(source) == 0:
        raise SkipCase("the pooled source has no voxels: every input lies past the last whole window")
    pooled = scene.put(reference.weighted_mean(pooling, scene.values)).to(scene.dtype)
    arrays = (pooled, scene.put(source), (scene.range[0], *(extent // 2 for extent in scene.range[1:])))
    trilinear = op == "trilinear_upsample"
    geometry = Geometry.trilinear(2) if trilinear else HALVING
    mapping = Mapped(geometry, transposed=True, onto_layout=onto_layout, from_pooled=True)

    def prepare() -> tuple[Any, ...]:
        x = backend.tensor(*arrays, stride=2)
        return (x, backend.target(x, scene.feats, scene.coords, scene.range)) if onto_layout else (x,)

    def expect() -> Verify:
        found = scene.reference_map(mapping)
        shares = reference.trilinear_tap_weights(2) if trilinear else None
        out = reference.weighted_mean(found, exact(pooled), shares)
        return scene.is_sparse(found.out_coords, out, ordered=onto_layout)

    def counts() -> Counts:
        edges, n_out = scene.map_size(mapping)
        return {
            "n_in": len(source),
            "edges": edges,
            "kernel_volume": geometry.taps,
            "flops": (2 if trilinear else 1) * edges * scene.channels,
            "bytes": scene.traffic(len(source) + n_out),
        }

    return Work(prepare, upsample, expect, counts)


SETUPS.update(
    pool_transpose_generated=partial(upsampling, "pool_transpose", False),
    pool_transpose_target=partial(upsampling, "pool_transpose", True),
    trilinear_upsample_generated=partial(upsampling, "trilinear_upsample", False),
    trilinear_upsample_target=partial(upsampling, "trilinear_upsample", True),
)
