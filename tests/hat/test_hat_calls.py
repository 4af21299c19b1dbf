"""Real C functions get the arguments that their description promises."""

import ctypes
import subprocess

import numpy as np
import pytest
from hat_support import (
    affine,
    case_of,
    compile_c,
    function,
    make_package,
    reference,
    runtime,
    scalar,
    subject_of,
    time_here,
    write_hat,
)

from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
from steadybench.hat import batches, rotation

INTEGERS = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def counter(path, name):
    return ctypes.c_long.in_dll(ctypes.CDLL(str(path.with_suffix(".so"))), name).value


@pytest.mark.parametrize("folder", ["matmul_dynamic", "matmul_static", "matmul_object"])
def test_acceras_matmul_matches_numpy(runnable_fixtures, folder):
    references = {"matmul_*": reference(runnable_fixtures, "def f(A, B, C): C += A @ B")}
    result = time_here(runnable_fixtures / folder / "matmul.hat", references=references, tolerance=5e-6)
    assert (result.status, result.checked, result.details["timer"]) == ("ok", True, "native")


def test_acceras_runtime_sizes_match_numpy(runnable_fixtures, timer):
    references = {"*": reference(runnable_fixtures, "def f(M, N, A, B, C): return A + B")}
    path = runnable_fixtures / "add_bias" / "add_bias.hat"
    result = time_here(path, references=references, sizes={"M": 3}, flops={"*": "M*N"})
    assert (result.checked, result.details["sizes"], result.details["timer"]) == (True, "M=3 N=128", timer)
    assert result.workload["flops"] == 384


def test_the_fixtures_that_cannot_run_say_why(fixtures):
    with pytest.raises(SkipCase, match="needs windows"):
        case_of(fixtures / "public" / "sample_gemm_library.hat")
    with pytest.raises(BenchmarkError, match=r"'Range_model_s\.a' is missing"):
        case_of(fixtures / "public" / "sample_range_library.hat", check_target=False)
    status, note = subject_of(fixtures / "cuda_twice" / "twice.hat").points[0].outcome
    assert status == "skipped" and "needs a GPU" in note and "twice.cu is missing" in note


def test_every_element_type_by_value_by_pointer_and_returned(tmp_path, timer):
    types = [*INTEGERS, "bool", "float", "double", "long double", "int", "size_t", "float16_t", "bfloat16_t"]
    source, tables = "typedef uint16_t float16_t, bfloat16_t;\n", []
    for n, c in enumerate(types):
        source += f"{c} f{n}({c} v, const {c} *x, {c} *y) {{ y[0] = v; y[1] = x[2]; return x[1]; }}\n"
        arrays = affine("x", f"const {c}*", [3], [1]), affine("y", f"{c}*", [2], [1], "output")
        tables.append(function(f"f{n}", scalar("v", c), *arrays, returns=c))
    path = make_package(tmp_path, source, *tables)
    references = {"*": reference(tmp_path, "def f(v, x, y):\n y[:] = v, x[2]\n return x[1]")}
    assert all(
        time_here(path, f"f{n}", references=references, sizes={"v": 3}).checked for n in range(len(types))
    )


def test_arguments_beyond_the_registers(tmp_path, timer):
    types = ["int8_t", "float", "int64_t", "double"] * 6
    parameters = ", ".join(f"{c} a{n}" for n, c in enumerate(types))
    source = f"double f({parameters}) {{ return {' + '.join(f'a{n} * {n}' for n in range(24))}; }}"
    table = function("f", *(scalar(f"a{n}", c) for n, c in enumerate(types)), returns="double")
    references = {"f": reference(tmp_path, "def f(*a): return np.arange(24) @ a")}
    sizes = {f"a{n}": 5 - n for n in range(24)}
    assert time_here(make_package(tmp_path, source, table), references=references, sizes=sizes).checked


def test_padded_offset_column_major_and_reversed_arrays(tmp_path, timer):
    source = """void f(const float *a, float *b) {
        for (int i = 0; i < 5; i++) for (int j = 0; j < 3; j++) b[-i * 3 + j] = a[7 + i + j * 1000]; }"""
    arrays = (
        affine("a", "const float*", [5, 3], [1, 1000], offset=7),
        affine("b", "float*", [5, 3], [-3, 1], "output"),
    )
    path = make_package(tmp_path, source, function("f", *arrays))
    assert time_here(path, references={"f": reference(tmp_path, "def f(a, b): return a")}).checked


def test_a_wrong_or_missing_result_gets_no_time(tmp_path):
    source = "void f(float *a, float *b) { for (int i = 0; i < 99; i++) b[i] = a[i]; }"
    table = function("f", affine("a", "float*", [100], [1]), affine("b", "float*", [100], [1], "output"))
    path = make_package(tmp_path, source, table)
    with pytest.raises(WrongOutput, match=r"b differs .* 1 of 100 values: at \[99\]"):
        case_of(path, references={"f": reference(tmp_path, "def f(a, b): b[:] = a")})
    result = time_here(path)
    assert not result.checked and "unchecked" in result.notes


ALLOCATING = """long live;
void release(void *p) { live--; free(p); }
void f(const int32_t *n, int32_t **out, uint32_t *length) {
    live++; *length = *n; *out = malloc(4 * *n); for (int i = 0; i < *n; i++) (*out)[i] = i; }"""
ALLOCATING_TABLE = function(
    "f",
    affine("n", "int32_t*", [], []),
    runtime("out", "int32_t**", "length", "output"),
    scalar("length", "uint32_t*", "output"),
)


def test_allocated_results_are_checked_and_released(tmp_path, timer):
    path = make_package(tmp_path, ALLOCATING, ALLOCATING_TABLE)
    references = {"f": reference(tmp_path, "def f(n, out, length): return np.arange(n)")}
    result = time_here(path, references=references, sizes={"n": 9}, deallocator="release")
    assert (result.checked, result.details["sizes"], counter(path, "live")) == (True, "n=9 length=9", 0)


def test_a_leak_is_bounded_and_the_row_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "LEAK_LIMIT_BYTES", 1 << 20)
    path = make_package(tmp_path, ALLOCATING, ALLOCATING_TABLE)
    result = time_here(path, sizes={"n": 256}, min_time_s=1000)
    assert "short of the minimums" in result.notes
    assert counter(path, "live") * 1024 <= 1 << 20


def test_a_buffer_is_sized_by_a_first_call_with_null(tmp_path, timer):
    source = """void f(const int32_t *x, int32_t *big, int64_t *count) { *count = 0;
        for (int i = 0; i < 50; i++) if (x[i] > 20) { if (big) big[*count] = x[i]; ++*count; } }"""
    outputs = runtime("big", "int32_t*", "count", "input_output"), scalar("count", "int64_t*", "output")
    path = make_package(tmp_path, source, function("f", affine("x", "int32_t*", [50], [1]), *outputs))
    assert time_here(
        path, references={"f": reference(tmp_path, "def f(x, big, count): return x[x > 20]")}
    ).checked


def test_calls_rotate_through_aligned_sets_and_overwritten_inputs_are_restored(tmp_path, timer):
    source = """long calls, stale, misaligned, repeats; static float *last;
    void f(float *x) { calls++; stale += x[0] < 0; misaligned += (uintptr_t)x % 64; repeats += x == last;
        last = x; x[0] = -1; usleep(300); }"""
    path = make_package(tmp_path, source, function("f", affine("x", "float*", [1024], [1], "input_output")))
    case = case_of(path, input_sets_mb=1 / 64)
    sets = case.setup({})
    sets.passes_per_restore, sets._calls_since_restore = 1, 5  # whatever calibration read on a busy machine
    before = {name: counter(path, name) for name in ("calls", "stale", "misaligned", "repeats")}
    sets.time(13)
    sets.time(10)
    assert sets.count == 5
    assert [counter(path, name) - old for name, old in before.items()][:3] == [23, 0, 0]
    assert counter(path, "repeats") - before["repeats"] <= 1


def test_sets_exceed_the_cache_by_default(tmp_path):
    path = make_package(tmp_path, "void f(float *x) {}", function("f", affine("x", "float*", [1024], [1])))
    inputs = case_of(path).setup({}).inputs
    assert (rotation.set_count(inputs, None, 100 << 20) - 1) * 4096 == 200 << 20
    assert (rotation.set_count(inputs, None, 0) - 1) * 4096 == 50 << 20


def test_a_size_beyond_memory_allocates_nothing(tmp_path):
    table = function("f", affine("x", "float*", [2**40, 2**20], [2**20, 1]))
    with pytest.raises(MemoryError, match="the inputs need"):
        case_of(make_package(tmp_path, "void f(float *x) {}", table))


def test_the_users_own_inputs(tmp_path):
    source = "int f(const int *x) { return x[0] + x[1]; }"
    path = make_package(tmp_path, source, function("f", affine("x", "int*", [2], [1]), returns="int"))
    np.savez(tmp_path / "inputs.npz", x=[-700, 1000])
    settings = {"inputs": {"f": str(tmp_path / "inputs.npz")}}
    assert time_here(path, references={"f": reference(tmp_path, "def f(x): return 300")}, **settings).checked
    np.savez(tmp_path / "inputs.npz", x=[1, 2, 3])
    with pytest.raises(BenchmarkError, match=r"has shape \(3,\), not \(2,\)"):
        case_of(path, **settings)


def test_a_c_library_function_is_not_mistaken_for_the_packages(tmp_path):
    path = make_package(tmp_path, "void f(void) { usleep(1); }", function("getpid"))
    with pytest.raises(BenchmarkError, match="does not export getpid"):
        case_of(path)


def test_an_archive_with_globals_and_a_dependency_at_a_stale_path(tmp_path, monkeypatch):
    source = (
        "extern int base; int own = 2; double exp(double); double f(double x) { return exp(x) + base + own; }"
    )
    compile_c(tmp_path, source, "code.o", ["-c", "-fPIE"])
    compile_c(tmp_path, "int base = 40;", "globals.o", ["-c", "-fPIE"])
    subprocess.run(["ar", "rc", "code.a", "code.o"], cwd=tmp_path, check=True)
    needs = (
        'dynamic = [{target_file = "/gone/globals.o"}, {target_file = "-lm"}, {target_file = "libgone.so.1"}]'
    )
    table = function("f", scalar("x", "double"), returns="double")
    path = write_hat(tmp_path, table, link_target="code.a", dependencies=needs)
    assert time_here(path, references={"f": reference(tmp_path, "def f(x): return np.exp(x) + 42")}).checked
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(SkipCase, match=r"code\.a must be linked"):
        case_of(path)


def test_batches_meet_both_minimums():
    timing = {
        "min_batches": 10,
        "min_time_s": 30,
        "min_calls": 100,
        "max_batches": 20_000,
        "warmup_calls": None,
    }
    sampling, note = batches.plan_batches(timing, 200e-6, float("inf"))
    assert (sampling.min_samples, sampling.min_time_s, sampling.calls_per_sample, note) == (10, 30, 100, "")
    assert batches.plan_batches(timing, 2e-9, float("inf"))[0].calls_per_sample == pytest.approx(
        750_000, abs=1
    )
