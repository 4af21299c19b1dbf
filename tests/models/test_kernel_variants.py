import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from steadybench.models.engines.native import library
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
