"""spconv 2.3, in its CPU or CUDA build."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import spconv.constants
import spconv.pytorch as sp
import torch
from spconv.core import ConvAlgo
from spconv.cppconstants import CPU_ONLY_BUILD
from spconv.pytorch import functional, tables
from spconv.pytorch import ops as sp_ops
from torch import Tensor, nn

from steadybench.errors import SkipCase
from steadybench.measure.devices import Device
from steadybench.sparse.backends.base import Adapter, Convolution, Layer, Level, MapBuilder, Sparse
from steadybench.sparse.geometry import Range

# Its implicit GEMM always sorts rows by mask, and it has no fetch-on-demand.
ALGORITHMS = {
    "gather_scatter": ConvAlgo.Native,
    "implicit_gemm_sorted": ConvAlgo.MaskImplicitGemm,
    "implicit_gemm_sorted_2": ConvAlgo.MaskImplicitGemm,
}
# On several CPU threads it spoils different rows on each call, and now and then none.
RACE_CHECKS = 8


class Spconv(Adapter):
    name = "spconv"
    cuda_only = frozenset({"global_avg_pool", "global_max_pool"})
    rebuilds = frozenset({"generated", "alignment"})

    def __init__(self, device: Device, settings: Mapping[str, Any]) -> None:
        super().__init__(device, settings)
        if CPU_ONLY_BUILD and not self.on_cpu:
            raise SkipCase(
                "this is spconv's CPU build: `pip install spconv-cu126` or the like", transient=True
            )
        spconv.constants.SPCONV_ALLOW_TF32 = self.allows_tf32
        self.functions = {
            "concatenate": _table(tables.JoinTable()),
            "add": functional.sparse_add,
            "add_aligned": _table(tables.AddTable()),
            "relu": lambda: sp.SparseSequential(nn.ReLU()),
            "silu": lambda: sp.SparseSequential(nn.SiLU()),
            "gelu": lambda: sp.SparseSequential(nn.GELU()),
            "leaky_relu": lambda slope: sp.SparseSequential(nn.LeakyReLU(slope)),
            "batch_norm": lambda like: _frozen(sp.SparseBatchNorm(like.shape[1]), like),
            "to_dense": lambda x: x.dense(channels_first=False),
            "global_avg_pool": _of_every_channel(sp.SparseGlobalAvgPool()),
            "global_max_pool": sp.SparseGlobalMaxPool(),
        }
        if not self.on_cpu:
            return
        # Its backward pass asks torch for a CUDA stream even on a CPU, and then does not use it.
        sp_ops.get_current_stream = lambda: 0
        if device.thread_count > 1:
            self.extra_checks = RACE_CHECKS
            self.hint_when_wrong = "spconv is known to go wrong on several CPU threads; try `threads: 1`"

    def tensor(self, feats: Tensor, coords: Tensor, spatial_range: Range, stride: int = 1) -> Sparse:
        return sp.SparseConvTensor(feats, coords, spatial_range[1:], spatial_range[0])

    def parts(self, x: Sparse) -> tuple[Tensor, Tensor]:
        return x.features, x.indices

    def default_dataflow(self, feats: Tensor) -> str:
        return "gather_scatter" if self.on_cpu else "implicit_gemm_sorted"

    def _algorithm(self, dataflow: str) -> Any:
        if dataflow not in ALGORITHMS:
            raise SkipCase(f"spconv has no {dataflow} dataflow")
        if self.on_cpu and ALGORITHMS[dataflow] != ConvAlgo.Native:
            raise SkipCase(f"spconv has the {dataflow} dataflow only on CUDA")
        return ALGORITHMS[dataflow]

    def pointwise(self, weight: Tensor, bias: Tensor | None) -> Callable[[Sparse], Sparse]:
        module = _frozen(sp.SubMConv3d(*weight.shape[1:], 1, bias=bias is not None), weight)
        # Whatever its shape says, a pointwise layer reads this memory as (Cin, Cout).
        module.weight.copy_(weight.reshape(module.weight.shape))
        if bias is not None:
            module.bias.copy_(bias)
        return module

    def convolution(self, convolution: Convolution, weight: Tensor, dataflow: str) -> Layer:
        if convolution.normalized:
            raise SkipCase("spconv has no normalized convolution")
        if convolution.kind == "transposed":
            raise SkipCase(
                "spconv can transpose only onto the input of an earlier layer, not onto any target"
            )
        options = {**vars(convolution.geometry), "bias": False, "algo": self._algorithm(dataflow)}
        taps, c_in, c_out = weight.shape
        if convolution.kind == "submanifold":
            module = _frozen(sp.SubMConv3d(c_in, c_out, indice_key="map", **options), weight)
        else:
            module = _frozen(sp.SparseConv3d(c_in, c_out, **options), weight)
        module.weight.copy_(weight.detach().permute(2, 0, 1).reshape(module.weight.shape))
        module.train(weight.requires_grad).requires_grad_(weight.requires_grad)

        def call(x: Sparse) -> Sparse:
            y = module(x)
            # spconv hands the map on with the output. Handing it back makes the next call hot.
            x.indice_dict = y.indice_dict
            return y

        return Layer(call, module.weight, lambda w: w.reshape(c_out, taps, c_in).permute(1, 2, 0))

    def level(self, name: str, dataflow: str) -> Level:
        shared = {"bias": False, "algo": self._algorithm(dataflow)}

        def made(kind: Any, weight: Tensor, **options: Any) -> Any:
            module = _frozen(kind(*weight.shape[1:], **options, **shared), weight)
            module.weight.copy_(weight.permute(2, 0, 1).reshape(module.weight.shape))
            return module

        def up(weight: Tensor) -> Callable[[Sparse, Sparse], Sparse]:
            module = made(sp.SparseInverseConv3d, weight, kernel_size=2, indice_key=f"{name}_down")
            return lambda x, target: module(x)

        return Level(
            lambda weight: made(sp.SubMConv3d, weight, kernel_size=3, padding=1, indice_key=name),
            lambda weight: made(sp.SparseConv3d, weight, kernel_size=2, stride=2, indice_key=f"{name}_down"),
            up,
        )

    def map_builder(self, dataflow: str) -> MapBuilder:
        algorithm = self._algorithm(dataflow)
        native = algorithm == ConvAlgo.Native
        search = sp_ops.get_indice_pairs if native else sp_ops.get_indice_pairs_implicit_gemm
        ones = [1, 1, 1]

        def build(x: Sparse) -> Any:
            shape = (x.batch_size, x.spatial_shape)
            return search(x.indices, *shape, algorithm, [3, 3, 3], ones, ones, ones, [0, 0, 0], subm=True)

        return MapBuilder(build, _read_pair_lists if native else _read_neighbour_table)


def _frozen(module: Any, like: Tensor) -> Any:
    return module.to(like.device, like.dtype).eval().requires_grad_(False)


def _of_every_channel(pool: Any) -> Callable[[Sparse], Tensor]:
    """spconv keeps only item 0 of each mean. With a further axis of one, that is all the channels."""

    def call(x: Sparse) -> Tensor:
        wrapped = copy.copy(x)  # its own ways to replace the features insist on two axes
        wrapped._features = x.features[:, None]
        return pool(wrapped).flatten(1)

    return call


def _table(module: Any) -> Callable[[Sparse, Sparse], Sparse]:
    return lambda a, b: module([a, b])


def _read_pair_lists(found: Any) -> tuple[Tensor, Tensor, Tensor]:
    """`lists` is (2, taps, rows). Only half the taps are counted, and the centre is implied."""
    _, lists, counts = found
    taps, rows = lists.shape[1:]
    pieces = []
    for tap in range(taps):
        ins, outs = lists[:, tap, : int(counts[min(tap, taps - 1 - tap)])].long()
        if tap == taps // 2:
            ins = outs = torch.arange(rows, device=lists.device)
        pieces.append(torch.stack([torch.full_like(ins, tap), outs, ins]))
    pair_taps, out_rows, in_rows = torch.cat(pieces, dim=1)
    return pair_taps, out_rows, in_rows


def _read_neighbour_table(found: Any) -> tuple[Tensor, Tensor, Tensor]:
    table = found[2]  # (taps, outputs), with -1 for no neighbour
    taps, out_rows = (table >= 0).nonzero(as_tuple=True)
    return taps, out_rows, table[taps, out_rows]
