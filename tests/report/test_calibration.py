from dataclasses import replace

import numpy as np
import pytest

from steadybench.calibration import caches, cpu, kernels, peak
from steadybench.calibration.suite import subjects
from steadybench.errors import SkipCase
from steadybench.measure.devices import Device
from steadybench.measure.harness import run_case
from steadybench.measure.suite import Point, resolve
from steadybench.toolchain.build import compiler_version

needs_compiler = pytest.mark.skipif(compiler_version(cxx=False) is None, reason="needs a C compiler")


@pytest.fixture(autouse=True)
def little_work(monkeypatch):
    monkeypatch.setattr(caches, "MEMORY_BYTES", (2**22, 2**22))
    monkeypatch.setattr(cpu, "SIDE_PER_CUBE_ROOT_OF_THREADS", 256)


def measure(case):
    return run_case(case, {}, warmup=1, repeats=2)


def assert_checked_peak(result):
    assert (result.status, result.checked) == ("ok", True), result.notes
    (name,) = result.rated
    column = {"flops": "peak_gflops_per_s", "bytes": "peak_gb_per_s"}[name]
    assert result.details[column] == pytest.approx(result.workload[name] / result.min_ms / 1e6)


@needs_compiler
@pytest.mark.parametrize("threads", [1, 2, 3])
def test_every_cpu_point_is_checked_or_does_not_apply(threads):
    device = Device(threads=threads)
    (subject,) = subjects(None, device)
    make, methods = resolve(subject.builder)(subject, device), {}
    for point in subject.points:
        try:
            result = measure(make(point))
        except SkipCase:
            continue
        assert_checked_peak(result)
        methods[point.case, *point.params.values()] = result.details["method"]
    assert all(methods[key].startswith("native") for key in [("fma", "float32"), ("read", "memory")])


@needs_compiler
def test_the_native_loops_do_every_call_that_they_are_timed_for():
    loops, data = kernels.Kernels(2), np.empty(0, np.uint64)
    once, thrice = (loops.run(kernels.GROW["float64"], calls, data)[1].view(np.float64) for calls in (1, 3))
    assert thrice == pytest.approx(3 * once)
    buffer = np.ones(1024 + 64, np.uint64)
    data = buffer[-buffer.ctypes.data % 512 // 8 :][:1024]
    assert loops.run(kernels.WARM_AND_READ, 5, data)[1].tolist() == [5 * 512] * 2


@needs_compiler
def test_a_kernel_with_a_wrong_result_gives_no_peak():
    loops = kernels.Kernels(1)
    for case in (loops.fma_case("float32"), loops.read_case(4096, True, {})):
        assert measure(replace(case, run=lambda _, case=case: case.run(None) * 2)).status == "wrong"
    result = measure(peak.matmul_case(32, "bfloat16", np.asarray, lambda a, b: b @ a, "swapped"))
    assert (result.status, result.details) == ("wrong", {})


def test_without_a_compiler_numpy_stands_in_and_the_row_says_so(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    make = cpu.build(None, Device())
    with pytest.raises(SkipCase, match="no working C compiler"):
        make(Point("fma", {"dtype": "float32"}))
    result = measure(make(Point("read", {"level": "memory"})))
    assert_checked_peak(result)
    assert result.details["method"] == "NumPy" and "no working C compiler" in result.notes


@pytest.mark.parametrize("dtype", ["tfloat32", "bfloat16", "float16", "float64", "float32"])
def test_the_gpu_product_passes_its_check_on_a_cpu(dtype):
    assert_checked_peak(measure(peak.torch_matmul_case(128, dtype, "cpu")))


@pytest.mark.parametrize("cache_bytes", [None, 2**21])
def test_the_gpu_sum_counts_every_pass(cache_bytes):
    from steadybench.calibration.cuda import read_case

    result = measure(read_case(2**22, cache_bytes, "cpu"))
    assert_checked_peak(result)
    assert result.workload["bytes"] == 2**22


def test_the_tpu_points_pass_their_checks_on_a_cpu(monkeypatch):
    from steadybench.calibration import tpu

    monkeypatch.setattr(tpu, "SIDE", 64)
    monkeypatch.setattr(tpu, "ROWS", 8)
    (subject,) = subjects(None, Device.named("tpu:0"))
    make = resolve(subject.builder)(subject, Device())
    for point in subject.points:
        assert_checked_peak(measure(make(point)))


def test_threads_that_share_a_cache_count_it_once(tmp_path):
    for number in range(4):  # two cores of two threads each, under one L3
        core = f"{number % 2},{number % 2 + 2}"
        described = [
            (1, "Data", "32K", core),
            (1, "Instruction", "64K", core),
            (3, "Unified", "8192K", "0-3"),
        ]
        for index, values in enumerate(described):
            folder = tmp_path / f"cpu{number}/cache/index{index}"
            folder.mkdir(parents=True)
            for name, value in zip(("level", "type", "size", "shared_cpu_list"), values, strict=True):
                (folder / name).write_text(f"{value}\n")
    (tmp_path / "cpu0/cache/index9").mkdir()
    assert caches.linux_capacities(tmp_path, [0, 1, 2, 3], 4) == {"L1": 2**16, "L3": 2**23}
    assert caches.linux_capacities(tmp_path, [0, 1, 2, 3], 1) == {"L1": 2**15, "L3": 2**23}
    assert caches.linux_capacities(tmp_path, [7], 1) == {}


def test_a_working_set_fits_its_level_and_not_the_one_before():
    sizes = {"L1": 2**16, "L2": 2**20, "L3": 2**25}
    assert [caches.working_set(level, sizes) for level in sizes] == [2**15, 2**18, 2**22]
