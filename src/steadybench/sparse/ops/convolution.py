"""Convolutions. Weights are (taps, Cin, Cout), with z the fastest axis of the taps.

`kernel_size` may be left out for a cubic kernel. `dataflow` names a strategy; the default is the
tuned CPU path where it can run, and gather-scatter elsewhere.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from steadybench.sparse.dataflows import Plan
from steadybench.sparse.geometry import Geometry, PerAxis, integers
from steadybench.sparse.kernel_map import Target, kernel_map
from steadybench.sparse.tensor import SparseTensor

NORMALIZED_EPSILON = 1e-8


def subm_conv(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel_size: PerAxis = None,
    stride: PerAxis = 1,
    padding: PerAxis = None,
    dilation: PerAxis = 1,
    *,
    normalized: bool = False,
    dataflow: str | None = None,
) -> SparseTensor:
    """Convolve onto the input's own voxels. `stride` and `padding` can only be the implied ones."""
    geometry = Geometry.submanifold(_kernel_size(kernel_size, weight), dilation)
    if integers(stride, 3, "stride", 1) != geometry.stride:
        raise ValueError("a submanifold convolution has stride 1; use conv for another")
    if padding is not None and integers(padding, 3, "padding", 0) != geometry.padding:
        raise ValueError(f"this submanifold convolution has padding {geometry.padding}; omit it")
    if geometry.is_pointwise:
        return pointwise_conv(x, weight, bias)
    return _convolve(x, weight, bias, geometry, False, x, normalized, dataflow)


def conv(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel_size: PerAxis = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    target_coords: Target = None,
    *,
    normalized: bool = False,
    dataflow: str | None = None,
) -> SparseTensor:
    """Convolve onto `target_coords`, or onto every voxel reached within the range, sorted."""
    geometry = Geometry.of(_kernel_size(kernel_size, weight), stride, padding, dilation)
    if geometry.is_pointwise and target_coords is None:
        return pointwise_conv(x, weight, bias)
    return _convolve(x, weight, bias, geometry, False, target_coords, normalized, dataflow)


def conv_transpose(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel_size: PerAxis = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    target_coords: Target = None,
    *,
    normalized: bool = False,
    dataflow: str | None = None,
) -> SparseTensor:
    """Transposed convolution onto `target_coords`. A strided layer's input makes it the inverse."""
    if target_coords is None:
        raise ValueError("conv_transpose needs target_coords; generative_conv_transpose does not")
    geometry = Geometry.of(_kernel_size(kernel_size, weight), stride, padding, dilation)
    return _convolve(x, weight, bias, geometry, True, target_coords, normalized, dataflow)


def generative_conv_transpose(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel_size: PerAxis = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    *,
    normalized: bool = False,
    dataflow: str | None = None,
) -> SparseTensor:
    """Transposed convolution onto every voxel reached, sorted and never clipped."""
    geometry = Geometry.of(_kernel_size(kernel_size, weight), stride, padding, dilation)
    return _convolve(x, weight, bias, geometry, True, None, normalized, dataflow)


# Each divides by sqrt(conv(ones, weight ** 2) + 1e-8) before it adds the bias.
normalized_subm_conv = partial(subm_conv, normalized=True)
normalized_conv = partial(conv, normalized=True)
normalized_conv_transpose = partial(conv_transpose, normalized=True)
normalized_generative_conv_transpose = partial(generative_conv_transpose, normalized=True)


def pointwise_conv(x: SparseTensor, weight: Tensor, bias: Tensor | None = None) -> SparseTensor:
    """Multiply each row by the one tap. It needs no map, and keeps the input's order."""
    _check_parameters(x, weight, bias, taps=1)
    matrix = weight[0].to(x.feats.dtype)
    if bias is None:
        return x.with_feats(x.feats @ matrix)
    return x.with_feats(torch.addmm(bias.to(x.feats.dtype), x.feats, matrix))


class _Convolution(torch.autograd.Function):
    """Keeps the backward pass in the plan's own dataflow, and saves no gathered rows for it."""

    @staticmethod
    def forward(ctx: Any, feats: Tensor, weight: Tensor, plan: Plan) -> Tensor:
        ctx.plan = plan
        ctx.save_for_backward(feats, weight)
        return plan.convolve(feats, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        feats, weight = ctx.saved_tensors
        grad = grad.contiguous()
        for_feats, for_weight, _ = ctx.needs_input_grad
        return (
            ctx.plan.input_gradient(grad, weight) if for_feats else None,
            ctx.plan.weight_gradient(feats, grad).to(weight.dtype) if for_weight else None,
            None,
        )


def _apply(plan: Plan, feats: Tensor, weight: Tensor) -> Tensor:
    # Autocast would give the products another dtype than the buffers that they are added to.
    with torch.autocast(feats.device.type, enabled=False):
        out: Tensor = _Convolution.apply(feats, weight.to(feats.dtype), plan)
    return out


def _convolve(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    transposed: bool,
    target: Target,
    normalized: bool,
    dataflow: str | None,
) -> SparseTensor:
    _check_parameters(x, weight, bias, geometry.taps)
    found = kernel_map(x, geometry, transposed=transposed, target=target, dataflow=dataflow)
    out = _apply(found.plan, x.feats, weight)
    if normalized:
        # Every input channel of the ones is alike, so one channel will do. The epsilon would
        # vanish in half precision.
        wide = torch.promote_types(out.dtype, torch.float32)
        ones = x.feats.new_ones((len(x.feats), 1), dtype=wide)
        energy = _apply(found.plan, ones, weight.to(wide).square().sum(1, keepdim=True))
        out = (out * torch.rsqrt(energy + NORMALIZED_EPSILON)).to(out.dtype)
    if bias is not None:
        out = out + bias.to(out.dtype)
    return found.output(out, target)


def _kernel_size(given: PerAxis, weight: Tensor) -> PerAxis:
    if given is not None:
        return given
    edge = round(len(weight) ** (1 / 3))
    if edge**3 != len(weight):
        raise ValueError(f"{len(weight)} taps do not make a cube; give kernel_size")
    return edge


def _check_parameters(x: SparseTensor, weight: Tensor, bias: Tensor | None, taps: int) -> None:
    if not x.feats.is_floating_point():
        raise TypeError(f"a convolution needs floating-point features, not {x.feats.dtype}")
    if weight.ndim != 3 or weight.shape[:2] != (taps, x.feats.shape[1]) or 0 in weight.shape:
        raise ValueError(
            f"weight must be (taps, Cin, Cout) = ({taps}, {x.feats.shape[1]}, Cout), "
            f"not {tuple(weight.shape)}"
        )
    if weight.device != x.feats.device:
        raise ValueError(f"weight is on {weight.device}, but feats is on {x.feats.device}")
    if bias is not None and bias.shape != weight.shape[2:]:
        raise ValueError(f"bias must be ({weight.shape[2]},), not {tuple(bias.shape)}")
