"""In the worker: the `torch` implementation."""

from collections.abc import Callable

import torch

from steadybench.errors import SkipCase
from steadybench.matmul.problem import matmul_case
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    if device.kind == "cuda" and not torch.cuda.is_available():
        raise SkipCase("this build of torch cannot use the GPU", transient=True)
    # The same arithmetic as the JAX side: no TF32, and sums in float32.
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

    def case(point: Point) -> BenchmarkCase:
        dtype = getattr(torch, point.params["dtype"])
        return matmul_case(
            point.case,
            point.params,
            place=lambda matrix: torch.from_numpy(matrix).to(device.torch, dtype, copy=True),
            multiply=torch.matmul,
            fetch=lambda product: product.float().cpu().numpy(),
        )

    return case
