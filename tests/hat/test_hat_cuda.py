"""CUDA kernels without a GPU: the real compiler where it is installed, and a stand-in for the driver."""

import ctypes

import pytest
from hat_support import affine, case_of, function, reference, scalar, subject_of, write_hat

from steadybench.cli.main import main
from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.hat import builder
from steadybench.hat.nvrtc import Compiler
from steadybench.measure import driver
from steadybench.measure.harness import run_case

KERNEL = """#include <stdint.h>
%s __global__ void scale(const float *x, float factor, float *y) {
    int32_t i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = factor * x[i];
}"""


class FakeCompiler:
    version = "0"

    def compile(self, source, kernel, capability):
        return bytes([capability]), kernel.encode()


def kernel_package(folder, launch=(2, 3, 1, 8, 1, 2), runtime="CUDA", required=""):
    arguments = (
        affine("x", "float*", [96], [1]),
        scalar("factor", "float"),
        affine("y", "float*", [96], [1], "output"),
    )
    host = function("host", *arguments) + f'launches = "scale"\nruntime = "{runtime}"'
    keys = f'provider = "k.cu"\nlaunch_parameters = {list(launch)}\ndynamic_shared_mem_bytes = 60000'
    (folder / "k.cu").write_text(KERNEL % "")
    kernel = function("scale", *arguments, table="device_functions") + keys
    return write_hat(folder, host, kernel, f"[target.required.GPU]\n{required}", link_target="")


@pytest.fixture
def fake(fake_driver, monkeypatch):
    monkeypatch.setattr(builder, "Compiler", FakeCompiler)
    return fake_driver


@pytest.fixture
def compiler():
    try:
        return Compiler()
    except SkipCase as missing:
        pytest.skip(str(missing))


def test_a_kernel_is_launched_as_described_checked_and_timed_from_launch_to_idle(tmp_path, fake):
    references = {"host": reference(tmp_path, "def f(x, factor, y): return factor * x")}
    case = case_of(kernel_package(tmp_path), device="cuda:3", references=references, sizes={"factor": 2.5})
    result = run_case(case, case.params[0])
    assert (result.checked, result.details["timer"]) == (True, "cuda")
    assert result.median_ms == pytest.approx(0.010)
    assert result.readings["queued_ms"] == pytest.approx(0.005, rel=0.002)
    assert list((ctypes.c_long * 9).in_dll(fake, "seen")) == [2, 3, 1, 8, 1, 2, 60000, 60000, 80]
    assert ctypes.c_long.in_dll(fake, "chosen_gpu").value == 3


def test_a_grid_larger_than_the_output_is_wrong(tmp_path, fake):
    with pytest.raises(WrongOutput, match="past the end of `y`"):
        case_of(kernel_package(tmp_path, launch=(1, 1, 1, 104, 1, 1)), device="cuda")


def test_a_refused_launch_is_an_error(tmp_path, fake):
    with pytest.raises(BenchmarkError, match="cuLaunchKernel failed: invalid argument"):
        case_of(kernel_package(tmp_path, launch=(1, 1, 1, 2048, 1, 1)), device="cuda")


def test_a_faulting_kernel_is_an_error(tmp_path, fake):
    with pytest.raises(BenchmarkError, match=r"illegal address \(CUDA error 700\)"):
        case_of(kernel_package(tmp_path), device="cuda", sizes={"factor": -700})


@pytest.mark.parametrize("required", ['instruction_set_version = "sm_90"', "min_shared_memory_KB = 200"])
def test_a_lesser_gpu_is_skipped(tmp_path, fake, required):
    with pytest.raises(SkipCase, match="it needs"):
        case_of(kernel_package(tmp_path, required=required), device="cuda")


def test_another_runtime_is_skipped(tmp_path):
    (point,) = subject_of(kernel_package(tmp_path, runtime="ROCM"), "cuda").points
    assert point.outcome == ("skipped", "its runtime is rocm, and only CUDA kernels can be launched")


def test_without_a_gpu_the_command_says_why_and_fails(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(driver, "LIBRARY", str(tmp_path / "no-driver.so"))
    assert main(["hat", str(kernel_package(tmp_path)), "--results_file", str(tmp_path / "r.csv")]) == 1
    assert "host factor=0.5: skipped\n  there is no CUDA GPU here" in capsys.readouterr().out


@pytest.mark.parametrize(("linkage", "symbol"), [('extern "C"', b"scale"), ("", b"_Z5scalePKffPf")])
def test_nvrtc_makes_machine_code(tmp_path, compiler, linkage, symbol):
    (tmp_path / "k.cu").write_text(KERNEL % linkage)
    code, name = compiler.compile(tmp_path / "k.cu", "scale", 90)
    assert code.startswith(b"\x7fELF") and name == symbol


def test_nvrtc_makes_ptx_for_a_newer_gpu_and_names_a_faulty_line(tmp_path, compiler):
    (tmp_path / "k.cu").write_text(KERNEL % "")
    assert b".entry _Z5scale" in compiler.compile(tmp_path / "k.cu", "scale", 990)[0]
    (tmp_path / "k.cu").write_text((KERNEL % "").replace("factor *", "fuctor *"))
    with pytest.raises(BenchmarkError, match=r"k\.cu\(4\).*fuctor"):
        compiler.compile(tmp_path / "k.cu", "scale", 90)
