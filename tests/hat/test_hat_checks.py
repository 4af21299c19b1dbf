"""Faulty functions get no time, and honest ones that look like them do."""

import ctypes
import platform
import py_compile
import sys
from pathlib import Path

import numpy as np
import pytest
from hat_support import affine, case_of, function, make_package, reference, runtime, scalar, subject_of

from steadybench.errors import BenchmarkError, WrongOutput
from steadybench.hat import checks, signs
from steadybench.hat.builder import build
from steadybench.hat.host import NativeRotation
from steadybench.hat.inputs import InputSets
from steadybench.hat.package import load_package
from steadybench.hat.reference import load_reference
from steadybench.hat.suite import require_used
from steadybench.measure.case import DOUBTS
from steadybench.measure.devices import Device

EACH = "for (int i = 0; i < 16; i++)"
TWICE = f"{EACH} y[i] = 2 * x[i];"
X, Y = affine("x", "float*", [16], [1]), affine("y", "float*", [16], [1], "output")
FLOATS = ("float *x, float *y", X, Y)
K = ("int *k, float *x, float *y", affine("k", "int*", [16], [1]), X, Y)
INTEGERS = ("int *x, int *y", affine("x", "int*", [16], [1]), affine("y", "int*", [16], [1], "output"))
IN_PLACE = ("float *x", affine("x", "float*", [16], [1], "input_output"))
LONG = ("float *x", affine("x", "float*", [65536], [1], "input_output"))
# Name: (C body, arguments). `calls` counts from 1, and the test sets `late` once set-up is over.
FUNCTIONS = {
    "twice": (TWICE, FLOATS),
    "past": (f"{TWICE} for (int i = 16; i < 24; i++) y[i] = 0;", FLOATS),
    "past_in_place": ("for (int i = 0; i < 17; i++) x[i] += 1;", IN_PLACE),
    "far_past": ("for (int i = 0; i < 100000; i++) y[i] = 0;", FLOATS),
    "before": (f"{TWICE} y[-1] = 0;", FLOATS),
    "before_first": (f"{TWICE} x[-1] = 0;", FLOATS),
    "padding": (TWICE, ("float *x, float *y", X, affine("y", "float*", [2, 7], [9, 1], "output"))),
    "to_const": (f"{TWICE} x[3] = 9;", ("float *x, float *y", affine("x", "const float*", [16], [1]), Y)),
    "once": (f"if (calls == 1) {TWICE}", FLOATS),
    "tires": (f"if (!late) {TWICE}", FLOATS),
    "late_past": (f"{EACH} x[i] += 1; if (late && calls % 7 == 0) x[16] = 0;", IN_PLACE),
    "one_late_past": (f"{EACH} x[i] += 1; if (late == 1) x[65536] = late++;", LONG),
    "fiftieth_past": (f"{EACH} x[i] += 1; if (calls == 50) x[16] = 0;", IN_PLACE),
    "late_to_input": (f"{TWICE} if (late == 1) x[0] = late++;", FLOATS),
    "drifts": (f"{TWICE} y[0] += late;", FLOATS),
    "to_input": (f"{TWICE} x[3] = 9;", FLOATS),
    "half_done": ("for (int i = 0; i < 10; i++) y[i] = x[i];", FLOATS),
    "random_bits": (f"{EACH} y[i] = rand();", FLOATS),
    "accumulates": (f"used_up += y[0] >= 1; {EACH} y[i] += 1 + x[i];", FLOATS),
    "later_sets": ("used_up += x[0] == 7; if (calls > 2) x[0] = 7;", IN_PLACE),
    "drops": (f"{EACH} y[i] = x[i] > 0 ? 2 * x[i] : 0;", FLOATS),
    "drops_integers": (f"{EACH} y[i] = 2 * abs(x[i]);", INTEGERS),
    "drops_value": (
        "*y = v > 0 ? 2 * v : 0;",
        ("float v, float *y", scalar("v", "float"), scalar("y", "float*", "output")),
    ),
    "max_from_zero": (f"float m = 0; {EACH} m = x[i] > m ? x[i] : m; {EACH} y[i] = m;", FLOATS),
    "drops_beside_index": (f"{EACH} y[i] = __builtin_fabsf(x[k[i]]);", K),
    "drops_beside_root": (f"{EACH} y[i] = __builtin_fabsf(x[i]) * root(k[i]);", K),
    "roots": (f"{EACH} y[i] = root(x[i]);", FLOATS),
    "whole_roots": (f"{EACH} y[i] = root(x[i]) + 1e-6;", INTEGERS),
    "gather": (f"{EACH} y[i] = x[k[i]];", K),
    "prefixes": (f"{EACH} {{ y[i] = 0; for (int j = 0; j < k[i]; j++) y[i] += x[j]; }}", K),
    "histogram": (f"{EACH} y[i] = 0; {EACH} y[(int)(x[i] * 16)]++;", FLOATS),
    "bit_length": (f"{EACH} y[i] = 32 - __builtin_clz(x[i]);", INTEGERS),
    "sees": (f"{EACH} {{ used_up += x[i] < 3 || x[i] > 5; y[i] = x[i]; }}", INTEGERS),
    "rounds_up": ("int fesetround(int); fesetround(0x800);", FLOATS),
    "rounding": ("int fegetround(void); used_up += fegetround();", FLOATS),
}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    source = "long calls, late, used_up;\n"
    source += "double root(double v) { double r = 1; for (int i = 40; i--;) r = (r + v / r) / 2; return r; }"
    source += "".join(f"void {n}({how[0]}) {{ calls++; {body} }}\n" for n, (body, how) in FUNCTIONS.items())
    tables = (function(name, *how[1:]) for name, (_, how) in FUNCTIONS.items())
    return make_package(tmp_path_factory.mktemp("checks"), source, *tables)


@pytest.fixture(autouse=True)
def no_slow_first_call(monkeypatch):
    """A busy machine can hold one up."""
    monkeypatch.setattr(checks, "SLOW_FIRST_CALL_S", 3600)


def variable(package, name):
    return ctypes.c_long.in_dll(ctypes.CDLL(str(package.with_suffix(".so"))), name)


def timed(package, name, numpy=None, **settings):
    """The note, after more calls than there are sets."""
    for counter in ("calls", "late", "used_up"):
        variable(package, counter).value = 0
    references = {name: reference(package.parent, numpy)} if numpy else {}
    case = case_of(package, name, references=references, **settings)
    variable(package, "late").value = 1
    rotation = case.setup({})
    rotation.time(3 * rotation.count)
    case.late_check()
    return case.details()["note"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("past", r"writes past the end of `y`, whose shape is \[16\]"),
        ("past_in_place", "past the end of `x`"),
        ("far_past", "past the end of `y`"),
        ("before", "before the start of `y`"),
        ("before_first", "before the start of `x`"),
        ("padding", "into the padding of `y`"),
        ("to_const", "writes to `x`, which is declared const"),
        ("once", "in its second call, it leaves `y` alone"),
        ("tires", "in a later call, it leaves `y` alone"),
        ("late_past", "in a later call, it writes past the end of `x`"),
        ("one_late_past", "in a later call, it writes past the end of `x`"),
        ("fiftieth_past", "in a later call, it writes past the end of `x`"),
        ("late_to_input", "in a later call, it writes to `x`, which is declared as an input"),
    ],
)
def test_damage_is_found_without_a_reference(package, name, cause, timer):
    with pytest.raises(WrongOutput, match=cause):
        timed(package, name)


DOUBLED = "def f(x, y): return 2 * x"


@pytest.mark.parametrize(
    ("name", "numpy", "cause"),
    [
        ("past", DOUBLED, "past the end"),
        ("to_input", DOUBLED, "x differs"),
        ("once", DOUBLED, "in its second call, y differs"),
        ("drifts", DOUBLED, "in a later call, y differs"),
        ("drops", DOUBLED, "with negative numbers in `x`: y differs.*`ranges`"),
        ("drops_integers", DOUBLED, "negative numbers in `x`"),
        ("drops_value", DOUBLED, "negative numbers in `v`"),
        ("max_from_zero", "def f(x, y): y[:] = x.max()", "negative numbers in `x`"),
        ("drops_beside_index", "def f(k, x, y): return x[k]", "negative numbers in `x`"),
        ("drops_beside_root", "def f(k, x, y): return x * np.sqrt(k)", "negative numbers in `x`"),
    ],
)
def test_a_reference_is_met_in_every_call_and_with_both_signs(package, name, numpy, cause):
    with pytest.raises(WrongOutput, match=cause):
        timed(package, name, numpy)


@pytest.mark.parametrize(
    ("name", "numpy"),
    [
        ("twice", DOUBLED),
        ("half_done", "def f(x, y): y[:10] = x[:10]"),
        ("roots", "def f(x, y): return np.sqrt(x)"),
        ("roots", "import math\ndef f(x, y): return list(map(math.sqrt, x))"),
        ("roots", "def f(x, y): return [float(v) ** 0.5 for v in x]"),
        ("whole_roots", "def f(x, y): y[:] = np.sqrt(x)"),
        ("gather", "def f(k, x, y): return x[k]"),
        ("prefixes", "def f(k, x, y): return [x[:n].sum() for n in k]"),
        ("histogram", "def f(x, y):\n y[:] = 0\n np.add.at(y, (x * 16).astype(int), 1)"),
        ("bit_length", "def f(x, y):\n y[:] = 0\n while x.any(): y += x != 0; x = x >> 1"),
    ],
)
def test_an_honest_function_passes_whatever_its_domain(package, name, numpy, monkeypatch):
    monkeypatch.setattr(signs, "PATIENCE_S", 0.05)
    assert timed(package, name, numpy) == ""


def test_a_long_sum_that_cancels_passes_and_one_that_skips_a_term_does_not(tmp_path):
    source = """float f(int n, int from, float *x) { float s = 0;
        for (int i = from; i < n; i++) s += x[i] - x[n - 1 - i] * 0.999f; return s; }"""
    table = function(
        "f", scalar("n", "int"), scalar("a", "int"), runtime("x", "float*", "n"), returns="float"
    )
    path = make_package(tmp_path, source, table)
    numpy = reference(tmp_path, "def f(n, a, x): return (x - x[::-1] * np.float64(np.float32(0.999))).sum()")
    settings = {"references": {"f": numpy}, "ranges": {"x": [-1, 1]}}
    assert case_of(path, sizes={"n": 100_000, "a": 0}, **settings).check()
    with pytest.raises(WrongOutput):
        case_of(path, sizes={"n": 100_000, "a": 1}, **settings)


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("twice", ""),
        ("random_bits", ""),
        ("to_input", "; it writes to `x`, which is declared as an input"),
        ("half_done", "; it leaves 6 of the 16 values of `y` unwritten"),
    ],
)
def test_what_may_be_meant_is_only_noted(package, name, note):
    assert timed(package, name).partition("; it overwrites")[0] == "unchecked: no reference was given" + note


@pytest.mark.parametrize("name", ["accumulates", "later_sets"])
def test_no_timed_call_gets_a_used_up_set(package, name):
    variable(package, "calls").value = 0
    rotation = case_of(package, name).setup({})
    assert rotation.passes_per_restore
    rotation.passes_per_restore, variable(package, "used_up").value = 1, 0
    rotation.time(3 * rotation.count)
    assert variable(package, "used_up").value == 0


def test_a_first_call_that_does_all_the_work_is_noted(package, monkeypatch):
    monkeypatch.undo()
    first, run = [5e-3], NativeRotation._run
    monkeypatch.setattr(
        NativeRotation,
        "_run",
        lambda self, at, calls: 0 * run(self, at, calls) + (first.pop() if first else 1e-6 * calls),
    )
    details = case_of(package, "twice").details()
    assert "later calls do far less than the first, which took 5 ms" in details["note"]
    assert details[DOUBTS] == "less_work"


def test_a_sudden_gain_is_checked_without_waiting_for_the_end(package, monkeypatch):
    late, run = variable(package, "late"), NativeRotation._run

    def clocked(self, at, calls):
        run(self, at, calls)
        return calls * (1e-5 if late.value else 1e-4)

    monkeypatch.setattr(NativeRotation, "_run", clocked)
    late.value = 0
    timer = case_of(package, "tires").timer(None)
    assert timer(10) == pytest.approx(1e-3)
    late.value = 1
    with pytest.raises(WrongOutput, match="in a later call"):
        timer(10)


def test_a_stated_range_is_all_that_a_function_sees(package):
    assert timed(package, "drops", DOUBLED, ranges={"x": [0, 9]}) == ""
    assert timed(package, "sees", "def f(x, y): return x", ranges={"x": [0, 1], "se*.x": [3, 5]}) == ""
    assert variable(package, "used_up").value == 0
    with pytest.raises(BenchmarkError, match="x is int32, which cannot run from 0 to 1099511627776"):
        timed(package, "sees", ranges={"x": [0, 2**40]})
    with pytest.raises(BenchmarkError, match="expected the lowest and the highest"):
        subject_of(package, ranges={"x": [1, 0]})
    unused = {
        key: {}
        for key in ("functions", "references", "inputs", "flops", "bytes", "sizes", "variants", "settings")
    }
    with pytest.raises(BenchmarkError, match="`ranges`: no function takes 'X'"):
        require_used(unused | {"ranges": {"X": [0, 1]}}, [load_package(package)])


def test_timed_inputs_stay_positive_and_small_sets_stay_dense(package):
    inputs = (
        case_of(package, "twice", references={"twice": reference(package.parent, DOUBLED)}).setup({}).inputs
    )
    values = inputs.template[:, inputs.spans["x"]].view(np.float32)
    assert values.min() >= 0 and values.max() < 1 and inputs.set_bytes == 128


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the rounding mode is x86's")
def test_one_functions_float_modes_do_not_reach_the_next(package):
    subject = subject_of(package, functions=["rounds_up", "rounding"])
    variable(package, "used_up").value = 0
    list(map(build(subject, Device()), subject.points))
    assert variable(package, "used_up").value == 0


def test_a_references_imports_are_its_own_folders_and_fresh(package, tmp_path, monkeypatch):
    for name in ("path", "path_hooks"):
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    for folder, factor in (("a", 2), ("b", 3)):
        (helper := tmp_path / folder / "hat_factor.py").parent.mkdir()
        helper.write_text("FACTOR = 0")
        py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
        helper.write_text(f"FACTOR = {factor}")
        reference(helper.parent, "from hat_factor import FACTOR\ndef f(): return FACTOR")
        assert load_reference(helper.with_name("reference.py"), "f")() == factor


@pytest.mark.parametrize("count", [100, 9200, 1_000_001])
def test_guard_zones_never_move_a_timed_argument_within_its_page(count):
    function = load_package(Path(__file__).parents[2] / "examples/hat/example.hat").function("scale_add")
    guarded, plain = (
        InputSets(function, {"N": count, "alpha": 1}, guarded=each, distinct_bytes=1)
        for each in (True, False)
    )
    moves = [guarded.offsets["y"] - plain.offsets["y"], guarded.set_bytes - plain.set_bytes]
    assert min(moves) >= 64 and guarded.is_fit_to_time == (count > 1e6) == all(
        move % 4096 == 0 for move in moves
    )
