"""Lines of commits whose pairs are drawn at random, for `bisect` and `history` without any timing."""

import math
import random
from itertools import accumulate
from types import SimpleNamespace

from steadybench.compare.commits import history
from steadybench.compare.commits.bisection import Bisection
from steadybench.compare.commits.jobs import Timed
from steadybench.compare.commits.line import Commit, NotRunning
from steadybench.compare.points import Comparison
from steadybench.stats.steps import shape_of

THRESHOLD = 0.02
PAIR_S = 0.4


class MadeJobs:
    """`steps` maps a commit's place to the share of time that it adds. One pair in 25 is wild."""

    def __init__(self, steps, seed, deviation=0.015, count=16, broken=(), edits=0.003):
        self.chance, self.deviation, self.broken = random.Random(seed), deviation, broken
        self.line = [Commit(f"{place:08d}") for place in range(count + 1)]
        levels = accumulate(math.log1p(steps.get(place, 0)) for place in range(count + 1))
        self.levels = [level + self.chance.gauss(0, edits) for level in levels]
        self.threshold, self.spent_s, self.pairs, self.borrowed, self.warnings = THRESHOLD, 0.0, 0, set(), []
        self.tried = set()
        versions = SimpleNamespace(newest_name="", place="", is_uncommitted=False, differ=lambda a, b: False)
        self.copies = SimpleNamespace(versions=versions, prefers_one_version=lambda: False)

    def pair(self, a, b):
        self.spent_s, self.pairs = self.spent_s + PAIR_S, self.pairs + 1
        wild = 6 if self.chance.random() < 0.04 else 1
        return self.chance.gauss(self.levels[b] - self.levels[a], wild * self.deviation)

    def compare(self, a, b, more, only=None):
        for commit in (a, b):
            self.tried.add(int(commit.hash))
            if int(commit.hash) in self.broken:
                raise NotRunning(commit, "broken")
        row, pairs = Comparison("cases", "work", {}), []
        while not pairs or more({row.name: pairs}):
            pairs.append(self.pair(int(a.hash), int(b.hash)))
        return [Timed(row, pairs)]

    def bisect(self, budget_s=None):
        return Bisection(self, budget_s, None, lambda line: None).run(self.line)

    def history(self):
        """As `History.run` spends its pairs, with the first commit as the anchor."""
        groups = [[] for _ in self.line]
        for place, group in list(enumerate(groups))[1:]:
            while not (group and history.has_first_pairs(group, THRESHOLD)):
                group.append(self.pair(0, place))
        while True:
            shape = shape_of(groups, THRESHOLD)
            wanted = [
                at for at in shape.doubts if len(groups[at]) + history.FURTHER_PAIRS <= history.MAX_PAIRS
            ]
            if not wanted:
                return shape
            for place in wanted:
                groups[place] += [self.pair(0, place) for _ in range(history.FURTHER_PAIRS)]


def places(finding):
    return sorted(int(culprit.step.commits[-1].hash) for culprit in finding.culprits)
