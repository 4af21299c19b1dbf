"""More than two sides: heats and ranks from made-up readings, with a fake clock."""

import json
import math
import random
from itertools import combinations

import pytest

from steadybench.compare import heats, render_ranking
from steadybench.compare.points import Comparison
from steadybench.compare.ranking import rank, told_apart
from steadybench.measure.devices import Device
from steadybench.measure.fingerprint import fingerprint
from steadybench.measure.remote import WorkerFailure
from steadybench.measure.suite import Point, Subject
from steadybench.records.record import Pair
from steadybench.runner.crew import Bench, Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.pairs import Reading


def ranked(monkeypatch, times, outputs=None, fails=None, noise=0.0, budget=20, seed=0):
    """`times` maps sides to their true ms, and `fails` to a heat and a status. Each heat takes a second."""
    crews, draw = [], random.Random(seed)

    def heat(runner, subjects, *_):
        crews.append(names := "".join(subject.name for subject in subjects))
        due = [(fails or {}).get(name, (0, "")) for name in names]
        if any(failures := [WorkerFailure(how, "oops") if at == len(crews) else None for at, how in due]):
            return [Unmeasured(failures)]
        ms = [times[name] * math.exp(draw.gauss(0, noise)) for name in names]
        values = ((outputs or {}).get(name, 1) for name in names)
        found, prints = {}, [fingerprint(value() if callable(value) else value) for value in values]
        for a, b in combinations(range(len(names)), 2):
            pair = Pair("turns", [[ms[a]], [ms[b]]], [0], math.log(ms[b] / ms[a]))
            found[a, b] = Reading(pair, True, fingerprints=[prints[a], prints[b]])
        return [found]

    monkeypatch.setattr(heats, "heats_by_turns", heat)
    monkeypatch.setattr(heats, "heats_by_processes", lambda *given: crews.append("apart") or heat(*given))
    matches, alone = heats.match_sides(
        [[Subject("s", name, "", (Point("p"),), memory_mb=1)] for name in times]
    )
    comparison = heats.LiveHeats(Runner(Bench(Device())), budget, clock=lambda: len(crews))
    (ranking,) = rank(heats.by_sides(matches, comparison.run(matches), alone), list(times))
    return ranking, crews


def ranks(ranking):
    return {standing.name: standing.rank for standing in ranking.standings.values()}


def test_ties_share_a_rank_and_decided_sides_leave(monkeypatch):
    ranking, crews = ranked(monkeypatch, {"a": 4, "b": 2, "c": 2.01, "d": 1})
    assert list(ranks(ranking).items()) == [("d", 1), ("b", 2), ("c", 2), ("a", 4)]
    assert ranking.best == "d" and ranking.standings[1].same_as == ["c"]
    assert (crews[0], crews[-1]) == ("abcd", "bc")
    slowest = ranking.standings[0]
    assert slowest.ms == pytest.approx(4) and slowest.ci_low < slowest.ratio == pytest.approx(4)
    assert slowest.ratio < slowest.ci_high


def test_ties_need_not_be_transitive(monkeypatch):
    ranking, _ = ranked(monkeypatch, {"a": 1, "b": 1.014, "c": 1.028})
    assert ranks(ranking) == {"a": 1, "b": 1, "c": 2} and ranking.best is None
    assert ranking.standings[1].same_as == ["a", "c"]


def test_a_side_beats_what_its_losers_beat():
    verdicts = {(0, 1): "slower", (0, 2): "inconclusive", (1, 2): "slower"}
    rows = {
        two: [Comparison("s", "p", {}, verdict=v, ratio=1.5, a_ms=1, b_ms=1.5)] for two, v in verdicts.items()
    }
    assert ranks(rank(rows, "abc")[0]) == {"a": 1, "b": 2, "c": 3}


def test_more_sides_widen_each_interval(monkeypatch):
    two, three = (
        ranked(monkeypatch, dict(zip(n, (1, 1, 1), strict=False)), budget=3)[0] for n in ("ab", "abc")
    )
    assert three.comparisons[0, 1].ci_high > two.comparisons[0, 1].ci_high


def test_equal_sides_seldom_lose_a_rank(monkeypatch):
    runs = (
        ranked(monkeypatch, dict.fromkeys("abcd", 1), noise=0.05, budget=8, seed=n)[0] for n in range(100)
    )
    assert sum(len(ranking.leaders) < 4 for ranking in runs) <= 3


@pytest.mark.parametrize("heat", [1, 2])
def test_a_side_that_fails_has_no_rank_and_the_rest_go_on(monkeypatch, heat):
    ranking, crews = ranked(monkeypatch, {"a": 0.1, "b": 2, "c": 1}, fails={"a": (heat, "crashed")})
    assert ranks(ranking) == {"c": 1, "b": 2, "a": None} and set(crews[heat:]) == {"bc"}
    failed = ranking.standings[0]
    assert (failed.status, failed.ms, failed.note, ranking.failed) == ("crashed", None, "oops", [0])


def test_sides_that_do_not_fit_together_run_apart(monkeypatch):
    ranking, crews = ranked(monkeypatch, {"a": 1, "b": 2, "c": 4}, fails={"b": (1, "oom")})
    assert ranks(ranking) == {"a": 1, "b": 2, "c": 3} and "apart" in crews


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ({"c": 2}, {"a": 2, "b": 1, "c": None}),
        ({"a": 2}, dict.fromkeys("abc")),  # the two that agree may both be wrong
        ({"a": random.random}, dict.fromkeys("abc")),
        ({"b": 2, "c": 3}, dict.fromkeys("abc")),
    ],
)
def test_a_side_that_may_be_wrong_is_never_best(monkeypatch, outputs, expected):
    ranking, _ = ranked(monkeypatch, {"a": 4, "b": 2, "c": 1}, outputs)
    assert ranks(ranking) == expected and "A and C disagree" in ranking.standings[2].note


def test_sides_that_all_draw_at_random_are_ranked_with_a_note(monkeypatch):
    ranking, _ = ranked(monkeypatch, {"a": 4, "b": 2, "c": 1}, dict.fromkeys("abc", random.random))
    assert ranking.best == "c" and "unseeded" in ranking.standings[0].note
    assert {standing.outputs for standing in ranking.standings.values()} == {"not_compared"}


def test_each_form_keeps_names_as_text(monkeypatch):
    ranking, _ = ranked(monkeypatch, {"|": 2, "<": 1, "\x1b": 4})
    answer = render_ranking.Rankings(["|", "<", "\x1b"], [ranking], ["Took no time."])
    text, markdown = render_ranking.as_text(answer), render_ranking.as_markdown(answer)
    assert "B is fastest." in text and "\x1b" not in text + markdown
    assert "**B: &lt;**" in markdown and "A: \\|" in markdown
    (point,) = json.loads(render_ranking.as_json(answer))
    assert (point["best"], [side["side"] for side in point["sides"]]) == ("<", ["B", "A", "C"])
    assert [row["ratio"] for row in point["comparisons"]] == pytest.approx([0.5, 2, 4])


def test_equal_names_are_told_apart():
    draw = random.Random(0)
    for _ in range(200):
        names = draw.choices(["f", "g", "f #1", "f #2", "f #1 #1"], k=draw.randint(2, 6))
        assert len(set(told_apart(names))) == len(names)
    assert told_apart(["f", "g", "f"]) == ["f #1", "g", "f #3"]
