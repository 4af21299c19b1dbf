"""What every implementation shares: the inputs, the check and the count of work."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from steadybench.errors import WrongOutput
from steadybench.matmul.tiles import ELEMENT_BYTES
from steadybench.measure.case import BenchmarkCase, Params, Sampling
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory

# The most by which rounding to the type changes a number, as a share of it.
ROUNDING = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
# Summing k products of unit size in float32 errs by about k roundings. Tensor cores truncate, so allow more.
SUM_ERROR_PER_TERM = 64 * ROUNDING["float32"]
CHECK_ROWS = 1024  # at a time, which bounds the float64 product's memory
HOST_BYTES_PER_ELEMENT = 20  # the inputs in float32 and float64, and a framework's copies
SAMPLING = Sampling(budget_s=1.0)  # the default shape takes tens of milliseconds on a CPU


def make_inputs(params: Params) -> tuple[np.ndarray, np.ndarray]:
    """Normal float32 values rounded through bfloat16, so that every type and device starts from the same."""
    random, (n, k, m) = np.random.default_rng(0), params["shape"]

    def matrix(*shape: int) -> np.ndarray:
        values = random.standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)
        # float16 cannot hold the very smallest of them.
        return values.astype(np.float16).astype(np.float32) if params["dtype"] == "float16" else values

    return matrix(n, k), matrix(k, m)


def check_product(x: np.ndarray, y: np.ndarray, product: np.ndarray, dtype: str) -> None:
    """Every element against float64."""
    if product.shape != (len(x), y.shape[1]):
        raise WrongOutput(f"the product has shape {product.shape}, not {(len(x), y.shape[1])}")
    wide_y = y.astype(np.float64)
    for start in range(0, len(x), CHECK_ROWS):
        exact = x[start : start + CHECK_ROWS].astype(np.float64) @ wide_y
        error = np.abs(product[start : start + CHECK_ROWS] - exact)
        if not (error <= 2 * ROUNDING[dtype] * np.abs(exact) + SUM_ERROR_PER_TERM * len(y)).all():
            raise WrongOutput(f"the product differs from float64's by up to {error.max():.3g}")


def matmul_case(
    name: str,
    params: Params,
    place: Callable[[np.ndarray], Any],
    multiply: Callable[[Any, Any], Any],
    fetch: Callable[[Any], np.ndarray],
) -> BenchmarkCase:
    """`place` puts an input on the device in the point's type, and `fetch` brings the product back."""
    (n, k, m), dtype = params["shape"], params["dtype"]
    elements = n * k + k * m + n * m

    def setup(params: Params) -> tuple[np.ndarray, np.ndarray]:
        require_memory(elements * HOST_BYTES_PER_ELEMENT, Device(), "this shape")
        return make_inputs(params)

    def check(params: Params, inputs: Any, operands: Any, product: Any) -> None:
        if product.dtype != operands[0].dtype:
            raise WrongOutput(f"the product is {product.dtype}, not {dtype}")
        check_product(inputs[0], inputs[1], fetch(product), dtype)

    return BenchmarkCase(
        name=name,
        group="matmul",
        params=(params,),
        setup=setup,
        prepare=lambda inputs: tuple(map(place, inputs)),
        run=lambda operands: multiply(*operands),
        metrics=lambda *_: {"flops": 2 * n * k * m, "bytes": elements * ELEMENT_BYTES[dtype]},
        units=("bytes",),
        modes=("hot_op",),
        check=check,
        sampling=SAMPLING,
    )
