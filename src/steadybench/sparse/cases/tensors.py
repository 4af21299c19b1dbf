"""The group `tensor`: making tensors, choosing rows, and ops on the features alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from steadybench.sparse import reference
from steadybench.sparse.cases.scene import Scene, Verify, Work, case
from steadybench.sparse.reference import Array

LEAKY_SLOPE = 0.1
MAX_NORM_GROUPS = 8


def _unchanged(scene: Scene) -> Callable[[], Verify]:
    return lambda: scene.is_sparse(scene.cells, scene.values)


def _no_values() -> dict[str, None]:
    return {"elements": None}  # the op hands the features on without touching them


@case
def sparse_tensor_construct(scene: Scene) -> Work:
    arrays = (scene.feats, scene.coords, scene.range)
    return Work(lambda: arrays, scene.backend.tensor, _unchanged(scene), _no_values)


@case
def sparse_tensor_to_device_noop(scene: Scene) -> Work:
    move, device = scene.backend.op("to_device"), scene.feats.device
    return Work(scene.wrapped, lambda x: move(x, device), _unchanged(scene), _no_values)


@case
def mean_duplicates(scene: Scene) -> Work:
    # The copies differ, so that keeping one of them does not pass for their mean.
    arrays = (torch.cat([scene.feats, scene.feats / 2]), torch.cat([scene.coords] * 2), scene.range)
    return Work(
        lambda: arrays,
        scene.backend.op("merge_duplicates"),
        lambda: scene.is_sparse(scene.cells, 0.75 * scene.values),
        lambda: {"n_in": 2 * scene.n, "bytes": scene.traffic(3 * scene.n)},
    )


@case
def sparse_tensor_half(scene: Scene) -> Work:
    single = scene.drawn.to(scene.device, copy=True)  # whatever the dtype, so that there is work to do
    return Work(
        lambda: (scene.backend.tensor(single, scene.coords, scene.range),),
        scene.backend.op("half"),
        lambda: scene.is_sparse(scene.cells, scene.drawn.numpy().astype(np.float16), dtype=torch.float16),
        lambda: {"flops": 0, "bytes": single.numel() * (4 + 2)},
    )


def _with_twin(scene: Scene, scale: float, shift: int) -> tuple[Callable[[], tuple[Any, ...]], Array]:
    """Wraps the input and a scaled copy moved along x. Also returns the copy's voxels."""
    cells = scene.cells + np.array([0, shift, 0, 0], np.int32)
    feats, coords = scene.feats * scale, scene.put(cells)
    extent, wrap = (scene.range[0], scene.range[1] + shift, *scene.range[2:]), scene.backend.tensor
    return lambda: (wrap(scene.feats, scene.coords, extent), wrap(feats, coords, extent)), cells


@case
def cat_features(scene: Scene) -> Work:
    return Work(
        _with_twin(scene, 0.5, 0)[0],
        scene.backend.op("concatenate"),
        lambda: scene.is_sparse(scene.cells, np.hstack([scene.values, 0.5 * scene.values])),
        lambda: {"flops": 0, "bytes": scene.traffic(4 * scene.n)},
    )


@case
def generative_add_overlap(scene: Scene) -> Work:
    return Work(
        _with_twin(scene, 0.5, 0)[0],
        scene.backend.op("add"),
        lambda: scene.is_sparse(scene.cells, 1.5 * scene.values, ordered=False),
        lambda: {"flops": scene.feats.numel(), "bytes": scene.traffic(3 * scene.n)},
    )


@case
def generative_add_shifted(scene: Scene) -> Work:
    prepare, shifted = _with_twin(scene, 0.25, 1)

    def expect() -> Verify:
        union = reference.distinct(np.concatenate([scene.cells, shifted]))
        own, twins = (reference.look_up(cells, scene.values, union) for cells in (scene.cells, shifted))
        return scene.is_sparse(union, own + 0.25 * twins, ordered=False)

    return Work(prepare, scene.backend.op("add"), expect)


@case
def sparse_reindex(scene: Scene) -> Work:
    prepare, shifted = _with_twin(scene, 0.25, 1)
    return Work(
        prepare,
        scene.backend.op("reindex"),
        lambda: scene.is_sparse(shifted, reference.look_up(scene.cells, scene.values, shifted)),
    )


@case
def prune_mask(scene: Scene) -> Work:
    prune, mask = scene.backend.op("prune"), scene.put(np.arange(scene.n) % 2 == 0)
    return Work(
        scene.wrapped, lambda x: prune(x, mask), lambda: scene.is_sparse(scene.cells[::2], scene.values[::2])
    )


@case
def crop_center_half(scene: Scene) -> Work:
    crop = scene.backend.op("crop")
    low = tuple(extent // 4 for extent in scene.range[1:])
    high = tuple(extent // 4 + max(1, extent // 2) for extent in scene.range[1:])

    def expect() -> Verify:
        inside = ((scene.cells[:, 1:] >= low) & (scene.cells[:, 1:] < high)).all(1)
        return scene.is_sparse(scene.cells[inside], scene.values[inside])

    return Work(scene.wrapped, lambda x: crop(x, low, high), expect)


def _global_pool(scene: Scene, name: str, reduce: Callable[..., Array]) -> Work:
    def expect() -> Verify:
        rows = [reduce(part, axis=0) for part in reference.by_batch(scene.cells, scene.values)]
        return scene.is_array(np.stack(rows), scene.reduction_tolerance)

    counts = {"flops": scene.feats.numel(), "bytes": scene.traffic(scene.n)}
    return Work(scene.wrapped, scene.backend.op(name), expect, lambda: counts)


@case
def global_avg_pool(scene: Scene) -> Work:
    return _global_pool(scene, "global_avg_pool", np.mean)


@case
def global_max_pool(scene: Scene) -> Work:
    return _global_pool(scene, "global_max_pool", np.max)


def on_features(scene: Scene, layer: Callable[[Any], Any], expected: Callable[[Array], Array]) -> Work:
    return Work(
        scene.wrapped,
        layer,
        lambda: scene.is_sparse(scene.cells, expected(scene.values)),
        lambda: {"bytes": scene.traffic(2 * scene.n)},
    )


@case
def relu(scene: Scene) -> Work:
    return on_features(scene, scene.backend.op("relu")(), reference.relu)


@case
def silu(scene: Scene) -> Work:
    return on_features(scene, scene.backend.op("silu")(), reference.silu)


@case
def leaky_relu(scene: Scene) -> Work:
    layer = scene.backend.op("leaky_relu")(LEAKY_SLOPE)
    return on_features(scene, layer, lambda values: reference.leaky_relu(values, LEAKY_SLOPE))


@case
def batch_norm_module(scene: Scene) -> Work:
    return on_features(scene, scene.backend.op("batch_norm")(scene.feats), reference.fresh_batch_norm)


@case
def group_norm_module(scene: Scene) -> Work:
    groups = max(count for count in range(1, MAX_NORM_GROUPS + 1) if scene.channels % count == 0)
    layer = scene.backend.op("group_norm")(scene.feats, groups)
    return on_features(scene, layer, lambda values: reference.group_norm(scene.cells, values, groups))
