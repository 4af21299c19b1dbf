"""hatlib's five summaries of a run's batch means."""

import math
from collections.abc import Sequence
from statistics import fmean

NAMES = ("mean", "median_of_means", "mean_of_small_means", "robust_mean", "min_of_means")
NO_ROBUST_MEAN = -1.0  # hatlib's mark for a run of one batch, which trimming leaves empty


def hatlib_statistics(batch_means: Sequence[float]) -> dict[str, float | None]:
    """In the unit of the means. `robust_mean` is None if trimming leaves nothing."""
    ordered, count = sorted(batch_means), len(batch_means)
    trimmed = ordered[count // 5 : count - math.ceil(count / 5)]
    values = (
        fmean(ordered),
        ordered[count // 2],
        fmean(ordered[: max(1, count // 2)]),
        fmean(trimmed) if trimmed else None,
        ordered[0],
    )
    return dict(zip(NAMES, values, strict=True))
