"""What changed between two sides' profiles, and which of it stands out from the noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from steadybench.explain import views
from steadybench.explain.times import Times
from steadybench.stats.sequential import centre_and_deviation, plain_half_width, standard_error

RISK = 0.05  # that a row of a table stands out by chance; it is split among those that are large enough to
MIN_SHARE = 0.005  # of a whole call. A smaller change never stands out
MEDIAN_ERROR = (
    1.4826 * 1.2533
)  # from the median absolute deviation of n values to their median's error, times √n
DOUBTED_ERRORS = 3  # standard errors that are taken off a change that does not stand out, to rank it


@dataclass(frozen=True)
class Change:
    """One row. Times are its own in one call, with those of the library calls and ops that it makes."""

    name: str
    kind: str  # function, layer, operation, library or other
    a_ms: float
    b_ms: float
    change_ms: float
    noise_ms: float | None  # half the width of the change's interval
    stands_out: bool
    where: str = ""
    mostly: str = ""  # the op or library call that has most of the change
    a_calls: float | None = None
    b_calls: float | None = None


def _estimate(a: Sequence[np.ndarray], b: Sequence[np.ndarray]) -> tuple[float, float]:
    """The change, and its deviation between pairs, which is at least what the turns within a pair would cause."""
    turns = [two[: len(one)] - one[: len(two)] for one, two in zip(a, b, strict=True)]
    centre, deviation = centre_and_deviation([float(np.median(each)) for each in turns])
    within = [np.median(np.abs(each - np.median(each))) / math.sqrt(len(each)) for each in turns]
    return centre, max(deviation, MEDIAN_ERROR * float(np.median(within)))


def stack_changes(times: Times) -> np.ndarray:
    """Of each stack's own time, worked out as a row's is."""
    pairs = [np.median(b[: len(a)] - a[: len(b)], axis=0) for a, b in zip(*times.ms, strict=True)]
    return np.array([centre_and_deviation(own)[0] for own in np.transpose(pairs).tolist()])


def _rank(row: Change, error_ms: float, least_ms: float, direction: int) -> tuple[bool, bool, bool, float]:
    """Higher comes first. So a large function's noise does not lead, and neither does a trifle that is certain."""
    size = abs(row.change_ms)
    if size <= least_ms:
        return False, False, False, size
    sure_ms = size if row.stands_out else size - DOUBTED_ERRORS * error_ms
    return sure_ms > 0, row.change_ms * direction > 0, True, sure_ms if sure_ms > 0 else size - error_ms


def changes(times: Times, view: views.View, direction: int = 0) -> list[Change]:
    """The surest large ones come first, and among those the ones in the verdict's `direction`."""
    a, b = times.ms
    least_ms = MIN_SHARE * max(float(views.typical([turns.sum(1) for turns in side])) for side in (a, b))
    sums = [(group, group.sums(a), group.sums(b)) for group in views.groups(times, view)]
    large = sum(any(views.typical(side) >= least_ms for side in sides) for _, *sides in sums)
    by_stack, ranked = stack_changes(times), []
    for group, one, two in sums:
        change, deviation = _estimate(one, two)
        noise = plain_half_width(len(a), deviation, RISK / max(large, 1))
        # The two sides' own medians come from different moments, so B is given as A plus the change.
        a_ms = float(views.typical(one)) if views.typical(two) else -min(change, 0.0)
        change = max(change, -a_ms)
        stands_out = abs(change) > max(noise, least_ms)
        weights = by_stack * math.copysign(1, change)
        row = Change(group.frame.name, group.kind, a_ms, a_ms + change, change, None, stands_out)
        row = replace(row, noise_ms=noise if math.isfinite(noise) else None)
        if view is not views.operation:
            row = replace(row, where=group.place(times, weights), mostly=group.mostly(times, weights))
        if any(group.frame in own for own in times.calls):
            a_calls, b_calls = (round(own.get(group.frame, 0.0), 2) for own in times.calls)
            row = replace(row, a_calls=a_calls, b_calls=b_calls)
        ranked.append((_rank(row, standard_error(len(a), deviation), least_ms, direction), row))
    return [row for _, row in sorted(ranked, key=lambda each: each[0], reverse=True) if row.a_ms or row.b_ms]
