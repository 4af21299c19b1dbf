"""One point's estimate and interval. Samples of one process are not independent, so rounds are the evidence."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from steadybench.stats.samples import MAD_TO_SIGMA

CONFIDENCE = 0.95
# A quiet virtual machine stays under these; past them, differences of 10% mean little.
NOISY_SPREAD = 0.15
DRIFT_LIMIT = 0.15
MIN_DRIFT_SAMPLES = 5  # at each end; with fewer, noise passes for drift
ROUND_RANGE_LIMIT = 1.25


def interval(round_medians: Sequence[float]) -> tuple[float, float] | None:
    """Student's t interval on the logarithms, widened if need be to hold the median. None for one round."""
    from scipy.special import stdtrit

    count = len(round_medians)
    if count < 2:
        return None
    logs = [math.log(value) for value in round_medians]
    mean = fmean(logs)
    deviation = math.sqrt(math.fsum((log - mean) ** 2 for log in logs) / (count - 1))
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * deviation / math.sqrt(count)
    centre = median(round_medians)
    return min(math.exp(mean - half), centre), max(math.exp(mean + half), centre)


class Rounds:
    """The samples of a point's rounds, worked on together: a merge may see fifty million."""

    def __init__(self, rounds: Sequence[Sequence[float]]) -> None:
        self._counts = np.array(list(map(len, rounds)))
        self._places = np.arange(self._counts.max())
        taken = self._places < self._counts[:, None]
        self.pooled = np.fromiter(itertools.chain.from_iterable(rounds), float)
        self._samples = np.full(taken.shape, math.inf)  # [round, sample], in the order taken
        self._samples[taken] = self.pooled
        self.medians = _medians(self._samples, self._counts)

    def spreads(self) -> np.ndarray:
        """Each round's `relative_spread`."""
        return (
            MAD_TO_SIGMA * _medians(abs(self._samples - self.medians[:, None]), self._counts) / self.medians
        )

    def drifts(self) -> np.ndarray:
        """Relative change from the first third's median to the last third's; 0 with too few samples to tell."""
        thirds = np.maximum(self._counts // 3, 1)
        first = _medians(np.where(self._places < thirds[:, None], self._samples, math.inf), thirds)
        last = _medians(
            np.where(self._places >= (self._counts - thirds)[:, None], self._samples, math.inf), thirds
        )
        return np.where(thirds >= MIN_DRIFT_SAMPLES, last / first - 1, 0.0)

    def flags(self, probes: Sequence[Sequence[float]] = ()) -> list[str]:
        """Reasons to doubt the point. Each of `probes` holds one probe's reading in every round."""
        medians = self.medians.tolist()
        findings = {
            "noisy": median(self.spreads().tolist()) > NOISY_SPREAD
            or max(medians) / min(medians) > ROUND_RANGE_LIMIT,
            "drifting": abs(median(self.drifts().tolist())) > DRIFT_LIMIT,
            "machine_moved": any(max(probe) / min(probe) > ROUND_RANGE_LIMIT for probe in probes if probe),
        }
        return [name for name, found in findings.items() if found]


def _medians(padded: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of each row's `counts` finite values."""
    ordered, rows = np.sort(padded), np.arange(len(counts))
    return (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2
