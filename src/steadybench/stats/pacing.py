"""Ratios from paced pairs, and along chains of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from steadybench.stats.rounds import CONFIDENCE
from steadybench.stats.sequential import centre_and_deviation, plain_half_width
from steadybench.stats.verdicts import MIN_DEVIATION, Estimate

# Fewer pairs agree by luck too often for a job to stop on their word.
MIN_PAIRS = 6
# Contention can favour one side, so such pairs are left out if this many others remain.
MIN_CALM_PAIRS = 4


def usable(log_ratios: Sequence[float], contended: Sequence[bool]) -> list[float]:
    calm = [value for value, disturbed in zip(log_ratios, contended, strict=True) if not disturbed]
    return calm if len(calm) >= MIN_CALM_PAIRS else list(log_ratios)


def estimate(log_ratios: Sequence[float], count: int | None = None) -> Estimate:
    """The trimmed mean with its 95% interval. With `count`, the interval that so many pairs would give."""
    centre, deviation = centre_and_deviation(log_ratios)
    if len(log_ratios) < 2:
        return Estimate(centre, math.inf)
    count = count or len(log_ratios)
    return Estimate(centre, plain_half_width(count, max(deviation, MIN_DEVIATION), 1 - CONFIDENCE))


def is_precise(log_ratios: Sequence[float], precision: float, share: float = 1.0) -> bool:
    """Whether these pairs are enough, if they are that `share` of all and the rest will be like them."""
    count = round(len(log_ratios) / share)
    return count >= MIN_PAIRS and estimate(log_ratios, count).half_width <= math.log1p(precision)


class Chains:
    """Ratios between points that took turns with each other, or with points that did."""

    def __init__(self, links: Iterable[tuple[str, str, Estimate]]) -> None:
        """Each link is the second point's time over the first's."""
        self._next: dict[str, dict[str, Estimate]] = defaultdict(dict)
        for a, b, ratio in links:
            self._next[a][b], self._next[b][a] = ratio, Estimate(-ratio.log_ratio, ratio.half_width)

    def relative_to(self, origin: str) -> dict[str, Estimate]:
        """Every point that a chain reaches, by the chain of the fewest links; of several, the most precise.

        So a ratio that was measured directly is never replaced by one that was worked out.
        """
        found = front = {origin: Estimate(0.0, 0.0)}
        while front:
            reached = (
                (b, Estimate(start.log_ratio + step.log_ratio, math.hypot(start.half_width, step.half_width)))
                for a, start in front.items()
                for b, step in self._next.get(a, {}).items()
                if b not in found
            )
            front = dict(sorted(reached, key=lambda item: -item[1].half_width))
            found = found | front
        return found
