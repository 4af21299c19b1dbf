"""Descriptions of the samples of one round."""

import math
from collections.abc import Sequence
from statistics import median

MAD_TO_SIGMA = 1.4826  # for normal data
MEDIAN_ERROR_FACTOR = 1.2533  # a median's standard error over a mean's
MIN_DRIFT_SAMPLES = 5  # at each end; with fewer, noise passes for drift


def quantile(values: Sequence[float], q: float) -> float:
    """Linear interpolation at rank q * (n - 1)."""
    ordered = sorted(values)
    rank = q * (len(ordered) - 1)
    low, high = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return low + (high - low) * (rank % 1)


def relative_spread(values: Sequence[float]) -> float:
    """A standard deviation that ignores outliers, as a share of the median."""
    centre = median(values)
    return MAD_TO_SIGMA * median(abs(value - centre) for value in values) / centre


def median_error(values: Sequence[float]) -> float:
    """The median's relative standard error, were the samples independent."""
    return MEDIAN_ERROR_FACTOR * relative_spread(values) / math.sqrt(len(values))


def drift(values: Sequence[float]) -> float:
    """Relative change from the first third's median to the last third's; 0 with too few values to tell."""
    third = len(values) // 3
    return median(values[-third:]) / median(values[:third]) - 1 if third >= MIN_DRIFT_SAMPLES else 0.0
