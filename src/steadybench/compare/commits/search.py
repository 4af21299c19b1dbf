"""Finds the commits that make a line slower, from noisy pairs. It measures nothing itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from steadybench.compare.commits.line import Commit, NotRunning
from steadybench.stats.steps import pooled_deviation
from steadybench.stats.verdicts import Estimate, from_pairs

Enough = Callable[[Sequence[float]], bool]
# Pairs of two commits, until their log ratios are enough. The text says what for. Raises NotRunning.
Take = Callable[[Commit, Commit, Enough, str], Sequence[float]]
MIN_PAIRS, MAX_PAIRS = 6, 80  # for a verdict on two commits
# A culprit's interval is the answer, so it gets more: the larger number, unless it is within this share of the step.
CONFIRMING_PAIRS, PRECISION = (8, 20), 0.25
CLEAR = 2.0  # standard errors from the threshold, at which such a verdict needs no more pairs
MAX_CLEARED = 2  # likely commits that add too little; after so many, only a large rest is searched
HURRIED_PAIRS = 4  # when the budget has ended
PROBE_PAIRS, PROBE_LOG_ODDS = (
    (2, 6),
    math.log(15),
)  # a commit in the middle is left once it has said this much
CERTAINTY = 0.99  # at which the likeliest commit goes on to be confirmed
MAX_PROBES = 12  # and three for each halving: without a single step, certainty may never come
FREEDOM = 4  # of the Student's distribution that stands for the noise, so that a wild pair says little
MIN_DEVIATION, MIN_SHARE = 0.012, 1 / 6  # of the noise; the second as a share of the slowdown


@dataclass(frozen=True)
class Step:
    """From one commit that runs to the next that does."""

    commits: Sequence[Commit]
    estimate: Estimate
    pairs: int


def is_slower(log_ratios: Sequence[float], threshold: float, points: int = 1) -> bool:
    """Certainly slower, however often this is asked, and likely by more than the threshold."""
    return from_pairs(log_ratios, points).verdict(threshold) == "slower"


def is_no_slower(log_ratios: Sequence[float], threshold: float, points: int = 1) -> bool:
    """Certainly not by the threshold."""
    found = from_pairs(log_ratios, points)
    return found.log_ratio + found.half_width < math.log1p(threshold)


def _looks_no_slower(log_ratios: Sequence[float], threshold: float) -> bool:
    found = from_pairs(log_ratios, 1)
    return len(log_ratios) >= MIN_PAIRS and found.log_ratio + CLEAR * found.error < math.log1p(threshold)


def _is_clearly_slower(log_ratios: Sequence[float], threshold: float) -> bool:
    found = from_pairs(log_ratios, 1)
    return is_slower(log_ratios, threshold) and found.log_ratio - CLEAR * found.error > math.log1p(threshold)


def _is_precise(log_ratios: Sequence[float]) -> bool:
    found = from_pairs(log_ratios, 1)
    return len(log_ratios) >= CONFIRMING_PAIRS[0 if found.half_width <= PRECISION * found.log_ratio else 1]


@dataclass
class Search:
    take: Take
    threshold: float
    has_time: Callable[[], bool]
    broken: dict[Commit, NotRunning] = field(default_factory=dict)
    unexplained: int = 0  # parts of a line that proved slower, and in which no step was confirmed
    open: list[Sequence[Commit]] = field(default_factory=list)  # parts that may hold a step, undecided
    cleared: list[Step] = field(default_factory=list)  # the likeliest, which then added too little
    _taken: list[Sequence[float]] = field(default_factory=list)

    def steps(self, line: Sequence[Commit], whole: Sequence[float]) -> list[Step]:
        """The confirmed ones, given the pairs that found the line's last commit slower than its first.

        If the likeliest step is not all of the slowdown, the commits before and after it are searched in turn.
        That finds further steps, and mends a wrong turn.
        """
        self._taken.append(whole)
        size = from_pairs(whole, 1).log_ratio
        start, end, is_single = self._locate(line, size)
        if not is_single:
            self.open.append(line[start : end + 1])
            return []
        pairs = self.judge(line[start], line[end], "confirming", _is_precise)
        step, found, rest = Step(line[start : end + 1], from_pairs(pairs, 1), len(pairs)), [], size
        if is_slower(pairs, self.threshold):
            found.append(step)
            rest -= step.estimate.log_ratio
        elif _looks_no_slower(pairs, self.threshold):
            self.cleared.append(step)
        else:
            self.open.append(step.commits)
        for part in (line[: start + 1], line[end:]):
            if len(part) < 2 or (found and rest < math.log1p(self.threshold)):
                continue
            if not self.has_time():
                self.open.append(part)
            elif is_slower(pairs := self.judge(part[0], part[-1], "checking the rest"), self.threshold):
                own = from_pairs(pairs, 1).log_ratio
                is_worth_it = len(self.cleared) < MAX_CLEARED or own > 3 * math.log1p(self.threshold)
                found += (inner := self.steps(part, pairs) if is_worth_it else [])
                self.unexplained, rest = self.unexplained + (not inner), rest - own
        return sorted(found, key=lambda step: line.index(step.commits[-1]))

    def judge(
        self, a: Commit, b: Commit, purpose: str, will_do: Enough = lambda pairs: len(pairs) >= MIN_PAIRS
    ) -> Sequence[float]:
        """Fresh pairs, until it is clear whether B is slower; and if it is, until they `will_do`."""

        def is_enough(pairs: Sequence[float]) -> bool:
            if not self.has_time() or len(pairs) >= MAX_PAIRS:
                return len(pairs) >= HURRIED_PAIRS
            is_clear = will_do(pairs) and _is_clearly_slower(pairs, self.threshold)
            return is_clear or _looks_no_slower(pairs, self.threshold)

        self._taken.append(self.take(a, b, is_enough, purpose))
        return self._taken[-1]

    def _log_odds(self, pairs: Sequence[float], size: float) -> float:
        """That these pairs show the slowdown, against that they show none."""
        scale = max(pooled_deviation(self._taken), MIN_DEVIATION, MIN_SHARE * size)
        costs = [
            sum(math.log1p(((value - level) / scale) ** 2 / FREEDOM) for value in pairs)
            for level in (0, size)
        ]
        return (FREEDOM + 1) / 2 * (costs[0] - costs[1])

    def _locate(self, line: Sequence[Commit], size: float) -> tuple[int, int, bool]:
        """The places between which the step most likely is, and whether no commit that runs lies between them.

        Each probe compares the commit that halves the chances with the first. None rules a commit out for good.
        """
        probes: dict[int, list[float]] = {}

        def is_enough(pairs: Sequence[float]) -> bool:
            is_clear = abs(self._log_odds(pairs, size)) >= PROBE_LOG_ODDS
            return len(pairs) >= PROBE_PAIRS[0 if is_clear else 1]

        left = MAX_PROBES + 3 * math.log2(len(line))
        while True:
            reached = _chances(len(line), {at: self._log_odds(own, size) for at, own in probes.items()})
            running = [at for at, commit in enumerate(line) if commit not in self.broken]
            start, end = max(pairwise(running), key=lambda gap: reached[gap[1]] - reached[gap[0]])
            chance, are_tried = reached[end] - reached[start], {start, end} <= {0, len(line) - 1, *probes}
            if are_tried and (chance >= CERTAINTY or left <= 0 or (chance > 0.5 and not self.has_time())):
                return start, end, True
            if not self.has_time():
                start = max(at for at in running if reached[at] <= 0.025)
                return start, min(at for at in running if reached[at] >= 0.975), False
            place = _next_probe(running, reached)
            try:
                self._taken.append(self.take(line[0], line[place], is_enough, "searching"))
            except NotRunning as failure:
                if failure.commit == line[0]:
                    raise
                self.broken[line[place]] = failure
                probes.pop(place, None)
            else:
                probes.setdefault(place, []).extend(self._taken[-1])
                left -= 1


def _chances(count: int, log_odds: dict[int, float]) -> list[float]:
    """For each place, the chance that the step has come by then. A probe speaks for every step up to its own."""
    logs = list(accumulate(log_odds.get(place, 0.0) for place in range(count - 1, 0, -1)))[::-1]
    top = max(logs)
    sums = list(accumulate((math.exp(each - top) for each in logs), initial=0.0))
    return [each / sums[-1] for each in sums]


def _next_probe(running: Sequence[int], reached: Sequence[float]) -> int:
    """Broken commits come in stretches, so the more there are, the further it keeps from them."""
    broken = set(range(len(reached))).difference(running)

    def worth(place: int) -> float:
        distance = min((abs(place - other) for other in broken), default=1)
        return min(reached[place], 1 - reached[place]) * min(distance, max(1, len(broken)))

    return max(running[1:-1], key=worth)
