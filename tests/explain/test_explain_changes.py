"""From made-up profiles to rows, sentences and flame graphs."""

import itertools
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from steadybench.explain import views, wording
from steadybench.explain.explanation import MAX_PAIRS, MIN_PAIRS, explain, explanation_of
from steadybench.explain.flame import Flame, as_svg
from steadybench.explain.profile import Profile
from steadybench.traces.stacks import FUNCTION, LIBRARY, MODULE, OPERATION, Frame


def frame(text, folder):
    """`name`, `name@file`, `#layer` or `!op`."""
    if text[0] in "#!":
        return Frame(MODULE if text[0] == "#" else OPERATION, text[1:])
    name, _, file = text.partition("@")
    return Frame(FUNCTION, name, f"{folder}/{file or 'lib.py'}", len(folder))


def profile(ms, random, folder="/a", noise=None, units=None, plain_ms=None):
    """Each stack has 2% of noise between workers, and as much between turns."""
    spread = np.array([(noise or {}).get(stack, 0.02) for stack in ms])
    turns = np.array(list(ms.values())) * np.exp(
        spread * (random.normal(size=len(ms)) + random.normal(size=(8, len(ms))))
    )
    stacks = [tuple(frame(text, folder) for text in stack.split(";")) for stack in ms]
    units = {frame(name, folder): count for name, count in (units or {}).items()}
    return Profile("cProfile", stacks, turns, plain_ms or sum(ms.values()), units, {})


def pairs(a, b, seed=0, count=6, **options):
    random = np.random.default_rng(seed)
    return [(profile(a, random, **options), profile(b, random, "/tmp/b", **options)) for _ in range(count)]


def test_a_small_change_comes_before_a_large_noisy_function():
    a = {"run;big": 70, "run;small": 10, "run;other": 20}
    for seed in range(20):
        found = explanation_of(pairs(a, a | {"run;small": 15}, seed, noise={"run;big": 0.15}), 5)
        assert found.functions[0].name == "small" and found.functions[0].stands_out
        assert found.functions[0].change_ms == pytest.approx(5, abs=1)


def test_a_large_likely_change_comes_before_a_certain_trifle():
    a, b = {"run;wild": 1, "run;tame": 1}, {"run;wild": 30, "run;tame": 1.5}
    found = explanation_of(pairs(a, b, count=4, noise={"run;wild": 0.9}), 30)
    assert [(row.name, row.stands_out) for row in found.functions] == [("wild", False), ("tame", True)]


def test_the_flame_graph_has_the_tables_times():
    a = {"run;wild": 3, "run;wild;!add": 5, "run;wild;!mul": 5, "run;tame": 1}
    found = explanation_of(pairs(a, a | {"run;tame": 2}, count=4, noise=dict.fromkeys(a, 0.9)), 1)
    (run,) = Flame.of_change("", "AB", found).tree().callees.values()
    drawn = {frame.name: node.ms for frame, node in run.callees.items()}
    assert drawn == {row.name: pytest.approx([row.a_ms, row.b_ms]) for row in found.functions}


def test_a_numpy_function_is_not_named_by_its_shim():
    stack = (frame("run", "/a"), Frame(LIBRARY, "numpy.cumsum"), Frame(LIBRARY, "numpy._wrapfunc"))
    assert views.operation(stack).name == "numpy.cumsum" and views.operation(stack[:1]) is None


def test_equal_sides_seldom_have_a_row_that_stands_out():
    same = {f"run;f{number}": 10 for number in range(10)}
    found = [explanation_of(pairs(same, same, seed, 4), 0) for seed in range(60)]
    assert sum(any(row.stands_out for row in each.functions) for each in found) <= 4
    assert "No function or layer stands out" in next(wording.sentences(found[0], False))


def test_renamed_functions_are_one_and_namesakes_are_two():
    a = {"f@old.py;helper": 10, "f@old.py;load@x/io.py": 10, "f@old.py;load@y/io.py": 10}
    b = {"g@new.py;aid": 10, "g@new.py;load@x/io.py": 10, "g@new.py;load@y/io.py": 14}
    found = explanation_of(pairs(a, b), 4)
    assert {row.name: row.stands_out for row in found.functions} == {
        "y/io.py:load": True,
        "x/io.py:load": False,
        "helper -> aid": False,
    }
    assert found.functions[0].where == "io.py:6" and found.share == pytest.approx(1, abs=0.2)


def test_new_and_gone_functions_are_marked_and_the_verdicts_direction_leads():
    found = explanation_of(pairs({"run": 9, "run;x;old": 6}, {"run": 9, "run;new": 4, "run;newer": 3}), 1)
    (table,) = wording.tables(found)
    assert [(cells[0], cells[-1]) for cells in table[1:4]] == [
        ("new", "new"),
        ("newer", "new"),
        ("old", "gone"),
    ]
    assert (found.functions[0].a_ms, found.functions[2].b_ms) == (0, 0)


def test_a_change_spread_over_many_layers_shows_in_their_sum_and_in_its_op():
    a = {
        f"#blocks.{number}.{part};!{op}": 1
        for number in range(60)
        for part, op in (("mlp", "mm"), ("norm", "ln"))
    }
    found = explanation_of(pairs(a, {stack: 1.2 if "mlp" in stack else 1 for stack in a}), 12)
    assert not any(row.stands_out for row in found.functions)
    assert [(table[1][0], len(table)) for table in wording.tables(found)][1:] == [
        ("blocks.*.mlp", 2),
        ("mm", 2),
    ]


def test_the_profilers_time_is_taken_off_the_function_that_paid_it():
    random, quiet = np.random.default_rng(0), {"loop": 0, "blas": 0}
    a = profile({"loop": 20, "blas": 10}, random, "/a", quiet, {"loop": 1e6}, plain_ms=20)
    b = profile({"loop": 24, "blas": 10}, random, "/b", quiet, {"loop": 1.3e6}, plain_ms=22)
    found = explanation_of([(a, b)] * 3, 2)
    assert np.allclose([(row.a_ms, row.b_ms) for row in found.functions], [(10, 12), (10, 10)])
    assert "added 52% to a call; that is taken off" in list(wording.sentences(found, True))[-1]


@pytest.mark.parametrize(
    ("more_ms", "budget_s", "taken"), [(5, 100, 4), (0, 1000, MAX_PAIRS), (0, 0, MIN_PAIRS)]
)
def test_pairs_are_added_until_the_difference_is_explained_or_time_is_up(more_ms, budget_s, taken):
    made, leaders = iter(pairs({"f": 10}, {"f": 10 + more_ms}, count=MAX_PAIRS)), []
    found = explain(
        lambda first: leaders.append(first) or next(made), 5, budget_s, clock=itertools.count().__next__
    )
    assert found.pairs == taken and leaders[:3] == [0, 1, 0]


def test_the_flame_graph_is_to_scale_colours_only_the_change_and_keeps_names_as_text():
    name = '#<script>&"\x1b'
    found = explanation_of(
        pairs({"run;same": 10, f"run;{name}": 10}, {"run;same": 10, f"run;{name}": 30}), 20
    )
    svg = ET.fromstring(as_svg([Flame.of_change("</svg>", ["A", "B"], found)]))
    assert {each.tag.rpartition("}")[2] for each in svg.iter()} == {"svg", "rect", "title", "text"}
    boxes = [
        (each[0].text.partition(":")[0], float(each.get("width")), each.get("fill"))
        for each in svg
        if len(each)
    ]
    widths = {label: width for label, width, _ in boxes}
    assert widths["B"] / widths["A"] == pytest.approx(2, abs=0.1)
    assert {label for label, _, fill in boxes if fill != "#dddddd"} == {'<script>&"\\x1b'}
