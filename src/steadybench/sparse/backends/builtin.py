"""Our own ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from steadybench.measure.devices import Device
from steadybench.sparse import ops, tuned
from steadybench.sparse.backends.base import Adapter, Convolution, Layer, MapBuilder
from steadybench.sparse.geometry import Geometry, Range
from steadybench.sparse.kernel_map import KernelMap, build_kernel_map, default_dataflow
from steadybench.sparse.tensor import SparseTensor

Op = Callable[[SparseTensor], SparseTensor]


class Builtin(Adapter):
    name = "builtin"

    def __init__(self, device: Device, settings: Mapping[str, Any]) -> None:
        super().__init__(device, settings)
        self.functions = {
            "to_device": SparseTensor.to,
            "half": SparseTensor.half,
            "merge_duplicates": lambda feats, coords, extent: ops.merge_duplicates(
                SparseTensor(feats, coords, extent)
            ),
            "concatenate": ops.concatenate,
            "add": ops.add,
            "add_aligned": ops.add,  # for two tensors that are known to list the same voxels
            "reindex": ops.reindex,
            "prune": ops.prune,
            "crop": ops.crop,
            "global_avg_pool": ops.global_avg_pool,
            "global_max_pool": ops.global_max_pool,
            # These six make a layer. The norms take features that show the channels, dtype and device.
            "relu": lambda: ops.relu,
            "silu": lambda: ops.silu,
            "gelu": lambda: ops.gelu,
            "leaky_relu": lambda slope: partial(ops.leaky_relu, slope=slope),
            "batch_norm": _batch_norm,
            "group_norm": _group_norm,
            "sphash": ops.sphash,
            "sphashquery": ops.sphashquery,
            "spcount": ops.spcount,
            "to_dense": ops.to_dense,
            "spvoxelize": ops.spvoxelize,
            "spdevoxelize": ops.spdevoxelize,
            "calc_ti_weights": ops.calc_ti_weights,
            # These all change the level by a factor of 2.
            "downsample": lambda coords, extent: ops.downsample(coords),
            "upsample": lambda coords, extent: ops.upsample(coords),
            "pool_transpose": lambda x, target=None: ops.pool_transpose(x, target_coords=target),
            "trilinear_upsample": lambda x, target=None: ops.trilinear_upsample(x, target_coords=target),
        }

    def tensor(self, feats: Tensor, coords: Tensor, spatial_range: Range, stride: int = 1) -> SparseTensor:
        return SparseTensor(feats, coords, spatial_range, stride)

    def default_dataflow(self, feats: Tensor) -> str:
        return default_dataflow(feats)

    def note_on_default(self, feats: Tensor) -> str:
        reason = tuned.why_not(feats) if self.on_cpu else None
        return f"took the portable path: {reason}" if reason else ""

    def pointwise(self, weight: Tensor, bias: Tensor | None) -> Op:
        return partial(ops.pointwise_conv, weight=weight, bias=bias)

    def convolution(self, convolution: Convolution, weight: Tensor, dataflow: str) -> Layer:
        options = {"weight": weight, "normalized": convolution.normalized, "dataflow": dataflow}
        options |= vars(convolution.geometry)
        if convolution.kind == "transposed":
            return Layer(lambda x, target: ops.conv_transpose(x, target_coords=target, **options), weight)
        return Layer(
            partial(ops.conv if convolution.kind == "ordinary" else ops.subm_conv, **options), weight
        )

    def map_builder(self, dataflow: str) -> MapBuilder:
        geometry = Geometry.submanifold(3)
        return MapBuilder(
            lambda x: build_kernel_map(x, geometry, target=x.coords, dataflow=dataflow), _read_map
        )


def _read_map(found: KernelMap) -> tuple[Tensor, Tensor, Tensor]:
    pairs = found.plan.read_back()
    taps = pairs.per_pair(torch.arange(len(pairs.counts), device=pairs.in_rows.device))
    return taps, pairs.out_rows, pairs.in_rows


def _batch_norm(like: Tensor) -> Op:
    ones, zeros = like.new_ones(like.shape[1]), like.new_zeros(like.shape[1])
    return partial(ops.batch_norm, weight=ones, bias=zeros, mean=zeros, variance=ones)


def _group_norm(like: Tensor, groups: int) -> Op:
    ones, zeros = like.new_ones(like.shape[1]), like.new_zeros(like.shape[1])
    return partial(ops.group_norm, groups=groups, weight=ones, bias=zeros)
