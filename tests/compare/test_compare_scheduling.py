"""How pairs are spent and threads are placed, with no worker and a fake clock."""

import math
import os
import sys
import threading

import pytest

from steadybench.compare import live
from steadybench.compare.points import match_points
from steadybench.measure.devices import Device
from steadybench.measure.fingerprint import fingerprint
from steadybench.measure.ready import FINGERPRINT
from steadybench.measure.suite import Point, Subject
from steadybench.measure.threads import Thread, busiest_first, steered, threads_of
from steadybench.records.record import Pair
from steadybench.runner.crew import Bench
from steadybench.runner.loop import Runner
from steadybench.runner.pairs import Reading, cores_for

PAIR_S = 2


def run(monkeypatch, budget_s, outputs=lambda pair: (1, 1), **groups):
    """`groups` maps a suite to the ratios that its pairs find in turn. Returns the rows and the requests."""
    requests = []

    def by_turns(runner, subjects, first, check, max_turns_s):
        requests.append((subjects, first, check))
        ratios = groups[subjects[0].suite]
        taken = sum(earlier[0][0].suite == subjects[0].suite for earlier in requests)
        pair = Pair("turns", [[1], [1]], [first], math.log(ratios[taken % len(ratios)]))
        asked = FINGERPRINT in subjects[0].points[0].columns
        yield Reading(pair, check, fingerprints=[fingerprint(o) if asked else None for o in outputs(taken)])

    monkeypatch.setattr(live, "by_turns", by_turns)
    side = [Subject(suite, "", "", (Point(suite),), memory_mb=1, check_every_round=False) for suite in groups]
    comparison = live.LiveComparison(Runner(Bench(Device())), budget_s, clock=lambda: PAIR_S * len(requests))
    return comparison.run(match_points(side, side)[0]), requests


def test_a_decided_point_leaves_the_rest_of_the_budget_to_the_others(monkeypatch):
    (clear, vague), requests = run(monkeypatch, 21, clear=[2.0, 2.05], vague=[0.9, 1.2])
    assert (clear.verdict, clear.pairs) == ("slower", 3)
    assert (vague.verdict, vague.pairs) == ("inconclusive", 7)
    assert len(requests) * PAIR_S <= 21
    assert vague.more_s > 100


def test_the_sides_start_first_in_turn_and_the_first_pair_checks(monkeypatch):
    (row,), requests = run(monkeypatch, 8, vague=[0.9, 1.2])
    assert [request[1:] for request in requests] == [
        (0, True),
        (1, False),
        (0, False),
        (1, False),
    ]
    assert row.checked


def test_more_points_widen_each_interval(monkeypatch):
    (alone,), _ = run(monkeypatch, 10, a=[0.97, 1.04])
    (shared, _), _ = run(monkeypatch, 20, a=[0.97, 1.04], b=[0.97, 1.04])
    assert alone.pairs == shared.pairs and shared.ci_high > alone.ci_high


def test_a_point_goes_on_while_its_interval_holds_the_threshold(monkeypatch):
    (row,), _ = run(monkeypatch, 60, near=[1.015, 1.025, 1.035])
    assert (row.verdict, row.pairs, row.note) == ("slower", 30, "the interval still holds the threshold")
    assert row.b_ms / row.a_ms == pytest.approx(row.ratio)


def test_only_the_first_pairs_take_fingerprints(monkeypatch):
    (row,), requests = run(monkeypatch, 8, vague=[0.9, 1.2])
    assert [FINGERPRINT in request[0][0].points[0].columns for request in requests] == [True] * 2 + [
        False
    ] * 2
    assert (row.outputs, row.memory) == ("same", "not_compared")


def test_a_difference_of_outputs_is_confirmed_by_further_pairs(monkeypatch):
    for budget_s, pairs in ((1, 3), (100, 6)):
        (row,), _ = run(monkeypatch, budget_s, lambda pair: (0, 1), clear=[2.0])
        assert (row.outputs, row.pairs) == ("differ", pairs)
    (row,), _ = run(monkeypatch, 100, lambda pair: (pair == 5, True), clear=[2.0])
    assert row.outputs == "not_compared"


def test_only_threads_that_ran_are_placed_and_each_gets_a_core(monkeypatch):
    before = [Thread(1, 50, 0), Thread(2, 0, 0), Thread(3, 7, 1)]
    busy = busiest_first(before, [Thread(1, 60, 5), Thread(2, 30, 5), Thread(3, 7, 1)])
    assert [thread.id for thread in busy] == [2, 1]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert cores_for(busy, busy) == [5, 0]
    assert sorted(cores_for(busy, [Thread(9, 1, 6)])) == [5, 6]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_steering_gives_a_thread_its_affinity_back():
    allowed = os.sched_getaffinity(0)
    own = [thread for thread in threads_of(os.getpid()) if thread.id == threading.get_native_id()]
    with steered(own, [max(allowed)]):
        assert os.sched_getaffinity(0) == {max(allowed)}
        assert {(t.id, t.core) for t in threads_of(os.getpid())} >= {(own[0].id, max(allowed))}
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.parametrize("contended", [False, True])
def test_contention_is_noted(monkeypatch, contended):
    pair = Pair("turns", [[1], [2]], [0], math.log(2), contended=contended)
    monkeypatch.setattr(live, "by_turns", lambda *_: [Reading(pair, True)])
    side = [Subject("x", "", "", (Point("x"),), memory_mb=1)]
    (row,) = live.LiveComparison(Runner(Bench(Device())), 60).run(match_points(side, side)[0])
    assert (row.verdict, "contended" in row.note) == ("slower", contended)
