"""torch-lattice 0.5."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch_lattice as lattice
from torch import Tensor
from torch_lattice import nn
from torch_lattice.nn import functional

from steadybench.errors import SkipCase
from steadybench.measure.devices import Device
from steadybench.sparse.backends.base import Adapter, Convolution, Layer, MapBuilder, Sparse
from steadybench.sparse.geometry import Range

_FLOWS = functional.Dataflow
CONFIGS: dict[str, dict[str, Any]] = {
    "gather_scatter": {"dataflow": _FLOWS.GatherScatter},
    "fetch_on_demand": {"dataflow": _FLOWS.FetchOnDemand, "FOD_fusion": False},
    "fetch_on_demand_fused": {"dataflow": _FLOWS.FetchOnDemand, "FOD_fusion": True},
    "implicit_gemm": {"dataflow": _FLOWS.ImplicitGEMM, "ifsort": False},
    "implicit_gemm_sorted": {"dataflow": _FLOWS.ImplicitGEMM, "ifsort": True, "split_mask_num": 3},
    "implicit_gemm_sorted_2": {"dataflow": _FLOWS.ImplicitGEMM, "ifsort": True, "split_mask_num": 2},
}


class TorchLattice(Adapter):
    name = "torch_lattice"
    cuda_only = frozenset({"to_dense"})
    rebuilds = frozenset({"upsampling", "alignment"})

    def __init__(self, device: Device, settings: Mapping[str, Any]) -> None:
        super().__init__(device, settings)
        # Its own defaults say what the GPU can do, so a setting may only turn these off.
        lattice.backends.allow_tf32 &= self.allows_tf32
        lattice.backends.allow_fp16 &= settings["allow_fp16"]
        lattice.backends.hash_rsv_ratio = settings["hash_rsv_ratio"]
        self.functions = {
            "to_device": lattice.SparseTensor.to,
            "half": lattice.SparseTensor.half,
            "merge_duplicates": lambda feats, coords, extent: lattice.sparse_from_coordinates(
                coords, feats, spatial_range=extent, duplicate_reduction="mean"
            ),
            "concatenate": lambda a, b: lattice.cat([a, b]),
            "add": lattice.generative_add,
            "add_aligned": lattice.sparse_add,
            "reindex": lattice.reindex_sparse,
            "prune": lattice.prune_mask,
            "crop": functional.spcrop,
            "global_avg_pool": functional.global_avg_pool,
            "global_max_pool": functional.global_max_pool,
            "relu": nn.ReLU,
            "silu": nn.SiLU,
            "gelu": nn.GELU,
            "leaky_relu": nn.LeakyReLU,
            "batch_norm": lambda like: _frozen(nn.BatchNorm(like.shape[1]), like),
            "group_norm": lambda like, groups: _frozen(nn.GroupNorm(groups, like.shape[1]), like),
            "sphash": functional.sphash,
            "sphashquery": functional.sphashquery,
            "spcount": functional.spcount,
            "spvoxelize": functional.spvoxelize,
            "spdevoxelize": functional.spdevoxelize,
            "calc_ti_weights": functional.calc_ti_weights,
            # Given a range, its CUDA path reads (batches, X, Y) as the three extents.
            "downsample": lambda coords, extent: functional.spdownsample(coords, 2, 2),
            "upsample": lambda coords, extent: functional.spupsample_generative(coords, 2, 2, 0, extent),
            "pool_transpose": functional.pool_transpose3d,
            "trilinear_upsample": functional.trilinear_upsample3d,
            "to_dense": lattice.SparseTensor.dense,
        }

    def require_dtype(self, dtype: torch.dtype) -> None:
        if self.on_cpu and dtype != torch.float32:
            raise SkipCase("torch_lattice's CPU kernels are for fp32 only")

    def tensor(self, feats: Tensor, coords: Tensor, spatial_range: Range, stride: int = 1) -> Sparse:
        return lattice.SparseTensor(feats, coords, stride, spatial_range)

    def target(self, source: Sparse, feats: Tensor, coords: Tensor, spatial_range: Range) -> Sparse:
        # It caches a map only between tensors that share a coordinate manager.
        return source.with_coordinates(feats=feats, coords=coords, stride=1, spatial_range=spatial_range)

    def default_dataflow(self, feats: Tensor) -> str:
        return "implicit_gemm"

    def _config(self, dataflow: str) -> Any:
        if self.on_cpu and dataflow != "gather_scatter":
            raise SkipCase(f"torch_lattice has the {dataflow} dataflow only on CUDA")
        return functional.conv_config.ConvConfig(**CONFIGS[dataflow])

    def pointwise(self, weight: Tensor, bias: Tensor | None) -> Callable[[Sparse], Sparse]:
        return partial(functional.conv3d, weight=weight, kernel_size=1, bias=bias)

    def convolution(self, convolution: Convolution, weight: Tensor, dataflow: str) -> Layer:
        convolve = partial(
            functional.normalized_conv3d if convolution.normalized else functional.conv3d,
            weight=weight,
            **vars(convolution.geometry),
            config=self._config(dataflow),
            subm=convolution.kind == "submanifold",
            transposed=convolution.kind == "transposed",
            training=weight.requires_grad,
        )
        return Layer(lambda x, target=None: convolve(x, coordinates=target), weight)

    def map_builder(self, dataflow: str) -> MapBuilder:
        mode = self._config(dataflow).kmap_mode
        options = {
            "kernel_size": 3,
            "stride": 1,
            "padding": 1,
            "subm": True,
            "mode": mode,
            **CONFIGS[dataflow],
        }

        def build(x: Sparse) -> Any:
            return functional.build_kernel_map(
                x.coords, len(x.coords), spatial_range=x.spatial_range, **options
            )

        return MapBuilder(build, _read_map)


def _frozen(module: Any, like: Tensor) -> Any:
    return module.to(like.device, like.dtype).eval().requires_grad_(False)


def _read_map(found: Any) -> tuple[Tensor, Tensor, Tensor]:
    if found["neighbor_pairs"] is not None:
        slots = torch.repeat_interleave(found["nbsizes"].long())
        in_rows, out_rows = found["neighbor_pairs"][: len(slots)].t()
    else:
        table = found["out_in_map"][: found["sizes"][1]]  # padded to whole tiles; -1 for no neighbour
        out_rows, slots = (table >= 0).nonzero(as_tuple=True)
        in_rows = table[out_rows, slots]
    used = found.get("active_kernel_offsets")  # it leaves out the taps that a flat range rules out
    return slots if used is None else used[slots], out_rows, in_rows
