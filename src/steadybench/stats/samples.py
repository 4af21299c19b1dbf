"""Descriptions of the samples of one round."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any

MAD_TO_SIGMA = 1.4826  # for normal data
MEDIAN_ERROR_FACTOR = 1.2533  # a median's standard error over a mean's


def quantile(values: Sequence[float], q: float) -> float:
    """Linear interpolation at rank q * (n - 1)."""
    return ordered_quantile(sorted(values), q)


def ordered_quantile(ordered: Any, q: float) -> float:
    rank = q * (len(ordered) - 1)
    low, high = ordered[math.floor(rank)], ordered[math.ceil(rank)]
    return float(low + (high - low) * (rank % 1))


def relative_spread(values: Sequence[float]) -> float:
    """A standard deviation that ignores outliers, as a share of the median."""
    centre = median(values)
    return MAD_TO_SIGMA * median(abs(value - centre) for value in values) / centre


def median_error(values: Sequence[float]) -> float:
    """The median's relative standard error, were the samples independent."""
    return MEDIAN_ERROR_FACTOR * relative_spread(values) / math.sqrt(len(values))
