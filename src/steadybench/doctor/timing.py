"""Whether a timer tells the truth. A neighbour slows a load, but not one clock against another."""

from collections.abc import Sequence
from statistics import median

Trial = tuple[float, float]  # seconds by the timer, and by a second clock that runs around it
SLEEP_S = 0.02
TOLERANCE = 0.1
MIN_TRIALS, MAX_TRIALS = 3, 15
MIN_AGREEING = 2  # the second clock also counts any wait for a core just before or after the timer


def _agreeing(trials: Sequence[Trial]) -> list[Trial]:
    return [(reading, true) for reading, true in trials if abs(reading - true) <= TOLERANCE * true]


def is_settled(trials: Sequence[Trial]) -> bool:
    return len(trials) >= MIN_TRIALS and len(_agreeing(trials)) >= MIN_AGREEING


def judge(trials: Sequence[Trial]) -> tuple[bool, Trial]:
    """Whether the timer is right, and a trial that shows it. No neighbour makes it read more than the outer clock."""
    too_long = median(reading - (1 + TOLERANCE) * true for reading, true in trials) > 0
    if is_settled(trials) and not too_long:
        return True, min(_agreeing(trials))
    by_share = sorted(trials, key=lambda trial: trial[0] / (trial[1] or 1))
    return False, by_share[len(trials) // 2]
