"""Functions, commands and variables as sides, with real workers. Nothing here depends on speed."""

import argparse
import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from steadybench.cli.compare import add_arguments
from steadybench.cli.main import main
from steadybench.compare.chosen_case import split_case
from steadybench.compare.command import _Command
from steadybench.compare.variables import parse_variables, with_variables
from steadybench.errors import BenchmarkError
from steadybench.measure.parent import is_running
from steadybench.measure.remote import THREADS
from steadybench.measure.suite import Subject
from steadybench.records.store import read_record

TIMED = """
import os
from steadybench import BenchmarkCase

def case(name, ms, sizes=(1,), run=lambda _: 1):
    return BenchmarkCase(name, "test", tuple({"n": n} for n in sizes), dict, dict, run, modes=("hot_op",),
                         timer=lambda prepared: lambda calls: calls * ms / 1e3)
"""
PLAIN = """
from steadybench import function_case

def loop(values): return [value + 1 for value in values]
def mapped(values): return list(map((1).__add__, values))
def broken(values): return values
def alone(): return 1
SIZE = 3
CASES = [function_case(loop, inputs=lambda n: list(range(n)), params={"n": [50]}, name="first")]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plain.py").write_text(PLAIN)
    return tmp_path


def compare(*arguments, budget="0.001"):
    code = main(["compare", *arguments, "--budget", budget, "--json", "out.json"])
    return code, json.loads(Path("out.json").read_text())


def test_two_cases_of_a_file_meet_by_their_params(folder):
    (folder / "a:b.py").write_text(
        TIMED + "CASES = [case('f', 2, (1, 2)), case('g', 3, (2, 3)), case('h', 1)]"
    )
    code, rows = compare("a:b.py:f", "a:b.py:g", budget="1000")
    assert [(row["case"], row["params"]["n"], row["verdict"]) for row in rows] == [
        ("f / g", 2, "slower"),
        ("f / g", 1, "only_a"),
        ("f / g", 3, "only_b"),
    ]
    assert code == 1 and rows[0]["ratio"] == pytest.approx(1.5)
    assert split_case("a:b.py") == ("a:b.py", None) and split_case("a:b.py::T::x") == ("a:b.py", "T::x")


def test_plain_functions_take_the_inputs_of_another_sides_case(folder):
    (folder / "other.py").write_text("def quick(values): return [*range(1, len(values) + 1)]")
    code, (point,) = compare("plain.py:loop", "plain.py:broken", "other.py:quick")
    sides = {side["name"]: side for side in point["sides"]}
    assert (code, point["params"]) == (0, {"n": 50})
    assert [sides[name]["outputs"] for name in sorted(sides)] == ["same", "differ", "same"]
    assert sides["plain.py:broken"]["rank"] is None


def test_a_setting_that_one_side_lacks_is_met_at_each_value(folder):
    (folder / "tiles.py").write_text(
        "from steadybench import function_case\n"
        "def tiled(x, tile): return x\ndef whole(x): return x\ndef plain(x): return x\n"
        "CASES = [function_case(tiled, inputs=lambda n: n, params={'n': [1], 'tile': [2, 4]}, reference=whole),"
        "function_case(whole, inputs=lambda n: n, params={'n': [1]})]"
    )
    _, points = compare("tiles.py:whole", "tiles.py:tiled", "tiles.py:plain")
    assert [point["params"] for point in points] == [{"n": 1, "tile": 2}, {"n": 1, "tile": 4}]
    assert all(side["outputs"] == "same" for point in points for side in point["sides"])


def test_a_function_without_arguments_needs_no_case(folder):
    (folder / "other.py").write_text("def alone(): return 1")
    _, (row,) = compare("plain.py:alone", "other.py")
    assert (row["case"], row["outputs"]) == ("alone", "same") and row["ratio"] > 0


def test_three_sides_are_ranked_and_stored(folder, capsys):
    cases = "case('f', 4), case('g', 2), case('h', 1, run=lambda _: 1 / 0)"
    (folder / "b.py").write_text(f"{TIMED}CASES = [{cases}]")
    code, (point,) = compare("b.py:f", "b.py:g", "b.py:h", "--gate", budget="1000")
    assert (code, point["best"], [side["rank"] for side in point["sides"]]) == (1, "b.py:g", [1, 2, None])
    assert "B is fastest; C failed." in (out := capsys.readouterr().out) and "C against A: " in out
    (path,) = folder.glob("results/records/compare/*.json*")
    stored = {(each.cells["a"], each.cells["b"]): each for each in read_record(path).points}
    assert len({each.key for each in stored.values()}) == 3 and stored["b.py:f", "b.py:g"].pairs
    assert stored["b.py:g", "b.py:h"].result.status == "error"


def test_a_variable_is_there_before_any_import(folder, monkeypatch):
    """OpenBLAS reads its own variable first, which every worker is otherwise given."""
    monkeypatch.setenv("GONE", "100")
    get = "os.environ.get"
    ms = f"int({get}('OPENBLAS_NUM_THREADS') or {get}('OMP_NUM_THREADS')) * 10 + int({get}('GONE', 0))"
    (folder / "b.py").write_text(f"{TIMED}CASES = [case('f', {ms})]")
    _, (row,) = compare("b.py", "--env", "OMP_NUM_THREADS=1", "--env", "OMP_NUM_THREADS=3 unset GONE")
    assert (row["a_ms"], row["b_ms"]) == pytest.approx((110, 30))


def test_our_engines_follow_the_variable_for_threads():
    subject = with_variables(Subject("prefill", "", "", ()), {"OMP_NUM_THREADS": "3"}, sets_own_threads=True)
    assert (subject.source[THREADS], subject.environment["PJRT_NPROC"]) == (3, "3")


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("", {}),
        ("A=", {"A": ""}),
        (" A=1  B=x,y=2 ", {"A": "1", "B": "x,y=2"}),
        ("XLA_FLAGS=--a=1 --b=2 unset B", {"XLA_FLAGS": "--a=1 --b=2", "B": None}),
        ("A='b=1 c=2' D=it's", {"A": "b=1 c=2", "D": "it's"}),
    ],
)
def test_settings_of_env(text, variables):
    assert parse_variables(text) == variables


def test_any_quoted_value_comes_through():
    draw = random.Random(0)
    for _ in range(300):
        variables = {name: "".join(draw.choices('aB=, "\n$', k=draw.randrange(8))) for name in "XYZ"}
        assert (
            parse_variables(" ".join(f"{name}='{value}'" for name, value in variables.items())) == variables
        )


def test_a_command_runs_in_a_shell_with_the_users_own_variables(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    commands = "cat; echo $CUDA_VISIBLE_DEVICES$X | tr 7 8; rm made", "echo 8b; rm made"
    _, (row,) = compare("--commands", *commands, "--env", "X=b", "--prepare", "touch made")
    assert (row["outputs"], row["note"].count("error")) == ("same", 0) and row["ratio"] > 0


def test_a_command_that_fails_has_no_time():
    code, (row,) = compare("--commands", "echo no such thing >&2; exit 3", "true")
    assert (code, row["ratio"], row["status_a"]) == (1, None, "error")
    assert "exited with code 3: no such thing" in row["note"]


def test_a_failure_that_a_pipe_hides_is_noted():
    _, (row,) = compare("--commands", "printf progress >&2", "no-such-program | cat")
    assert "may have failed" in row["note"] and "no-such-program" in row["note"]
    assert "progress" not in row["note"]


@pytest.mark.skipif(sys.version_info < (3, 13, 1), reason="older parsers take positionals only in one run")
def test_a_flag_may_stand_between_the_sides():
    add_arguments(parser := argparse.ArgumentParser())
    assert parser.parse_args(["a.py", "--budget", "5", "b.py"]).sides == ["a.py", "b.py"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a command's own peak")
def test_a_commands_peak_memory_is_its_own():
    small = _Command("true", os.environ)
    large = _Command(shlex.join([sys.executable, "-Sc", "b'x' * 80_000_000"]) + " | cat", os.environ)
    assert small.first_run() == large.first_run() == ""
    assert small.peak_bytes < 10e6 and 80e6 < large.peak_bytes < 120e6


def test_long_outputs_are_compared_whole():
    first, second, other = (_Command(f"echo {n}; seq 50000", os.environ).first_run() for n in (1, 1, 2))
    assert first == second != other
    with pytest.raises(BenchmarkError, match=r"(?i)syntax error"):
        _Command("echo (", os.environ).first_run()


def test_a_command_that_hangs_ends_with_its_children(folder):
    _, (row,) = compare("--commands", "true", "sleep 300 & echo $! > pid; wait", "--timeout", "2")
    assert (row["verdict"], row["status_b"]) == ("newly_fails", "timeout")
    pid, deadline = int((folder / "pid").read_text()), time.monotonic() + 30
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_running(pid)


def test_two_functions_of_a_hat_package(folder):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    text = (Path(__file__).parents[2] / "examples" / "hat" / "example.hat").read_text()
    source = (Path(__file__).parents[2] / "examples" / "hat" / "example.c").read_text()
    for name, renamed in (("one", "scale_add"), ("two", "other")):
        (folder / name).mkdir()
        (folder / name / "example.hat").write_text(text.replace("scale_add", renamed))
        (folder / name / "example.c").write_text(source.replace("scale_add", renamed))
        subprocess.run(["cc", "-shared", "-fPIC", "example.c", "-o", "example.so"], cwd=name, check=True)
    _, (row,) = compare("one/example.hat:scale_add", "two/example.hat:other")
    assert (row["case"], row["outputs"]) == ("scale_add / other", "same") and row["ratio"] > 0
    assert main(["compare", "one/example.hat:scale_add", "one/example.hat:other"]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to compare"),
        (
            ["plain.py:first", "plain.py:maped"],
            "side B: plain.py: has no case or function `maped`. The nearest is `mapped`",
        ),
        (["plain.py:mapped", "plain.py:broken"], "`mapped` needs arguments (values)"),
        (["plain.py:", "plain.py"], "no name follows"),
        (["plain.py:loop", "plain.py:mapped", "plain.py"], "Name one here too"),
        (["plain.py", "--commands", "true"], "Give one or the other"),
        (["--commands", "true"], "Give a second command"),
        (["--commands", "true", " "], "is empty"),
        (["--commands", "true", "true", "--pythons", "python"], "does not apply to a command"),
        (["plain.py", "--env", "A=1"], "The setting '' leaves"),
        (["plain.py", "--env", "A=1", "A"], "is not a setting"),
        (["plain.py", "--env", "", "JAX_PLATFORMS=cuda"], "Use --device"),
        (["plain.py", "plain.py", "--env", "A=1", "A=2", "A=3"], "2 sides, but 3 --env"),
    ],
)
def test_bad_usage(capsys, arguments, message):
    assert main(["compare", *arguments]) == 2
    assert message in capsys.readouterr().err
