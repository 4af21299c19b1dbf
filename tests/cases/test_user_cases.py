"""The user's own cases: listing, cache keys, errors, the helper and the examples."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from steadybench import function_case, run_case
from steadybench.cases import listing
from steadybench.cases.suite import SUITE, file_subject
from steadybench.files.patterns import distinct_names, find_files
from steadybench.measure.devices import Device
from steadybench.plugin import PlanContext
from steadybench.report.tables import read_table
from steadybench.runner.command import measure_now

HEAD = "from steadybench import BenchmarkCase, SkipCase, function_case\n"


def plan(folder, source=None, **config):
    if source is not None:
        (folder / "mine.py").write_text(HEAD + source)
    return file_subject(folder / "mine.py", PlanContext(config, folder / "scratch"))


def results(subject):
    return [
        point.result for _, point in measure_now(SUITE, replace(subject, warmup=0, repeats=1), Device(), None)
    ]


def test_an_edit_to_any_local_module_changes_the_key_and_nothing_else_imports_again(tmp_path, monkeypatch):
    (tmp_path / "pack").mkdir()
    modules = {
        "near.py": "import far",
        "far.py": "",
        "pack/late.py": "from . import later",
        "pack/later.py": "",
    }
    for name, source in (modules | {"unused.py": ""}).items():
        (tmp_path / name).write_text(source)
    source = "import near, yaml\ndef f():\n    from pack import late\nCASES = [function_case(f)]"
    subject = plan(tmp_path, source)
    assert set(subject.identity["modules"]) == {"mine.py", *modules}
    assert "PyYAML" in subject.libraries
    with monkeypatch.context() as patch:
        patch.setattr(listing, "_survey", None)
        (tmp_path / "unused.py").write_text("x = 1")
        assert plan(tmp_path) == subject
    (tmp_path / "far.py").write_text("x = 1")
    assert plan(tmp_path).identity != subject.identity


def test_an_edit_within_the_second_is_not_hidden_by_bytecode(tmp_path):
    helper = tmp_path / "helper.py"
    helper.write_text("N = 1")
    subprocess.run([sys.executable, "-m", "py_compile", helper], check=True)
    stamp = helper.stat().st_mtime_ns
    helper.write_text("N = 2")
    os.utime(helper, ns=(stamp, stamp))
    subject = plan(tmp_path, "import helper\nCASES = [function_case(dict, params={'n': helper.N})]")
    assert subject.points[0].params == {"n": 2}


@pytest.mark.parametrize(
    ("source", "status", "note"),
    [
        ("\nimport nowhere", "error", "mine.py, line 3: ModuleNotFoundError: No module named 'nowhere'"),
        ("def f(:", "error", "mine.py, line 2: SyntaxError"),
        ("import broken", "error", "broken.py, line 2, via mine.py, line 2: ZeroDivisionError"),
        ("raise SystemExit(3)", "error", "mine.py, line 2: SystemExit"),
        ("import os; os.abort()", "crashed", 'mine.py", line 2'),
        ("raise SkipCase('needs a GPU')", "skipped", "needs a GPU"),
        ("cases = []", "error", "defines no cases"),
        ("CASES = [print]", "error", "Wrap a function in function_case"),
    ],
)
def test_a_file_that_cannot_be_imported_is_one_row(tmp_path, source, status, note):
    (tmp_path / "broken.py").write_text("\n1 / 0")
    (point,) = plan(tmp_path, source).points
    assert point.outcome[0] == status and note in point.outcome[1]


def test_an_import_that_hangs_is_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MIN_START_TIMEOUT_S", 0)
    assert plan(tmp_path, "import time; time.sleep(600)", timeout_s=0.5).points[0].outcome[0] == "timeout"


def test_functions_get_the_real_params_and_failures_stay_apart(tmp_path):
    subject = plan(
        tmp_path,
        "CASES = [function_case(lambda f: f(), params={'f': [lambda: 1, lambda: 2]}, reference=lambda f: 1),\n"
        "  function_case(lambda: [][0], name='raises'), function_case(print, 'noise')]",
    )
    assert [point.params for point in subject.points[:2]] == [{"f": "<lambda>"}, {"f": "<lambda>", "#": 2}]
    found = results(subject)
    assert [result.status for result in found] == ["ok", "wrong", "error", "ok"]
    assert "mine.py, line 3" in found[2].notes


def test_function_case_sweeps_and_counts_work():
    case = function_case(
        np.dot,
        inputs=lambda n, v: (np.full(n, v),) * 2,
        params={"n": [2, 3], "v": 1.5},
        work=lambda n, v: {"flops": 2 * n},
    )
    assert case.params == ({"n": 2, "v": 1.5}, {"n": 3, "v": 1.5})
    assert run_case(case, case.params[1], warmup=0, repeats=1).workload["flops"] == 6


@pytest.mark.parametrize(
    ("output", "expected", "status"),
    [
        ({"a": [np.ones(3), "x"]}, {"a": [np.ones(3) + 1e-6, "x"]}, "ok"),
        (np.full(3, 1e-9), np.full(3, 2e-9), "wrong"),
        (np.ones((3, 1)), np.ones(3), "wrong"),
        (np.array([np.nan]), np.array([1.0]), "wrong"),
        (np.array([10**9]), np.array([10**9 + 1]), "wrong"),
        ([1, 2], [1], "wrong"),
        (None, np.ones(2), "wrong"),
    ],
)
def test_function_case_compares_with_its_reference(output, expected, status):
    case = function_case(lambda: output, reference=lambda: expected)
    assert run_case(case, {}, warmup=0, repeats=1).status == status


def test_files_of_one_name_are_told_apart(tmp_path):
    for name in ("a/x.py", "b [1]/x.py", "b [1]/y.py", "b [1]/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    files = find_files([f"{tmp_path}/a/*", f"{tmp_path}/b [1]", f"{tmp_path}/a/x.py"], ".py", "files")
    assert distinct_names(files) == ["a/x.py", "b [1]/x.py", "y.py"]


def test_the_examples_go_from_nothing_to_a_plot(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "cases", tmp_path / "examples" / "cases")
    run = [
        sys.executable,
        "-m",
        "steadybench",
        "run",
        "results/cases.png",
        "--configfile",
        "examples/cases/config.yaml",
    ]
    subprocess.run(
        [*run, "--config", "rounds=1", "calibrate=false", "profile=cases"], cwd=tmp_path, check=True
    )
    table = read_table(tmp_path / "results" / "cases.csv")
    assert list(table["case"]) == ["softmax", "sort", "sort", "sum", "linear", "linear"]
    assert (table["status"] == "ok").all() and table["checked"].all()
    assert list(table["kernel_ms"].notna()) == [True, False, False, False, True, True]
    assert (tmp_path / "results" / "cases.png").stat().st_size > 0
