"""Steps in a series of log ratios, of which each place has a few pairs. A threshold is a share: 0.02 for 2%."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import NormalDist, fmean, median

from steadybench.stats.sequential import centre_and_deviation, standard_error
from steadybench.stats.verdicts import MIN_DEVIATION, Estimate

# A harmless edit moves code and data in memory, and with them the time, however many pairs are taken.
EDIT_DEVIATION = 0.004
POOLED_WEIGHT = 8  # in pairs: how far a place's own spread gives way to that of all
# What a step must save of the squared errors, on top of twice the logarithm of the number of places.
PENALTY, SUSPICION = 9.0, -1.0
WINDOW = 3  # a step's size comes from this many places on each side, so that a slow drift does not add to it
SLOPE_WINDOW, MAX_SLOPE = 8, 0.01  # places on each side that show a drift, and its usual limit for each
CLEAR, CLEAR_OF_SLOPE = 3.0, 2.5  # standard errors
PAIRS_BESIDE_STEP = 10  # at least
Z_95 = NormalDist().inv_cdf(0.975)


def pooled_deviation(groups: Iterable[Sequence[float]]) -> float:
    """Between the pairs of a group, whatever its level. Wild pairs hardly count."""
    gaps = [abs(b - a) for group in groups for a, b in pairwise(group)]
    return median(gaps) / (NormalDist().inv_cdf(0.75) * math.sqrt(2)) if gaps else 0.0


@dataclass
class Shape:
    steps: dict[int, Estimate] = field(default_factory=dict)  # by the first place after each
    blurs: dict[int, Estimate] = field(default_factory=dict)  # changes of level that fit no single place
    outliers: set[int] = field(default_factory=set)  # places that stand apart from equal neighbours
    doubts: set[int] = field(default_factory=set)  # places whose further pairs could change the steps


class _Series:
    def __init__(self, groups: Sequence[Sequence[float]], threshold: float) -> None:
        self.groups, self.limit = groups, math.log1p(threshold)
        pooled = max(pooled_deviation(groups), MIN_DEVIATION)
        self.values = [centre_and_deviation(group)[0] if group else 0.0 for group in groups]
        self.errors = [self._error(group, pooled) for group in groups]
        self.edit = min(EDIT_DEVIATION, max(self.limit / 5, MIN_DEVIATION))
        self.weights = [1 / (error**2 + self.edit**2) for error in self.errors]

    @staticmethod
    def _error(group: Sequence[float], pooled: float) -> float:
        if (count := len(group)) < 2:
            return pooled * count
        own, usual = standard_error(count, centre_and_deviation(group)[1]), 1.1 * pooled / math.sqrt(count)
        return math.sqrt((count * own**2 + POOLED_WEIGHT * usual**2) / (count + POOLED_WEIGHT))

    def level(self, places: Sequence[int]) -> tuple[float, float]:
        """With its standard error."""
        total = sum(self.weights[at] for at in places)
        return sum(self.weights[at] * self.values[at] for at in places) / total, total**-0.5

    def change(self, before: Sequence[int], after: Sequence[int]) -> Estimate:
        (a, a_error), (b, b_error) = self.level(before[-WINDOW:]), self.level(after[:WINDOW])
        return Estimate(b - a, Z_95 * (error := math.hypot(a_error, b_error)), error)

    def stretches(self, places: Sequence[int], penalty: float) -> list[Sequence[int]]:
        """Each of one level, by the PELT search of `ruptures`. Every place counts by its precision."""
        import numpy as np
        from ruptures import Pelt
        from ruptures.base import BaseCost

        sums = [
            list(accumulate((self.weights[at] * self.values[at] ** power for at in places), initial=0.0))
            for power in range(3)
        ]

        class SquaredErrors(BaseCost):
            model, min_size = "weighted", 1

            def fit(self, signal: np.ndarray) -> "SquaredErrors":
                self.signal = signal
                return self

            def error(self, start: int, end: int) -> float:
                weight, total, squares = (each[end] - each[start] for each in sums)
                return squares - total**2 / weight

        search = Pelt(custom_cost=SquaredErrors(), min_size=1, jump=1)
        ends = search.fit_predict(np.take(self.values, places), penalty + 2 * math.log(len(places)))
        return [places[start:end] for start, end in pairwise([0, *ends])]

    def spikes(self, stretches: Sequence[Sequence[int]]) -> set[int]:
        """Single places that leave a level to which the next place comes back."""
        found: set[int] = set()
        for before, own, after in zip(stretches, stretches[1:], stretches[2:], strict=False):
            there, back = self.change(before, own).log_ratio, self.change(own, after).log_ratio
            if len(own) == 1 and there * back < 0 and before[-1] not in found:
                rest = self.change(before, after)
                if abs(rest.log_ratio) < max(self.limit, CLEAR * rest.error):
                    found.add(own[0])
        return found

    def is_sharp(self, before: Sequence[int], after: Sequence[int]) -> bool:
        """Not where a drift has added up: the two neighbours must differ too, and by more than a slope explains."""
        size, local = self.change(before, after), self.change(before[-1:], after[:1])
        sign = math.copysign(1, size.log_ratio)
        if sign * local.log_ratio <= max(sign * size.log_ratio / 2, 0.9 * self.limit):
            return False
        if sign * local.log_ratio - CLEAR * local.error > self.limit:
            return True
        jump, error = self._jump_on_a_slope(before[-SLOPE_WINDOW:], after[:SLOPE_WINDOW])
        return sign * jump > max(CLEAR_OF_SLOPE * error, 0.75 * self.limit)

    def _jump_on_a_slope(self, before: Sequence[int], after: Sequence[int]) -> tuple[float, float]:
        """With its standard error, from two parallel lines through the places on each side."""
        centres, spread, trend = [], 1 / MAX_SLOPE**2, 0.0
        for side in (before, after):
            weights = [self.weights[at] for at in side]
            centres.append(centre := fmean(side, weights))
            spread += sum(self.weights[at] * (at - centre) ** 2 for at in side)
            trend += sum(self.weights[at] * (at - centre) * self.values[at] for at in side)
        (a, a_error), (b, b_error), apart = self.level(before), self.level(after), centres[1] - centres[0]
        return b - a - apart * trend / spread, math.hypot(a_error, b_error, apart / math.sqrt(spread))

    def doubts(self, before: Sequence[int], after: Sequence[int], is_step: bool) -> set[int]:
        size, beside = self.change(before, after), (before[-1], after[0])
        noise = math.hypot(*(self.errors[at] for at in beside))
        local = abs(self.values[after[0]] - self.values[before[-1]])
        if abs(size.log_ratio) + size.error < self.limit:
            return set()
        if not is_step or abs(local - self.limit) < 2 * noise:
            return {*before[-2:], *after[:2]} if local + 2 * noise > self.limit else set()
        middle = self.level(before[-WINDOW:])[0] + size.log_ratio / 2
        return {
            at
            for at in beside
            if len(self.groups[at]) < PAIRS_BESIDE_STEP
            or abs(self.values[at] - middle) < CLEAR * self.errors[at]
        }


def shape_of(groups: Sequence[Sequence[float]], threshold: float) -> Shape:
    """A group without pairs stands for exactly 0: it is what the others were compared with."""
    shape = Shape()
    if len(groups) < 2:
        return shape
    series, places = _Series(groups, threshold), range(len(groups))
    spikes = series.spikes(series.stretches(places, PENALTY))
    stretches = series.stretches([at for at in places if at not in spikes], PENALTY)
    for before, after in pairwise(stretches):
        if abs((size := series.change(before, after)).log_ratio) > max(series.limit, size.half_width):
            (shape.steps if series.is_sharp(before, after) else shape.blurs)[after[0]] = size
    shape.outliers = {at for at in spikes if abs(series.change([at - 1], [at]).log_ratio) > series.limit}
    for before, after in (*pairwise(stretches), *pairwise(series.stretches(places, SUSPICION))):
        if spikes.isdisjoint((before[-1], after[0])):
            shape.doubts |= series.doubts(before, after, after[0] in shape.steps)
    shape.doubts |= {at for at in shape.outliers if len(groups[at]) < PAIRS_BESIDE_STEP}
    shape.doubts = {at for at in shape.doubts if groups[at]}
    return shape
