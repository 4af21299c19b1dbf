"""One point's estimate and interval. Samples of one process are not independent, so rounds are the evidence."""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev

from steadybench.stats.samples import drift, relative_spread

CONFIDENCE = 0.95
# A quiet virtual machine stays under these; past them, differences of 10% mean little.
NOISY_SPREAD = 0.15
DRIFT_LIMIT = 0.15
ROUND_RANGE_LIMIT = 1.25


def interval(round_medians: Sequence[float]) -> tuple[float, float] | None:
    """Student's t interval on the logarithms, widened if need be to hold the median. None for one round."""
    from scipy.special import stdtrit

    count = len(round_medians)
    if count < 2:
        return None
    logs = [math.log(value) for value in round_medians]
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * stdev(logs) / math.sqrt(count)
    centre = median(round_medians)
    return min(math.exp(fmean(logs) - half), centre), max(math.exp(fmean(logs) + half), centre)


def flags(rounds: Sequence[Sequence[float]], probes: Sequence[Sequence[float]] = ()) -> list[str]:
    """Reasons to doubt a point. Each of `probes` holds one probe's reading in every round."""
    medians = [median(samples) for samples in rounds]
    findings = {
        "noisy": median(map(relative_spread, rounds)) > NOISY_SPREAD
        or max(medians) / min(medians) > ROUND_RANGE_LIMIT,
        "drifting": abs(median(map(drift, rounds))) > DRIFT_LIMIT,
        "machine_moved": any(max(probe) / min(probe) > ROUND_RANGE_LIMIT for probe in probes if probe),
    }
    return [name for name, found in findings.items() if found]
