"""`steadybench compare --explain`, as a user runs it."""

import json
from pathlib import Path

import pytest

from steadybench.cli.main import main

FILE = """
import time
from steadybench import function_case

def wait(): time.sleep(0.002)
def extra(): time.sleep(0.002)
def f(): wait()
def g(): wait(), wait(), extra()
extra.__code__ = extra.__code__.replace(co_qualname="a|b*")
CASES = [function_case(f), function_case(g)]
"""


def compare(*arguments):
    main(["compare", *arguments, "--budget", "0.1", "--json", "out.json"])
    (row,) = json.loads(Path("out.json").read_text())
    return row


def test_two_functions_are_explained_in_text_markdown_json_and_a_flame_graph(capsys):
    Path("c.py").write_text(FILE)
    found = compare("c.py:f", "c.py:g", "--explain", "--markdown", "out.md")["explanation"]
    rows = {row["name"]: row for row in found["functions"] if row["kind"] == "function"}
    assert set(rows) == {"f -> g", "wait", "a|b*"} and rows["a|b*"]["a_ms"] == 0
    assert (rows["wait"]["a_calls"], rows["wait"]["b_calls"], rows["wait"]["where"]) == (1, 2, "c.py:5")
    assert "calls: 1 to 2" in capsys.readouterr().out and "| a\\|b\\* |" in Path("out.md").read_text()
    assert "f -&gt; g" in Path(found["flame_graph"]).read_text()


def test_commands_keep_their_verdict_and_say_why_they_are_not_explained(capsys):
    row = compare("--commands", "true", "true ", "--explain")
    assert row["ratio"] and not row["explanation"]["functions"] and row["explanation"]["flame_graph"] is None
    assert "Not explained: it is timed outside Python" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(["c.py", "--explain"], "is for two sides"), (["--flamegraph", "c.py"], "a name that ends in .svg")],
)
def test_bad_flags_are_refused_before_anything_is_timed(arguments, said, capsys):
    Path("c.py").write_text(FILE)
    assert main(["compare", "c.py", "c.py", *arguments]) == 2 and said in capsys.readouterr().err
