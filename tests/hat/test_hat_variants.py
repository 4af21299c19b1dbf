"""Sizes that vary together, and functions that are variants of one another."""

import argparse

import pytest
from hat_support import QUICK, function, make_package, reference, runtime, scalar, subject_of, write_hat

from steadybench import BenchmarkError
from steadybench.cli import hat as command
from steadybench.hat.builder import build
from steadybench.hat.suite import SUITE
from steadybench.measure.devices import Device
from steadybench.measure.harness import run_case
from steadybench.pipeline.config import parse_config
from steadybench.plugin.kinds import PlanContext
from steadybench.records.contest import by_contest


def sized(name, *sizes, element="float"):
    arguments = [scalar(size, "int64_t") for size in sizes]
    return function(name, *arguments, runtime("y", f"{element}*", sizes[0], "input_output"))


@pytest.mark.parametrize(
    ("sizes", "gemm", "gemv"),
    [
        ({"M": [2, 3], "N": [4, 5], "K": 1}, ["241", "251", "341", "351"], ["41", "51"]),
        ({"M=N=K": [2, 3]}, ["222", "333"], ["22", "33"]),
        ({"M = N": [2, 3], "K": [1, 4]}, ["221", "224", "331", "334"], ["21", "24", "31", "34"]),
        ({"M": [2, 3], "N": "M", "K": "2*N+1"}, ["225", "337"], ["25", "37"]),
        ({"M=N=K": [2, 3], "gemm.K": 9}, ["229", "339"], ["22", "33"]),
        ({"M=N=K": 1, "gemm.M=N": [2, 3]}, ["221", "331"], ["11"]),
    ],
)
def test_sizes_vary_apart_or_together(tmp_path, sizes, gemm, gemv):
    (tmp_path / "code.so").touch()
    points = subject_of(write_hat(tmp_path, sized("gemm", *"MNK"), sized("gemv", *"NK")), sizes=sizes).points
    assert ["".join(map(str, point.params.values())) for point in points] == gemm + gemv


def test_the_command_ties_sizes_too():
    command.add_arguments(parser := argparse.ArgumentParser())
    args = parser.parse_args(["a.hat", "--sizes", "M=N=K=64,128", "T=2*M", "alpha=0.5"])
    assert command._section(args)["sizes"] == {"M=N=K": [64, 128], "T": ["2*M"], "alpha": [0.5]}


def planned(path, **section):
    context = PlanContext(parse_config({"hat": {"packages": [str(path)], **QUICK, **section}}), path.parent)
    return SUITE.arrange(context, SUITE.subjects(context, Device()))


def contests(path, **section):
    points = (point for each in planned(path, **section) for point in each.points)
    found = by_contest(points, lambda point: point.columns)
    return {key: [point.columns["variant"] for point in own] for key, own in found.items()}


def test_bad_sizes_and_variants_are_named(tmp_path):
    path = write_hat(tmp_path, sized("gemm", *"MN"))
    (tmp_path / "code.so").touch()
    for section, message in [
        ({"sizes": {"M=Q": 1}}, "no function takes 'Q'"),
        ({"sizes": {"M": "many"}}, "expected a number, or a formula"),
        ({"settings": "tile"}, "`settings`: no function takes 'tile'"),
        ({"variants": {"all": "gem"}}, "`variants`: no function is named 'gem'"),
    ]:
        with pytest.raises(BenchmarkError, match=message):
            planned(path, **section)
    assert "formula of itself" in planned(path, sizes={"M": "N", "N": "M"})[0].points[0].outcome[1]


def test_variants_share_a_signature_and_a_reference_or_are_declared(tmp_path):
    hashed = [f"k_{digit * 16}" for digit in "ab"]
    tables = [sized(name, "N") for name in ("add", "mul", *hashed)]
    path = write_hat(tmp_path, *tables, sized("wide", "N", element="double"), sized("tiled", "N", "T"))
    (tmp_path / "code.so").touch()
    assert contests(path) == {("k", "N=128"): hashed}
    chosen = {"functions": ["add", "mul", "wide", "tiled"], "sizes": {"T": [1, 2]}}
    assert contests(path, **chosen, references={"*": reference(tmp_path, "def f(n, y): pass")}) == {
        ("f", "N=128"): ["f (reference)", "add", "mul"]
    }
    assert contests(path, **chosen, variants={"op": "tiled, add"}) == {
        ("op", "N=128"): ["tiled T=1", "tiled T=2", "add"]
    }
    assert contests(path, **chosen, settings="T") == {("tiled", "N=128"): ["tiled T=1", "tiled T=2"]}


def test_the_reference_is_timed_on_inputs_that_stay_fresh(tmp_path):
    source = "void twice(int64_t N, int64_t T, float *y) { while (N--) y[N] *= 2; }"
    path = make_package(tmp_path, source, sized("twice", "N", "T"))
    checked = reference(
        tmp_path, "def f(n, t, y):\n    assert len(y) == n == 4000 and y.max() < 1e6\n    y *= 2"
    )
    section = {"sizes": {"N": 4000, "T": [1, 2]}, "settings": "T", "flops": {"*": "N"}, "min_batches": 60}
    (subject,) = planned(path, references={"*": checked}, **section | {"input_sets_mb": 0.5})
    case = build(subject, Device())(subject.points[0])
    result = run_case(case, case.params[0])
    assert (result.case, result.status, result.details["timer"]) == ("f (reference)", "ok", "python")
    assert result.workload["flops"] == 4000 and len(result.samples_ms) >= 60
