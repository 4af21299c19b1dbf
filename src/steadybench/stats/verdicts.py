"""From times to a ratio, its interval and a verdict. A threshold is a share: 0.02 for 2%."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, variance

from steadybench.stats.sequential import (
    EARLY_SHARES,
    MAX_EXPONENT,
    centre_and_deviation,
    half_width,
    last_half_width,
    standard_error,
)

RISK = 0.05  # that any interval of one comparison misses; it is split evenly among the points
MIN_DEVIATION = 0.0005  # processes that agree more closely than this do so by luck, or by a coarse clock
MIN_EARLY_DEVIATION = 0.015  # and so do two to four pairs that agree more closely than this
# The last look spends its whole share only on an interval at least this wide, which noise alone seldom clears.
# A narrower one gets a part of the share, so that identical code raises an alarm in under 1% of comparisons.
GLARING_WIDTH, FINE_PART = math.log(1.4), 0.25
TYPICAL_DEVIATION = 0.02  # between pairs on a virtual machine; only for a forecast from a single pair
MAX_FORECAST = 10_000  # pairs or rounds


@dataclass(frozen=True)
class Estimate:
    """The logarithm of B's time over A's, give or take `half_width`, which may be infinite."""

    log_ratio: float
    half_width: float
    error: float = 0.0  # the standard error

    @property
    def ratio(self) -> float:
        return math.exp(self.log_ratio)

    @property
    def interval(self) -> tuple[float, float] | None:
        if abs(self.log_ratio) + self.half_width > MAX_EXPONENT:
            return None
        return math.exp(self.log_ratio - self.half_width), math.exp(self.log_ratio + self.half_width)

    def proven(self, threshold: float) -> str:
        """The verdict while more pairs can be had: none as long as the interval holds the threshold."""
        low, high = self.interval or (0, math.inf)
        if low > 1 + threshold:
            return "slower"
        if high < 1 - threshold:
            return "faster"
        return "same" if 1 - threshold <= low and high <= 1 + threshold else "inconclusive"

    def verdict(self, threshold: float) -> str:
        """The verdict when no more can be had. A change that is certain need only be likely past the threshold."""
        low, high = self.interval or (0, math.inf)
        if low > 1 and math.exp(self.log_ratio - self.error) > 1 + threshold:
            return "slower"
        if high < 1 and math.exp(self.log_ratio + self.error) < 1 - threshold:
            return "faster"
        return self.proven(threshold)


def turns_log_ratio(a_first: Sequence[float], b_first: Sequence[float]) -> float:
    """One pair's log ratio from those of its turns. Each side went first as often, so going first cancels."""
    return median([*a_first, *b_first])


def from_pairs(log_ratios: Sequence[float], points: int, last: bool = False) -> Estimate:
    """Valid however often it is looked at while pairs are added, for all `points` at once.

    `last` gives a narrower interval, and may be asked for once: when the budget has ended.
    """
    return _estimate(len(log_ratios), *centre_and_deviation(log_ratios), RISK / points, last)


def _estimate(count: int, centre: float, deviation: float, risk: float, last: bool) -> Estimate:
    deviation = max(deviation, MIN_EARLY_DEVIATION if count in EARLY_SHARES else MIN_DEVIATION)
    width = half_width(count, deviation, risk)
    if last:
        fine, glaring = (last_half_width(count, deviation, part * risk) for part in (FINE_PART, 1))
        width = min(width, fine, max(glaring, GLARING_WIDTH))
    return Estimate(centre, width, standard_error(count, deviation))


def pairs_needed(log_ratios: Sequence[float], points: int, threshold: float) -> int | None:
    """How many more pairs give a verdict if mean and spread stay as they are; None if no sane number does."""
    count = len(log_ratios)
    centre, deviation = centre_and_deviation(log_ratios)
    deviation = deviation if count > 1 else TYPICAL_DEVIATION
    return _forecast(lambda more: _estimate(count + more, centre, deviation, RISK / points, True), threshold)


def from_rounds(
    a_times: Sequence[float], b_times: Sequence[float], points: int, drift: float, more: int = 0
) -> Estimate:
    """Welch's interval on the logarithms of two sets of round medians, for a single look.

    Rounds taken at different times share the machine's state at that time, which their spread does not show.
    `drift`, a log ratio, widens the interval by that much. `more` pretends to further rounds on each side.
    """
    from scipy.special import stdtrit

    a, b = ([math.log(time) for time in times] for times in (a_times, b_times))
    change = math.log(median(b_times) / median(a_times))  # the ratio of the medians that the two tables show
    if min(len(a), len(b)) < 2:
        return Estimate(change, math.inf)
    parts = [
        (max(variance(side), MIN_DEVIATION**2) / (len(side) + more), len(side) + more - 1) for side in (a, b)
    ]
    total = sum(part for part, _ in parts)
    freedom = total**2 / sum(part**2 / degrees for part, degrees in parts)
    width = float(stdtrit(freedom, 1 - RISK / points / 2)) * math.sqrt(total)
    # Welch's interval is about the means; centred on the medians, it must still hold all of that.
    return Estimate(change, width + abs(fmean(b) - fmean(a) - change) + drift)


def rounds_needed(
    a_times: Sequence[float], b_times: Sequence[float], points: int, drift: float, threshold: float
) -> int | None:
    return _forecast(lambda more: from_rounds(a_times, b_times, points, drift, more), threshold)


def _forecast(with_more: Callable[[int], Estimate], threshold: float) -> int | None:
    more = 1
    while with_more(more).verdict(threshold) == "inconclusive":
        more += 1 + more // 10
        if more > MAX_FORECAST:
            return None
    return more
