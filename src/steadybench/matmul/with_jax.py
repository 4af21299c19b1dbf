"""In the worker: the `jax` and `pallas` implementations."""

import functools
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from steadybench.matmul.kernel import pallas_matmul, precision_for, require_triton
from steadybench.matmul.problem import matmul_case
from steadybench.matmul.tiles import padded, spell
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    return functools.partial(_case, device=device)


def _case(point: Point, device: Device) -> BenchmarkCase:
    dtype, shape, tiles = jnp.dtype(point.params["dtype"]), point.params["shape"], point.params.get("tiles")
    multiply = functools.partial(jnp.matmul, precision=precision_for(dtype))  # what `x @ y` calls
    notes = []
    if tiles is not None:
        if device.kind == "cuda":
            require_triton(device.jax())
        interpret = device.kind == "cpu"
        target = "tpu" if interpret else device.kind
        multiply = functools.partial(pallas_matmul, tiles=tiles, target=target, interpret=interpret)
        if interpret:
            notes.append("interpreted: on a CPU this times Pallas's interpreter, not a compiled kernel")
        if padded(shape, tiles) != tuple(shape):
            notes.append(f"the time includes padding to {spell(padded(shape, tiles))}")
    case = matmul_case(
        point.case,
        point.params,
        place=lambda matrix: jax.device_put(matrix.astype(dtype), device.jax()),
        multiply=jax.jit(multiply),
        fetch=lambda product: np.asarray(product).astype(np.float32),
    )
    return replace(case, details=lambda *_: {"note": "; ".join(notes)})
