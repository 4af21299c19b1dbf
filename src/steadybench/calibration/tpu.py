"""A TPU's peaks, from JAX's matrix product and sum."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from steadybench.calibration.peak import matmul_case, sum_case
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject

SIDE = 8192
ROWS, ROW_FLOATS = 2**15, 2**14  # 2 GiB, so that the time to dispatch a call is small beside it


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    target = device.jax()

    def make(point: Point) -> BenchmarkCase:
        if point.case == "read":
            rows = jnp.ones((ROWS, ROW_FLOATS), jnp.float32, device=target)
            add = jax.jit(partial(jnp.sum, axis=0))
            return sum_case(lambda: add(rows), rows.size, 1, {"method": "JAX"})
        dtype = point.params["dtype"]
        # By default a TPU rounds float32 inputs to bfloat16.
        multiply = jax.jit(partial(jnp.matmul, precision="highest" if dtype == "float32" else "default"))
        return matmul_case(
            SIDE, dtype, lambda array: jax.device_put(array, target).astype(dtype), multiply, "JAX"
        )

    return lambda point: replace(make(point), name=point.case)
