import platform
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from made_runs import FIXTURES
from test_model_engines import ready_points, subject_of

from steadybench import SkipCase
from steadybench.models.decoder.ops import Dense, Ops
from steadybench.models.engines.native import library
from steadybench.models.engines.native.ops import NativeOps
from steadybench.toolchain.build import NATIVE, compiler, compiler_version
from steadybench.toolchain.cpu import cpu_flags

CHECK = Path(__file__).with_name("kernel_check.cc")
needs_compiler = pytest.mark.skipif(compiler_version(cxx=True) is None, reason="needs a C++ compiler")


def build(command, flags, program):
    # -O1 compiles in a third of the time; the other tests run the -O3 build.
    subprocess.run(
        [*command, "-O1", *library.FLAGS, *flags, f"-I{library.FOLDER}", CHECK, "-o", program], check=True
    )
    return program


def passes(*command):
    return subprocess.run([*command, "60"], stdout=subprocess.PIPE, text=True, check=True).stdout


@needs_compiler
def test_odd_sizes_under_address_sanitizer(tmp_path):
    assert passes(
        build(compiler(cxx=True)[0], [NATIVE, "-fsanitize=address"], tmp_path / "check")
    ).startswith("ok")


@needs_compiler
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
def test_the_sixteen_lanes_of_avx512(tmp_path):
    """On a CPU without AVX-512, the compiler splits the same 16-lane code into narrower instructions."""
    flags = [NATIVE] if "avx512f" in cpu_flags() else [NATIVE, "-DSTEADY_LANES=16", "-Wno-psabi"]
    assert passes(build(compiler(cxx=True)[0], flags, tmp_path / "check")).startswith("ok: 16 lanes")


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs Debian's g++-aarch64-linux-gnu and qemu-user",
)
def test_neon_under_emulation(tmp_path):
    program = build(["aarch64-linux-gnu-g++"], ["-static"], tmp_path / "check")
    assert passes("qemu-aarch64", program).startswith("ok: 4 lanes")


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
