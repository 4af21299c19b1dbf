import ctypes
import platform
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from made_tables import calibration_rows, frame, row
from test_calibration import assert_checked_peak, measure, needs_compiler

from steadybench.calibration import cpu, dots, kernels
from steadybench.calibration.roofline import roofline
from steadybench.errors import SkipCase
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point
from steadybench.report.limits import add_limits
from steadybench.toolchain.build import compiler
from steadybench.toolchain.cpu import cpu_flags

SKYLAKE = {"avx2", "avx512bw"}
X86 = [each for each in dots.INSTRUCTIONS if each.feature.startswith("avx")]
each_x86 = pytest.mark.parametrize("instruction", X86, ids=lambda each: each.feature)
MAIN = """
#include <stdio.h>
int main(void) { printf("%d %d %d %d %lu", chains, steps, product, multiplier, dot_loop(3)); }
"""


@pytest.mark.parametrize(
    ("dtype", "features", "flag"),
    [
        ("int8", {"avx2"}, "-DVPMADDUBSW_256"),
        ("int8", {"avx2", "avx_vnni"}, "-DVPDPBUSD_256"),
        ("int8", SKYLAKE, "-DVPMADDUBSW_512"),
        ("int8", SKYLAKE | {"avx_vnni", "avx512_vnni", "avx512_bf16"}, "-DVPDPBUSD_512"),
        ("int8", {"asimd", "asimddp"}, "-DSDOT_128"),
        ("bfloat16", SKYLAKE | {"avx512_bf16", "amx_int8"}, "-DVDPBF16PS_512"),
    ],
)
def test_the_fastest_instruction_is_chosen(dtype, features, flag):
    assert dots.best_instruction(dtype, features).flag == flag


@pytest.mark.parametrize(
    ("features", "reason"),
    [
        (SKYLAKE | {"avx512_vnni", "amx_int8"}, "has amx_int8"),
        ({"asimddp", "i8mm"}, "has i8mm"),
        (set(), "lists no int8"),
    ],
)
def test_no_int8_peak_where_it_might_be_no_ceiling(features, reason):
    with pytest.raises(SkipCase, match=reason):
        dots.best_instruction("int8", features)


@needs_compiler
@each_x86
def test_each_instruction_of_this_cpu_gives_a_checked_peak(instruction, monkeypatch):
    if instruction.feature not in cpu_flags():
        pytest.skip(f"needs {instruction.feature}")
    monkeypatch.setattr(dots, "cpu_flags", lambda: {instruction.feature})
    loops = kernels.Kernels(2)
    case = dots.dot_case(loops, instruction.dtype)
    assert_checked_peak(measure(case))
    assert measure(replace(case, run=lambda _: case.run(None) + 1)).status == "wrong"
    loop = ctypes.CDLL(str(dots.shared_library("dots", [dots.SOURCE], [instruction.flag]))).dot_loop
    thrice = loops.run(kernels.GIVEN_LOOP, 3, np.empty(0, np.uint64), loop)[1]
    assert thrice.tolist() == (3 * case.run(None)).tolist()


@needs_compiler
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
@each_x86
def test_the_loops_of_other_x86_cpus_compile(instruction, tmp_path):
    flags = ["-O3", "-Wall", "-Werror", "-march=sapphirerapids", instruction.flag, "-save-temps"]
    subprocess.run([*compiler(cxx=False)[0], *flags, "-c", dots.SOURCE], cwd=tmp_path, check=True)
    register = {256: "%ymm", 512: "%zmm"}[instruction.bits]
    lines = (tmp_path / "dots.s").read_text().splitlines()
    assert sum(instruction.name in line and register in line for line in lines) >= 12


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs Debian's g++-aarch64-linux-gnu and qemu-user",
)
def test_sdot_under_emulation(tmp_path):
    instruction, source = dots.best_instruction("int8", {"asimddp"}), tmp_path / "main.c"
    source.write_text(dots.SOURCE.read_text() + MAIN)
    flags = ["-O3", "-static", "-mcpu=neoverse-n1", instruction.flag]
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, source, "-o", tmp_path / "dots"], check=True)
    *constants, total = map(int, subprocess.check_output(["qemu-aarch64", tmp_path / "dots"]).split())
    assert total == 3 * instruction.total(*constants)


@needs_compiler
def test_a_loop_that_does_not_compile_costs_no_other_peak(monkeypatch):
    monkeypatch.setattr(dots, "best_instruction", lambda *_: dots.Instruction("int8", "", "unknown", 128))
    make = cpu.build(None, Device(threads=1))
    with pytest.raises(SkipCase, match="could not be built"):
        make(Point("dot", {"dtype": "int8"}))
    assert_checked_peak(measure(make(Point("fma", {"dtype": "float32"}))))


def test_rows_are_judged_against_the_dot_product_of_their_arithmetic():
    peaks = [("int8", 400.0), ("bfloat16", 150.0), ("bfloat16", 200.0)]
    calibration = [*calibration_rows(), *(row(dtype=name, peak_gflops_per_s=peak) for name, peak in peaks)]
    rows = [
        row(dtype="int4", compute_type="int8", flops=3e8, bytes=2e6),
        row(dtype="q4_0", compute_type="int8", flops=1e8, bytes=11e6),
        row(dtype="bfloat16", compute_type="bfloat16", flops=1.6e8, bytes=2e6),
    ]
    add_limits(rows, calibration)
    assert [each["pct_of_peak_compute"] for each in rows] == pytest.approx([75, 25, 80])
    assert [each["binding_limit"] for each in rows] == ["compute", "memory bandwidth", "compute"]
    figure = roofline({"decode": frame(rows), "calibration": frame(calibration)})
    assert "int8: 400 GFLOP/s" in [text.get_text() for text in figure.axes[0].texts]
