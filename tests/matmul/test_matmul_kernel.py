"""The Pallas kernel: right in the interpreter, and lowered for both accelerators without one."""

import contextlib
import functools
import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from steadybench.errors import SkipCase, WrongOutput
from steadybench.matmul import with_jax
from steadybench.matmul.kernel import pallas_matmul
from steadybench.matmul.problem import check_product, make_inputs
from steadybench.matmul.tiles import DEFAULT_TILES, fitted, why_unfit
from steadybench.measure.suite import Point

DTYPES = ["float32", "bfloat16", "float16"]


def described_gpu():
    """Newer versions of JAX must be told which GPU to lower for."""
    platform = ["cuda"] * (jax.__version_info__ >= (0, 10))
    gpu = jax.sharding.AbstractDevice("NVIDIA H100", None, *platform)
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=gpu))


@pytest.mark.parametrize("target", ["tpu", "cuda"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [*((dtype, (64, 96, 32)) for dtype in DTYPES), ("float32", (33, 70, 5))]
)
def test_both_forms_match_float64(target, dtype, shape):
    x, y = make_inputs({"shape": shape, "dtype": dtype})
    kernel = functools.partial(pallas_matmul, tiles=(32, 32, 16), target=target, interpret=True)
    product = jax.jit(kernel)(jax.numpy.asarray(x, dtype), jax.numpy.asarray(y, dtype))
    assert product.dtype == dtype
    check_product(x, y, np.asarray(product).astype(np.float32), dtype)


@pytest.mark.parametrize("shape", [(2048, 512, 1024), (1000, 3000, 100), (1, 7, 3)])
@pytest.mark.parametrize(
    ("target", "dtype", "call"),
    [
        *(("tpu", dtype, "tpu_custom_call") for dtype in DTYPES[:2]),
        *(("cuda", dtype, "triton") for dtype in DTYPES),
    ],
)
def test_it_lowers_for_a_device_with_tiles_that_fit(shape, target, dtype, call):
    tiles, (n, k, m) = fitted(DEFAULT_TILES[target], shape, target), shape
    assert why_unfit(tiles, shape, dtype, target) is None
    operands = [jax.ShapeDtypeStruct(size, dtype) for size in ((n, k), (k, m))]
    with described_gpu() if target == "cuda" else contextlib.nullcontext():
        traced = jax.jit(functools.partial(pallas_matmul, tiles=tiles, target=target)).trace(*operands)
        assert re.search(f"custom_call @\\S*{call}", traced.lower(lowering_platforms=(target,)).as_text())
    assert ("HIGHEST" in str(traced.jaxpr)) == (dtype == "float32")


@pytest.mark.parametrize(
    ("tiles", "kind", "reason"),
    [
        ((512, 512, 512), "cuda", "do not fit"),
        ((96, 32, 128), "cuda", "powers of two"),
        ((100, 128, 128), "tpu", "multiples of 8x128x128"),
        ((2048, 2048, 2048), "tpu", "do not fit"),
    ],
)
def test_unfit_tiles_are_named(tiles, kind, reason):
    assert reason in why_unfit(tiles, (4096, 4096, 4096), "float32", kind)


@pytest.mark.parametrize(("tiles", "dtype"), [((1024,) * 3, "bfloat16"), ((1024, 256, 1024), "float32")])
def test_tiles_whose_buffers_alone_fill_a_tpus_vector_memory_are_refused(tiles, dtype):
    assert "do not fit" in why_unfit(tiles, (4096, 4096, 4096), dtype, "tpu")


def test_a_gpu_before_ampere_or_a_jax_without_triton_skips_the_kernel(monkeypatch):
    def case(capability):
        device = SimpleNamespace(kind="cuda", jax=lambda: SimpleNamespace(compute_capability=capability))
        params = {"shape": [64] * 3, "dtype": "float32", "tiles": [32] * 3, "implementation": "pallas"}
        return with_jax.build(None, device)(Point("pallas", params))

    assert case("8.0").name == case("12.0").name == "pallas"
    with pytest.raises(SkipCase, match=r"Ampere.*has 7\.5"):
        case("7.5")
    monkeypatch.setattr("steadybench.matmul.kernel.find_spec", lambda name: None)
    with pytest.raises(SkipCase, match="no Triton back end"):
        case("9.0")


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_check_catches_a_lost_term_and_a_nan(dtype):
    x, y = make_inputs({"shape": (16, 512, 16), "dtype": dtype})
    with pytest.raises(WrongOutput):
        check_product(x, y, x[:, 1:] @ y[1:], dtype)
    with pytest.raises(WrongOutput):
        check_product(x, y, x @ y * np.nan, dtype)
