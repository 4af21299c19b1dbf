"""`race`, with real workers but one heat, or three where outputs differ. Nothing here depends on speed."""

import functools
import os
import pickle
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from steadybench import BenchmarkError, race
from steadybench.compare import race as racing
from steadybench.compare.parcel import Packer
from steadybench.compare.race_inputs import spread_for
from steadybench.records.record import Pair

once = functools.partial(race, budget_s=1e-3)


def test_closures_are_named_checked_and_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    step = 1
    result = once(
        lambda x, y: x * y + step,
        lambda x, y: [[value * y + step for value in row] for row in x],
        {"<b>": lambda x, y: x.__imul__(y).__iadd__(step) is None or None},  # in place
        inputs=lambda: [np.random.default_rng().random((4, 5)), 2],
    )
    assert {row["name"]: row["outputs"] for row in result.rows} == dict.fromkeys(
        ["lambda #1", "lambda #2", "<b>"], "same"
    )
    assert result.best is None and all(row["ms"] > 0 and row["rank"] == 1 for row in result.rows)
    assert "<b>" in str(result) == repr(result) and "<b>" not in result._repr_html_()
    assert "&lt;b&gt;" in result._repr_html_() and not os.listdir()


def test_outputs_that_differ_are_loud_and_leave_no_best(capsys):
    functions = {"rough": lambda x: x + 1e-3, "exact": lambda x: x}
    result = once(**functions, inputs=np.ones(3))
    assert (
        result.best is None
        and [(row["rank"], row["outputs"]) for row in result.rows] == [(None, "differ")] * 2
    )
    assert "1.001 in rough, 1 in exact" in capsys.readouterr().err and "the outputs differ" in str(result)
    assert once(functions, inputs=np.ones(3), tolerance=0.01).rows[0]["outputs"] == "same"


def test_a_failure_is_a_row_unless_all_fail(capsys):
    result = once(sum, max, lambda values: 1 / 0, inputs=lambda: (n for n in range(2)))
    assert [row["status"] for row in result.rows] == ["ok", "ok", "error"]
    assert "`lambda` failed: ZeroDivisionError" in capsys.readouterr().err
    with pytest.raises(BenchmarkError, match="missing 1 required"):
        once(lambda x: x, lambda x: x)


@pytest.mark.parametrize(
    ("inputs", "function", "arguments"),
    [
        ([1, 2], lambda a, b: 0, (1, 2)),
        ([1, 2], lambda values, start=0: 0, ([1, 2],)),
        ([1, 2, 3], lambda a, b: 0, ([1, 2, 3],)),
        ([[1, 2]], lambda values: 0, ([1, 2],)),
        ([(1, 2)], lambda a, b: 0, (1, 2)),
        (([1],), lambda values: 0, ([1],)),
        ({"b": 2, "a": 1}, lambda a, b, c=3: 0, (1, 2)),
        ({"b": 2}, lambda table: 0, ({"b": 2},)),
    ],
)
def test_a_list_or_a_dict_is_data_unless_it_holds_the_arguments(inputs, function, arguments):
    spread = spread_for(inputs, [function, max])
    assert spread(inputs) == arguments and bool(spread.remark) != isinstance(inputs, tuple)


def test_a_script_needs_no_guard_even_if_it_is_imported(tmp_path):
    (tmp_path / "script.py").write_text(
        "import steadybench\ndef f(values): return values\n"
        "print(steadybench.race(f, f, inputs=[1, 2], budget_s=1e-3).rows[1]['outputs'])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", "import script"], cwd=tmp_path, text=True) == "same\n"
    )


@pytest.mark.parametrize(
    "view", [lambda x: x[:, 1], lambda x: x[::-2].T, lambda x: np.broadcast_to(x[0], (3, 6))]
)
@pytest.mark.parametrize("order", "CF")
def test_a_view_keeps_its_strides(view, order):
    given = view(np.array(np.arange(24.0).reshape(4, 6), order=order))
    copy = pickle.loads(Packer(None).pack(given))
    assert copy.strides == given.strides and (copy == given).all()


def test_the_warm_parent_gets_only_installed_modules():
    packer = Packer(__name__)
    packer.pack(lambda: (np.zeros(1), os.getpid(), race))
    assert packer.installed_modules() == ["numpy"]


@pytest.mark.parametrize(
    ("heats", "call_ms", "extends", "goes_on"),
    [(4, 1, True, False), (2, 1, True, True), (4, 100, True, True), (2, 100, False, False)],
)
def test_the_default_budget_grows_only_where_it_could_decide_nothing(heats, call_ms, extends, goes_on):
    reading = SimpleNamespace(pair=Pair("turns", [[call_ms], [call_ms]], [0], 0.0))
    contest = SimpleNamespace(readings=[reading] * heats, match=SimpleNamespace(sides=(0, 1)), owed=False)
    comparison = racing._Heats(None, racing.QUICK_BUDGET_S, spent_s=3, before_s=1, extends=extends)
    assert comparison._affordable(SimpleNamespace(open=[contest], seconds=1)) == goes_on


@pytest.mark.parametrize(
    ("functions", "options", "message"),
    [
        ([sum], {}, "takes 2 to 26 functions"),
        ([sum, 3], {}, "3 is not a function"),
        ([sum, max], {"input": [1]}, "`input` is no option"),
        ([sum, max], {"budget_s": 0}, "`budget_s`: expected"),
        ([sum, max], {"inputs": threading.Lock()}, "the inputs cannot be pickled.*Give `inputs` a function"),
        ([sum, threading.Lock().locked], {}, "`locked` cannot be pickled.*Make the object"),
    ],
)
def test_bad_input(functions, options, message):
    with pytest.raises(BenchmarkError, match=message):
        race(*functions, **options)
