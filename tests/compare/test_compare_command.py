"""The command, with real workers. Times come from each case's own timer, so nothing here depends on speed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

from steadybench.cli.main import main
from steadybench.compare import live
from steadybench.runner import crew

HEAD = """
import os, signal
from steadybench import BenchmarkCase, SkipCase

def case(name, ms, run=lambda _: 1, params=({},), setup=dict):
    timer = lambda prepared: lambda calls: calls * (ms() if callable(ms) else ms) / 1e3
    return BenchmarkCase(name, "test", params, setup, lambda fixture: fixture, run, modes=("hot_op",),
                         timer=timer, check=lambda params, fixture, prepared, output: output == 1)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(name, *cases, before=""):
    with open(name, "w") as file:
        file.write(f"{HEAD}\n{textwrap.dedent(before)}\nCASES = [{', '.join(cases)}]\n")
    return name


def compare(*arguments, budget="1000"):
    code = main(["compare", *arguments, "--budget", budget, "--json", "out.json"])
    with open("out.json") as file:
        return code, {row["case"]: row for row in json.load(file)}


def verdicts(rows):
    return {name: row["verdict"] for name, row in rows.items()}


def test_each_kind_of_point_gets_its_verdict(capsys, folder):
    a = write(
        "a.py",
        *("case('up', 2, params=({'n': 8},))", "case('down', 2)", "case('flat', 2)", "case('old', 2)"),
        "case('mended', 2, lambda _: 1 / 0)",
    )
    b = write(
        "b.py",
        *("case('up', 3, params=({'n': 8},))", "case('down', 1)", "case('flat', 2.01)", "case('new', 2)"),
        "case('mended', 2)",
    )
    code, rows = compare(a, b, "--markdown", "out.md")
    assert code == 1
    assert verdicts(rows) == {
        **{"up": "slower", "down": "faster", "flat": "same"},
        **{"old": "only_a", "new": "only_b", "mended": "fixed"},
    }
    up = rows["up"]
    assert (up["params"], up["a_ms"], up["b_ms"], up["checked"]) == ({"n": 8}, 2, 3, True)
    assert up["ci_low"] < up["ratio"] == pytest.approx(1.5) and up["ratio"] < up["ci_high"]
    assert "only in B" in capsys.readouterr().out
    assert "| up n=8 | 2 ms | 3 ms | 1.500 |" in (folder / "out.md").read_text()


def test_a_failure_costs_one_point_and_fails_the_gate():
    a = write(
        "a.py", "case('crash', 2)", "case('wrong', 2)", "case('broken', 2, lambda _: 2)", "case('fine', 2)"
    )
    b = write(
        "b.py",
        "case('crash', 2, lambda _: os.kill(os.getpid(), signal.SIGSEGV))",
        *("case('wrong', 1, lambda _: 2)", "case('broken', 2, lambda _: 2)", "case('fine', 1)"),
    )
    code, rows = compare(a, b)
    assert code == 1
    assert verdicts(rows) == {
        "crash": "newly_fails",
        "wrong": "newly_fails",
        "broken": "both_fail",
        "fine": "faster",
    }
    assert (rows["crash"]["status_b"], rows["wrong"]["status_b"]) == ("crashed", "wrong")
    assert rows["wrong"]["ratio"] is rows["wrong"]["b_ms"] is None


def test_a_spent_budget_is_inconclusive_and_fails_only_on_request():
    a, b = write("a.py", "case('x', 2)"), write("b.py", "case('x', 3)")
    code, rows = compare(a, b, budget="0.001")
    assert (code, rows["x"]["verdict"], rows["x"]["pairs"], rows["x"]["ci_low"]) == (
        0,
        "inconclusive",
        1,
        None,
    )
    assert rows["x"]["more_s"] >= 1 and "more would decide it" in rows["x"]["note"]
    assert compare(a, b, "--fail-on-inconclusive", budget="0.001")[0] == 1


def functions(name, before="", **bodies):
    cases = (f"function_case(lambda: {body}, name={case!r})" for case, body in bodies.items())
    return write(name, *cases, before=f"import numpy as np\nfrom steadybench import function_case\n{before}")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("method", [[], ["--alternate"]])
def test_other_outputs_and_more_memory_are_shown_and_fail_the_gate(capsys, folder, method):
    drawn = "np.random.default_rng().random(9)"
    a = functions("a.py", cut="np.arange(400)", spike="1.0", drawn=drawn)
    b = functions("b.py", cut="np.arange(100)", spike="np.ones(12_000_000)[0]", drawn=drawn)
    code, rows = compare(
        a, b, "--gate", "--threshold", "1e12", "--markdown", "out.md", *method, budget="0.01"
    )
    assert code == 1
    assert {name: (row["outputs"], row["memory"]) for name, row in rows.items()} == {
        "cut": ("differ", "same"),
        "spike": ("same", "more"),
        "drawn": ("not_compared", "same"),
    }
    assert rows["spike"]["b_peak_mb"] - rows["spike"]["a_peak_mb"] == pytest.approx(96, abs=15)
    for text in (capsys.readouterr().out, (folder / "out.md").read_text()):
        assert "; outputs differ in 1; more memory in 1" in text and ", but more memory" in text
        assert "The gate fails: cut: outputs differ: the output is shape (400,) in A" in text
    (record,) = (folder / "results" / "records").rglob("*.json")
    assert json.loads(record.read_text())["points"][0]["result"]["details"]["outputs"] == "differ"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_that_is_held_counts_and_a_checks_reference_does_not():
    head = "import numpy as np; from steadybench import function_case"
    checked = "function_case(lambda: 1.0, name='x', reference=lambda: np.ones(12_000_000)[:1].reshape(()))"
    a = write("a.py", checked, before=head)
    b = functions("b.py", "HELD = np.ones(12_000_000)", x="1.0")
    code, rows = compare(a, b, budget="0.01")
    assert (code, rows["x"]["memory"]) == (0, "more")
    assert compare(a, b, "--memory-threshold", "1000", budget="0.01")[1]["x"]["memory"] == "same"


def test_the_gate_fails_on_nothing_timed_and_on_a_far_undecided_point(capsys):
    a = write("a.py", "case('x', 2)")
    assert compare(a, write("b.py", "case('x', 2.1)"), "--gate", budget="0.001")[0] == 0
    assert compare(a, write("c.py", "case('x', 3)"), "--gate", budget="0.001")[0] == 1
    assert "x: undecided, but B took 1.5 times as long" in capsys.readouterr().out
    assert main(["compare", a, write("d.py", "case('y', 2)"), "--gate", "--json", "-"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out) and "no point was timed on both sides" in printed.err


def test_a_change_within_the_threshold_passes():
    code, rows = compare(write("a.py", "case('x', 2)"), write("b.py", "case('x', 2.1)"), "--threshold", "20%")
    assert (code, verdicts(rows)) == (0, {"x": "same"})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_each_pair_is_fresh_and_the_waiting_side_is_stopped(folder):
    spy = """
    import glob, time
    def ms():
        open(f"{os.getpid()}.pid", "w").close()
        for file in glob.glob("*.pid"):
            if file != f"{os.getpid()}.pid" and os.path.exists(stat := f"/proc/{file[:-4]}/stat"):
                for _ in range(500):  # a signal takes a moment to arrive
                    if (state := open(stat).read().split()[2]) == "T":
                        break
                    time.sleep(0.01)
                open("seen", "a").write(f"{state} {sorted(os.sched_getaffinity(0))}\\n")
        return 2
    """
    _, rows = compare(write("a.py", "case('x', ms)", before=spy), "a.py")
    assert set((folder / "seen").read_text().splitlines()) == {f"T {sorted(os.sched_getaffinity(0))}"}
    workers = [file.stem for file in folder.glob("*.pid")]
    assert len(workers) == 2 * rows["x"]["pairs"]
    assert not any(os.path.exists(f"/proc/{pid}") for pid in workers)


def test_sides_that_do_not_fit_together_alternate(monkeypatch):
    monkeypatch.setattr(crew, "host_memory", lambda: (100, 1))
    _, rows = compare(write("a.py", "case('x', 2)"), write("b.py", "case('x', 3)"))
    assert (rows["x"]["verdict"], rows["x"]["method"]) == ("slower", "processes")
    assert "do not fit in memory" in rows["x"]["note"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_high_estimate_of_memory_gives_way_to_a_measurement(monkeypatch):
    monkeypatch.setattr(live, "host_memory", lambda: (10**9, 10**9))
    _, rows = compare(write("a.py", "case('x', 2)"), write("b.py", "case('x', 3)"))
    assert rows["x"]["method"] == "turns" and "alternated" not in rows["x"]["note"]


def test_a_file_edited_meanwhile_gives_no_verdict(capsys):
    b = write("b.py", "case('x', 2, setup=lambda _: open(__file__, 'a').write('#'))")
    assert main(["compare", write("a.py", "case('x', 2)"), b]) == 2
    assert "changed or vanished" in capsys.readouterr().err


def test_two_pythons(folder):
    for name, ms in (("old", 4), ("new", 2)):
        python = folder / name / "bin" / "python"
        python.parent.mkdir(parents=True)
        (folder / name / "library.py").write_text(f"MS = {ms}")
        python.write_text(f'#!/bin/sh\nPYTHONPATH="{folder / name}" exec "{sys.executable}" "$@"\n')
        python.chmod(0o755)
    file = write("a.py", "case('x', library.MS)", before="import library")
    code, rows = compare(file, "--pythons", "old", "new/bin/python")
    assert (code, rows["x"]["ratio"]) == (0, pytest.approx(0.5))
    code, rows = compare(file, "--pythons", "old", sys.executable)
    assert (code, rows["x"]["verdict"]) == (1, "newly_fails")
    assert "library" in rows["x"]["note"]


def git(*arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository(folder):
    if not shutil.which("git"):
        pytest.skip("needs git")
    git("init", "-b", "main")
    for package in ("src", "elsewhere"):
        (folder / package).mkdir()
        (folder / package / f"in_{package}.py").write_text("MS = 2")
    git("add", ".")
    git("commit", "-m", "first")
    (folder / "src" / "in_src.py").write_text("MS = 3")
    return folder


def test_a_new_benchmark_times_an_old_revision_against_the_working_tree(repository, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(repository / "src"))  # as an editable install would
    file = write("bench.py", "case('x', in_src.MS)", before="import in_src")
    code, rows = compare(file, "--revisions", "main", budget="0.001")
    assert (code, rows["x"]["a_ms"], rows["x"]["b_ms"]) == (0, 2, 3)
    assert git("status", "--short", "--untracked-files=no") == " M src/in_src.py\n"


def test_same_cases_times_both_revisions_with_bs_file(repository):
    git("add", write("bench.py", "case('x', 100 * in_src.MS)", before="import in_src"))
    git("commit", "-m", "cases")
    file = write("bench.py", "case('x', in_src.MS)", before="import in_src")
    _, rows = compare(file, "--revisions", "main", "--same-cases", budget="0.001")
    assert (rows["x"]["a_ms"], rows["x"]["b_ms"]) == pytest.approx((2, 3))


def test_the_documented_gate_stops_a_regression(repository):
    page = (Path(__file__).parents[2] / "docs" / "guide" / "compare.md").read_text()
    workflow = yaml.safe_load(re.search(r"```yaml\n(on:.*?)```", page, re.DOTALL)[1])
    (step,) = (step["run"] for step in workflow["jobs"]["speed"]["steps"] if "compare" in step.get("run", ""))
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    git("add", "src", write("bench.py", "case('x', in_src.MS)", before="import in_src"))
    git("commit", "-m", "slower")
    # A long budget, so that a busy machine cannot end it early.
    assert main([*shlex.split(step.replace("$GITHUB_BASE_REF", "main"))[1:], "--budget", "1000"]) == 1
    assert "**slower**" in (repository / "speed.md").read_text()


def test_a_revision_may_not_borrow_the_working_trees_code(repository, capsys):
    path = f"import sys; sys.path.append({str(repository / 'elsewhere')!r})"
    file = write("bench.py", "case('x', 2)", before=f"{path}; import in_elsewhere")
    assert main(["compare", file, "--revisions", "main", "HEAD"]) == 2
    assert "imported from the working tree" in capsys.readouterr().err
    file = write("bench.py", "case('x', 2, setup=lambda _: __import__('in_elsewhere'))", before=path)
    _, rows = compare(file, "--revisions", "main", "HEAD")
    assert rows["x"]["ratio"] is None and "imported from the working tree" in rows["x"]["note"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.py"], "nothing to compare it with"),
        (["a.py", "missing.py"], "no such file"),
        (["a.py", "matmul"], "two of a kind"),
        (["a.py", "--engines", "xla", "native"], "does not apply"),
        (["a.py", "--pythons", "none", "none"], "is not Python"),
        (["a.py", "--revisions", "nope"], "knows no revision"),
        (["a.py", "a.py", "--revisions", "a", "b", "c"], "or one for each"),
        (["a.py", "empty.py"], "defines no cases"),
        (["a.py", "a.py", "--filter", "nothing"], "no point is left"),
        (["a.py", "a.py", "--json", "src"], "is a folder"),
        (["a.py", "a.py", "--same-cases"], "for one file and its --revisions"),
        (["a.py", "--revisions", ".", "main", "--same-cases"], "would overwrite"),
        (["matmul", "--revisions", "main", "--same-cases"], "does not apply"),
        (["src", "src"], "holds no checkpoint"),
        (["matmul", "--backends", "jax", "tourch"], "nearest is `torch`"),
    ],
)
def test_bad_usage(repository, capsys, arguments, message):
    write("a.py", "case('x', 2)")
    write("empty.py")
    assert main(["compare", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("option", [["--budget", "0"], ["--threshold", "nan"], ["--threshold=-1"]])
def test_bad_numbers(option):
    with pytest.raises(SystemExit) as stop:
        main(["compare", "a.py", "b.py", *option])
    assert stop.value.code == 2
