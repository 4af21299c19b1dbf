"""How pairs are spent and threads are placed, with no worker and a fake clock."""

import math
import os
import sys
import threading

import pytest

from steadybench.compare import live
from steadybench.compare.points import match_points
from steadybench.measure.devices import Device
from steadybench.measure.suite import Point, Subject
from steadybench.measure.threads import Thread, busiest_first, steered, threads_of
from steadybench.records.record import Pair
from steadybench.runner.crew import Bench
from steadybench.runner.loop import Runner
from steadybench.runner.pairs import Reading, cores_for

PAIR_S = 2


def run(monkeypatch, budget_s, **groups):
    """`groups` maps a suite to the ratios that its pairs find in turn. Returns the rows and the requests."""
    requests = []

    def by_turns(runner, subjects, first, check, max_turns_s):
        requests.append((subjects, first, check))
        ratios = groups[subjects[0].suite]
        taken = sum(earlier[0] == subjects for earlier in requests)
        yield Reading(Pair("turns", [[1], [1]], [first], math.log(ratios[taken % len(ratios)])), check)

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
    (alone,), _ = run(monkeypatch, 10, a=[0.9, 1.2])
    (shared, _), _ = run(monkeypatch, 20, a=[0.9, 1.2], b=[0.9, 1.2])
    assert alone.pairs == shared.pairs and shared.ci_high > alone.ci_high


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
