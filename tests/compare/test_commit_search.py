"""The search of `bisect` and the steps of `history`, on made-up readings."""

import json
import math
import random

import pytest
from made_commits import MadeJobs, places

from steadybench.compare.commits import blame
from steadybench.stats.steps import pooled_deviation, shape_of


def one_step(seed, size=0.05):
    return {random.Random(seed).randint(1, 16): size}


def text(finding):
    return blame.as_text(finding, "bench.py", 0.02, "")


@pytest.mark.parametrize(("deviation", "misses"), [(0.01, 0), (0.02, 0), (0.04, 2)])
def test_five_percent_among_sixteen_commits_is_named_and_no_other(deviation, misses):
    findings = [(MadeJobs(one_step(seed), seed, deviation).bisect(), one_step(seed)) for seed in range(25)]
    assert all(set(places(finding)) <= set(steps) for finding, steps in findings)
    assert sum(finding.outcome != "found" for finding, _ in findings) <= misses


def test_the_culprits_interval_holds_its_true_ratio_though_the_search_chose_it():
    steps = [
        MadeJobs({7: 0.04}, seed, 0.02, edits=0).bisect().culprits[0].step.estimate for seed in range(40)
    ]
    assert sum(step.interval[0] <= 1.04 <= step.interval[1] for step in steps) >= 38


@pytest.mark.parametrize("steps", [{}, {5: -0.1}, {5: 0.3, 9: 1 / 1.3 - 1}])
def test_without_a_slowdown_only_the_ends_are_timed(steps):
    for seed in range(15):
        jobs = MadeJobs(steps, seed, 0.01, edits=0.001)
        finding = jobs.bisect()
        assert (finding.outcome, jobs.tried) == ("none", {0, 16})
    assert json.loads(blame.as_json(finding, "bench.py"))["commit"] is None


def test_noise_gets_more_pairs():
    spent = []
    for deviation in (0.01, 0.04):
        every = [MadeJobs({9: 0.05}, seed, deviation) for seed in range(8)]
        spent.append(sum(jobs.pairs for jobs in every if jobs.bisect()))
    assert spent[1] > 2 * spent[0]


def test_a_wrong_turn_is_mended():
    jobs = MadeJobs({3: 0.05}, 0, 0.005)
    honest, lies = jobs.pair, iter(range(4))
    jobs.pair = lambda a, b: 0.0 if b == 8 and next(lies, None) is not None else honest(a, b)
    finding = jobs.bisect()
    assert (finding.outcome, places(finding)) == ("found", [3]) and 9 in jobs.tried


def test_a_thousand_commits_take_few_builds_even_with_a_broken_stretch():
    jobs = MadeJobs({777: 0.1}, 0, count=1000, broken=range(450, 560))
    assert places(jobs.bisect()) == [777] and len(jobs.tried) < 30


def test_a_culprit_among_broken_commits_is_a_range():
    finding = MadeJobs({8: 0.1}, 0, broken={7, 8, 9}).bisect()
    found = json.loads(blame.as_json(finding, "bench.py"))
    assert (found["outcome"], found["commit"]) == ("hidden", None)
    assert list(map(int, found["suspects"])) == [7, 8, 9, 10] and "One of these 4 commits" in text(finding)


def test_several_culprits_are_listed_with_their_shares():
    finding = MadeJobs({3: 0.2, 12: 0.1}, 0, 0.005).bisect()
    assert (finding.outcome, places(finding)) == ("spread", [3, 12]) and "spread over several" in text(
        finding
    )
    assert [culprit.share for culprit in finding.culprits] == pytest.approx([0.66, 0.34], abs=0.05)
    assert json.loads(blame.as_json(finding, "bench.py"))["commit"] is None


def test_a_small_second_step_does_not_hide_the_main_one():
    finding = MadeJobs({3: 0.05, 12: 1.0}, 0, 0.005).bisect()
    assert json.loads(blame.as_json(finding, "bench.py"))["commit"] == "00000012"
    assert "Other commits add to it:\n  00000003" in text(finding)


def test_a_slowdown_in_many_small_parts_blames_none():
    for seed in range(3):
        finding = MadeJobs(dict.fromkeys(range(1, 17), 0.007), seed, 0.01, edits=0).bisect()
        assert (finding.outcome, places(finding)) == ("spread", [])


def test_a_short_budget_ends_undecided():
    jobs = MadeJobs({6: 1.0}, 0)
    finding = jobs.bisect(budget_s=0.1)
    assert (finding.outcome, jobs.pairs) == ("undecided", 4) and jobs.line[6] in finding.suspects


@pytest.mark.parametrize(("deviation", "misses"), [(0.01, 0), (0.02, 0), (0.04, 2)])
def test_a_history_marks_that_step_and_no_other(deviation, misses):
    truths = [{1: 0.05}, {16: 0.05}, {}, {}, *map(one_step, range(8))]
    marked = [set(MadeJobs(steps, seed, deviation).history().steps) for seed, steps in enumerate(truths)]
    assert sum(found != set(steps) for found, steps in zip(marked, truths, strict=True)) <= misses


@pytest.mark.parametrize(
    ("changes", "steps", "outliers"),
    [
        ({6: 0.012}, [], []),
        ({6: 0.25, 7: -0.2}, [], [6]),
        ({6: 0.25, 8: -0.2}, [6, 8], []),
        ({6: 0.1, 7: 0.1}, [6, 7], []),
        ({6: 0.5, 7: -0.2}, [6, 7], []),
        (dict.fromkeys(range(1, 17), 0.007), [], []),
    ],
)
def test_small_changes_outliers_and_drifts_are_no_steps(changes, steps, outliers):
    shape = MadeJobs(changes, 0, 0.005, edits=0.001).history()
    assert (list(shape.steps), list(shape.outliers)) == (steps, outliers)
    assert [step.ratio - 1 for step in shape.steps.values()] == pytest.approx(
        [changes[at] for at in steps], abs=0.015
    )


def test_readings_without_noise_and_the_shortest_histories():
    assert not shape_of([], 0.02).steps and not shape_of([[0.3] * 6], 0.02).steps
    assert shape_of([[], [math.log(2)] * 6], 0.02).steps[1].ratio == pytest.approx(2)
    assert list(shape_of([[], [0.0] * 6, [0.03] * 6, [0.03] * 6], 0).steps) == [2]


def test_the_pooled_deviation_ignores_levels_and_wild_pairs():
    chance = random.Random(0)
    groups = [[chance.gauss(level, 0.02) for _ in range(40)] + [99.0] for level in range(30)]
    assert pooled_deviation(groups) == pytest.approx(0.02, rel=0.12)
