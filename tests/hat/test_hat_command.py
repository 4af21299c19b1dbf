"""`steadybench hat` and hatlib's Python functions, through real workers."""

import csv
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hat_support import compile_c, function, make_package, reference, runtime, scalar, write_hat

from steadybench.cli.main import main
from steadybench.errors import BenchmarkError
from steadybench.hat import Benchmark, run_benchmark
from steadybench.hat.statistics import NAMES
from steadybench.report.tables import read_table

QUICK = ["--min_time_in_sec", "0", "--batch_size", "3", "--input_sets_minimum_size_MB", "1"]
SOURCE = """
void f_slow(void) { usleep(200); }
void f(void) {}
void crash(void) { *(volatile int *)0 = 1; }
void hang(void) { for (;;) pause(); }
void f_Initialize(void) { abort(); }
float total(int64_t M, int64_t N, const float *A) { float s = 0; for (int i = 0; i < M * N; i++) s += A[i]; return s; }
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sized = function(
        "total",
        scalar("M", "int64_t"),
        scalar("N", "int64_t"),
        runtime("A", "float*", "M*N"),
        returns="float",
    )
    return make_package(
        tmp_path, SOURCE, *map(function, ["f_slow", "crash", "hang", "f", "f_Initialize"]), sized
    )


def rows(path):
    with open(path) as file:
        return list(csv.DictReader(file))


def test_a_crash_and_a_hang_cost_one_row_each(package, capsys):
    assert main(["hat", str(package), *QUICK, "--timeout_s", "5", "--store_in_hat", "--time_in_ms"]) == 1
    details = {row["function_name"]: row for row in rows("results.details.csv")}
    statuses = {
        "f_slow": "ok",
        "crash": "crashed",
        "hang": "timeout",
        "f": "ok",
        "f_Initialize": "skipped",
        "total": "ok",
    }
    assert {name: row["status"] for name, row in details.items()} == statuses
    assert "SIGSEGV" in details["crash"]["note"] and details["total"]["sizes"] == "M=128 N=128"
    table = {row["function_name"]: row for row in rows("results.csv")}
    assert list(table["f"]) == ["function_name", *NAMES] and "f_Initialize" not in table
    assert table["crash"]["mean"] == ""
    # Milliseconds are only printed.
    functions = tomllib.loads(package.read_text())["functions"]
    mean_s = functions["f_slow"]["auxiliary"]["mean_duration_in_sec"]
    assert float(table["f_slow"]["mean"]) == pytest.approx(mean_s)
    assert f"{mean_s * 1e3:.6g} ms" in capsys.readouterr().out
    assert "auxiliary" not in functions["crash"]


def test_results_are_appended_and_flags_are_forgiving(package, capsys):
    command = ["hat", str(package), *QUICK, "--min_time_in_sec", "0.01", "--cpp", "--functions", "total"]
    assert main([*command, "--verbose", "False", "--sizes", "M=2,3"]) == 0
    assert capsys.readouterr().err == ""
    assert main([*command, "--verbose"]) == 0
    assert "batches of" in capsys.readouterr().err
    assert [row["function_name"] for row in rows("results.csv")] == ["total"] * 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--functions", "f_"], "no function is named 'f_'"),
        (["--sizes", "m=3"], "They take: M, N"),
        (["--sizes", "M=1,2", "--store_in_hat"], "Give M one value"),
        (["--sizes", "M=4,096"], "write 4096"),
        (["--ranges", "B=0,1"], "`ranges`: no function takes 'B'. They take: A"),
        (["--results_file", "code.hat"], "has other columns"),
        (["--references", "f=gone.py:f"], "gone.py: cannot be read"),
    ],
)
def test_bad_input_is_refused_before_any_timing(package, capsys, flags, message):
    assert main(["hat", str(package), *flags]) == 2
    assert message in capsys.readouterr().err


def test_run_benchmark_meets_both_minimums(package):
    slow, empty = run_benchmark(
        package, False, 7, 0.05, 2, functions=["f_slow", "f", "f_Initialize"], gpu_id=0
    )
    assert (slow.function_name, empty["function_name"], slow.timer) == ("f_slow", "f", "native")
    assert len(slow.batch_means) >= 7 and 2 * sum(slow.batch_means) >= 0.05 * 0.999
    assert slow.min_of_means >= 200e-6  # usleep's own promise


def test_benchmark_run_divides_by_the_calls_made(package):
    mean_ms, batches_ms = Benchmark(package).run("f_slow", 0, 1, 1, 0, time_in_ms=True)
    assert batches_ms == [pytest.approx(mean_ms)] and mean_ms >= 0.2
    with pytest.raises(ValueError, match="no function 'g'"):
        Benchmark(package).run("g")
    with pytest.raises(BenchmarkError, match="crashed"):
        Benchmark(package).run("crash")


def test_hatlibs_callbacks_choose_sizes_and_data(package, tmp_path):
    def fill(sets):
        for arguments in sets[:2]:
            arguments[2].value[...] = 2
        return sets[:2]

    mean_s, _ = Benchmark(package).run(
        "total",
        min_time_in_sec=0,
        dyn_func_shape_fn=lambda info: [[30, 50]],
        input_data_process_fn=fill,
        references={"total": reference(tmp_path, "def f(M, N, A): return 3000")},
    )
    assert mean_s > 0


def test_a_crash_on_negative_inputs_says_so_and_a_range_avoids_it(tmp_path):
    source = "float f(int n, float *x) { for (int i = 0; i < n; i++) if (x[i] < 0) abort(); return *x; }"
    path = make_package(
        tmp_path, source, function("f", scalar("n", "int"), runtime("x", "float*", "n"), returns="float")
    )
    settings = {"min_time_in_sec": 0, "references": {"f": reference(tmp_path, "def f(n, x): return x[0]")}}
    (result,) = run_benchmark(path, **settings)
    assert (
        result.status == "crashed" and "negative numbers in `x`" in result.note and "`ranges`" in result.note
    )
    assert run_benchmark(path, ranges={"x": (0, 1)}, **settings)[0].checked


def test_a_shared_library_finds_the_one_deployed_beside_it(tmp_path):
    compile_c(tmp_path, "int helper(void) { return 1; }", "libhelper.so")
    compile_c(
        tmp_path,
        "int helper(void); void f(void) { helper(); }",
        flags=["-shared", "-fPIC", f"-L{tmp_path}", "-lhelper"],
    )
    path = write_hat(tmp_path, function("f"), dependencies='deploy_files = ["libhelper.so"]')
    assert [result.status for result in run_benchmark(path, min_time_in_sec=0)] == ["ok"]


def test_the_example_goes_through_the_workflow_untouched(tmp_path, monkeypatch):
    example = shutil.copytree(Path(__file__).parents[2] / "examples" / "hat", tmp_path / "examples" / "hat")
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "example.c", "-o", "example.so"], cwd=example, check=True
    )
    before = (example / "example.hat").read_bytes()
    monkeypatch.chdir(tmp_path)
    quick = ["--config", "rounds=1", "calibrate=false"]
    run = [
        sys.executable,
        "-m",
        "steadybench",
        "run",
        "results/hat.png",
        "--configfile",
        "examples/hat/config.yaml",
    ]
    subprocess.run([*run, *quick], check=True)
    table = read_table(tmp_path / "results" / "hat.csv")
    assert list(table["case"]) == ["scale_add", "scale_add", "column_major_trace"]
    assert (table["status"] == "ok").all() and table["checked"].all()
    assert list(table["min_of_means"] * 1e3) == pytest.approx(list(table["min_ms"]))
    assert (example / "example.hat").read_bytes() == before
