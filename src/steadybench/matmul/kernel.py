"""The Pallas kernel: x [n, k] @ y [k, m], summed in float32, in the inputs' type."""

import functools
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from steadybench.errors import SkipCase
from steadybench.matmul.tiles import BUFFERS, GPU_LEAST_CAPABILITY, padded

ELEMENTS_PER_WARP = 2048  # of the accumulator: 64 registers a thread


def precision_for(dtype: Any) -> Any:
    """Left to the default, float32 is multiplied as bfloat16 on a TPU and as TF32 on a GPU."""
    return jax.lax.Precision.HIGHEST if dtype == jnp.float32 else jax.lax.Precision.DEFAULT


def require_triton(gpu: Any) -> None:
    """Skips the point unless the kernel can be compiled for this JAX device."""
    if float(gpu.compute_capability) < GPU_LEAST_CAPABILITY:
        raise SkipCase(
            f"Pallas needs a GPU of compute capability {GPU_LEAST_CAPABILITY} (Ampere) or more, "
            f"and this one has {gpu.compute_capability}"
        )
    if find_spec("jax.experimental.pallas.triton") is None:
        raise SkipCase(f"JAX {jax.__version__} has no Triton back end for Pallas. Install jax<0.12")


def pallas_matmul(x: Any, y: Any, *, tiles: Sequence[int], target: str, interpret: bool = False) -> Any:
    """`target` is "tpu" (Mosaic) or "cuda" (Triton). A shape that the tiles do not divide is padded with zeros."""
    (n, k), m = x.shape, y.shape[1]
    full_n, full_k, full_m = padded((n, k, m), tiles)
    if (full_n, full_k, full_m) != (n, k, m):
        x = jnp.pad(x, ((0, full_n - n), (0, full_k - k)))
        y = jnp.pad(y, ((0, full_k - k), (0, full_m - m)))
    kernel, layout = {"tpu": _for_tpu, "cuda": _for_gpu}[target]((full_n, full_k, full_m), tiles)
    result = jax.ShapeDtypeStruct((full_n, full_m), x.dtype)
    return pl.pallas_call(kernel, result, interpret=interpret, name="tiled_matmul", **layout)(x, y)[:n, :m]


def _product(x: Any, y: Any) -> Any:
    return jnp.dot(x, y, precision=precision_for(x.dtype), preferred_element_type=jnp.float32)


def _for_tpu(shape: Sequence[int], tiles: Sequence[int]) -> tuple[Any, dict[str, Any]]:
    """A TPU walks the grid's last axis in order, so that axis can carry the sum, and any k fits."""
    from jax.experimental.pallas import tpu

    (n, k, m), (tile_n, tile_k, tile_m) = shape, tiles
    return _sum_over_grid, {
        "grid": (n // tile_n, m // tile_m, k // tile_k),
        "in_specs": [
            pl.BlockSpec((tile_n, tile_k), lambda row, column, step: (row, step)),
            pl.BlockSpec((tile_k, tile_m), lambda row, column, step: (step, column)),
        ],
        "out_specs": pl.BlockSpec((tile_n, tile_m), lambda row, column, step: (row, column)),
        "scratch_shapes": [tpu.VMEM((tile_n, tile_m), jnp.float32)],
        "compiler_params": tpu.CompilerParams(dimension_semantics=("parallel", "parallel", "arbitrary")),
    }


def _sum_over_grid(x: Any, y: Any, out: Any, total: Any) -> None:
    @pl.when(pl.program_id(2) == 0)
    def _start() -> None:
        total[...] = jnp.zeros_like(total)

    total[...] += _product(x[...], y[...])

    @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
    def _finish() -> None:
        out[...] = total[...].astype(out.dtype)


def _for_gpu(shape: Sequence[int], tiles: Sequence[int]) -> tuple[Any, dict[str, Any]]:
    """A GPU runs the whole grid at once, where a sum across it would race. So each block loops over k itself."""
    from jax.experimental.pallas import triton

    (n, k, m), (tile_n, tile_k, tile_m) = shape, tiles
    warps = min(max(tile_n * tile_m // ELEMENTS_PER_WARP, 2), 8)
    return functools.partial(_sum_in_loop, tile_k=tile_k), {
        "grid": (n // tile_n, m // tile_m),
        "in_specs": [
            pl.BlockSpec((tile_n, k), lambda row, column: (row, 0)),
            pl.BlockSpec((k, tile_m), lambda row, column: (0, column)),
        ],
        "out_specs": pl.BlockSpec((tile_n, tile_m), lambda row, column: (row, column)),
        "compiler_params": triton.CompilerParams(num_warps=warps, num_stages=BUFFERS),
    }


def _sum_in_loop(x: Any, y: Any, out: Any, *, tile_k: int) -> None:
    def add_step(step: Any, total: Any) -> Any:
        span = pl.ds(step * tile_k, tile_k)
        return total + _product(x[:, span], y[span, :])

    total = jax.lax.fori_loop(0, x.shape[1] // tile_k, add_step, jnp.zeros(out.shape, jnp.float32))
    out[...] = total.astype(out.dtype)
