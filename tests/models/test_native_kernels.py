import jax
import numpy as np
import pytest
from made_runs import FIXTURES
from test_model_engines import ready_points, subject_of

from steadybench import SkipCase
from steadybench.models.decoder.ops import Dense, Ops
from steadybench.models.engines.native import library
from steadybench.models.engines.native.ops import NativeOps
from steadybench.toolchain.build import compiler_version

needs_compiler = pytest.mark.skipif(compiler_version(cxx=True) is None, reason="needs a C++ compiler")


@needs_compiler
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_packed_weights_read_back_and_any_activation_gates(dtype):
    generator = np.random.default_rng(0)
    values = generator.integers(-8, 8, (2, 37, 5)) / 8  # exact in bfloat16
    x = (generator.integers(-8, 8, (3, 5)) / 8).astype(np.float32)

    def results(ops):
        gated, table = (
            Dense(
                jax.numpy.asarray(ops.store(v.shape, lambda target, v=v: np.copyto(target, v, "unsafe"))),
                None,
                v.shape,
            )
            for v in (values, values[0])
        )
        rows = np.array([0, 36, 17])
        return jax.jit(
            lambda: (ops.matrix(gated), ops.lookup(table, rows), ops.linear(x, gated, activation="tanh"))
        )()

    for ours, plain in zip(results(NativeOps(dtype)), results(Ops("float32")), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-6)


def test_without_a_compiler_native_is_skipped_and_xla_works(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(
        "steadybench.models.engines.native.ops.load_kernels", library.load_kernels.__wrapped__
    )
    with pytest.raises(SkipCase, match=r"no working C\+\+ compiler") as skip:
        ready_points(subject_of(FIXTURES / "v010_mha", "decode", "native").needs)
    assert skip.value.transient
    assert ready_points(subject_of(FIXTURES / "v010_mha", "decode").needs)[0].result.details["type"] == "MHA"
