"""Ratios from paced pairs, and along chains of them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from steadybench.stats.rounds import CONFIDENCE
from steadybench.stats.sequential import centre_and_deviation, plain_half_width, standard_error
from steadybench.stats.verdicts import MIN_DEVIATION, Estimate

# Fewer pairs agree by luck too often for a job to stop on their word.
MIN_PAIRS = 6
# Contention can favour one side, so such pairs are left out if this many others remain.
MIN_CALM_PAIRS = 4


@dataclass(frozen=True)
class Draw:
    """One pair."""

    log_ratio: float
    contended: bool
    round: Hashable


def _usable(draws: Sequence[Draw]) -> Sequence[Draw]:
    calm = [draw for draw in draws if not draw.contended]
    return calm if len(calm) >= MIN_CALM_PAIRS else draws


def _of_pairs(draws: Sequence[Draw], count: int) -> Estimate:
    """The trimmed mean, with the 95% interval that `count` such pairs would give if they were independent."""
    centre, deviation = centre_and_deviation([draw.log_ratio for draw in draws])
    if len(draws) < 2:
        return Estimate(centre, math.inf)
    deviation = max(deviation, MIN_DEVIATION)
    return Estimate(
        centre, plain_half_width(count, deviation, 1 - CONFIDENCE), standard_error(count, deviation)
    )


def estimate(draws: Sequence[Draw]) -> Estimate:
    """A ratio can itself move with the machine's state, which a round's pairs share. If the rounds disagree
    more than their pairs predict, the interval grows to match."""
    draws = _usable(draws)
    found, by_round = _of_pairs(draws, len(draws)), defaultdict(list)
    for draw in draws:
        by_round[draw.round].append(draw.log_ratio)
    if len(by_round) < 2:
        return found
    pulls = [
        len(own) * (centre_and_deviation(own)[0] - found.log_ratio) / len(draws) for own in by_round.values()
    ]
    error = max(found.error, math.hypot(*pulls) * math.sqrt(len(pulls) / (len(pulls) - 1)))
    return Estimate(found.log_ratio, found.half_width * error / found.error, error)


def is_enough(
    draws: Sequence[Draw], precision: float, share: float = 1.0, min_pairs: int = MIN_PAIRS
) -> bool:
    """Whether to stop, if these pairs are that `share` of all and the rest will be like them."""
    usable, aim = _usable(draws), math.log1p(precision)
    count = round(len(usable) / share)
    width = _of_pairs(usable, count).half_width
    if count < min_pairs or width > aim:
        return False
    # If only the rounds' disagreement is left, more pairs in this one would change little.
    return share < 1 or width <= aim / 2 or estimate(draws).half_width <= aim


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
