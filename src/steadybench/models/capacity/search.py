"""The highest rate of requests that a simulated server takes within the limits."""

import bisect
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steadybench.models.capacity.simulation import Costs, poisson_arrivals, simulate

PERCENTILES = (50, 95, 99)
LIMITED = 95  # the percentile that a limit holds for
MAX_LOAD = 0.9  # of saturation. Nearer to it, a small error in a time is a large one in the queue
RATE_STEP = 1.01
LEAST_BUSY = 0.01  # at the lowest rate tried, the server works for this share of the time
REQUESTS, REQUESTS_PER_SLOT = 5000, 50  # in one simulation, at least
EDGE = 0.05  # of the requests, left out at each end: the first meet an empty server, and none follow the last
_ROUNDING = 1 + 1e-9  # a latency is the difference of two large times


@dataclass(frozen=True)
class Limits:
    ttft_ms: float
    token_ms: float

    def passed(self, ttft_ms: float, token_ms: float) -> list[str]:
        both = {"ttft": ttft_ms / self.ttft_ms, "latency": token_ms / self.token_ms}
        return [name for name, share in both.items() if share > _ROUNDING]


@dataclass(frozen=True)
class Outcome:
    """Of one simulation. Latencies are by percentile."""

    per_s: float
    slots: int
    load: float
    users: float  # the mean number of requests that have arrived and not ended
    ttft_ms: dict[int, float]
    token_ms: dict[int, float]  # a request's mean time for each token after its first; NaN if it has none
    request_ms: dict[int, float]
    fullest: int  # the most slots in use
    turned_away: float  # the share of requests that found no slot free


@dataclass(frozen=True)
class Capacity:
    outcome: Outcome
    limited_by: list[str]  # of `ttft`, `latency` and `throughput`
    wants_slots: bool  # whether it was also short of them


def slot_counts(most: int, measured: Sequence[int]) -> list[int]:
    """Each up to 8, then four to a doubling. More memory only adds to these, so it never gives a lower rate."""
    counts = range(1, most + 1)
    return [n for n in counts if n in measured or not n % (1 << max(0, n.bit_length() - 3))]


class Server:
    """Every simulation gets the same arrivals, scaled to its rate, so that two differ only by what was changed."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self._arrivals_ms = poisson_arrivals(max(REQUESTS, REQUESTS_PER_SLOT * len(costs.lines)), 1)
        self.at = functools.cache(self._simulated)
        lowest = LEAST_BUSY * costs.saturation_per_s(1)
        highest = max(map(costs.saturation_per_s, costs.lines))
        self._rates = [lowest * RATE_STEP**n for n in range(int(math.log(highest / lowest, RATE_STEP)) + 2)]

    def _simulated(self, per_s: float, slots: int) -> Outcome:
        schedule = simulate(self.costs, self._arrivals_ms / per_s, slots)
        count = len(schedule.arrived)
        kept = slice(int(EDGE * count), count - int(EDGE * count))
        token_ms = (schedule.ended - schedule.first) / (self.costs.steps or math.nan)
        ahead = np.arange(count) - np.searchsorted(schedule.ended, schedule.arrived, "right")
        ttft, token, request = (
            dict(zip(PERCENTILES, np.percentile(values[kept], PERCENTILES).tolist(), strict=True))
            for values in (schedule.ttft_ms, token_ms, schedule.request_ms)
        )
        return Outcome(
            *(per_s, slots, per_s / self.costs.saturation_per_s(slots)),
            per_s * float(schedule.request_ms[kept].mean()) / 1e3,
            *(ttft, token, request),
            fullest=int(schedule.batch_sizes.max()),
            turned_away=float((ahead[kept] >= slots).mean()),
        )

    def _passed(self, per_s: float, slots: int, limits: Limits) -> list[str]:
        if per_s > MAX_LOAD * self.costs.saturation_per_s(slots):
            return ["throughput"]
        found = self.at(per_s, slots)
        return limits.passed(found.ttft_ms[LIMITED], found.token_ms[LIMITED])

    def capacity(self, counts: Sequence[int], limits: Limits) -> Capacity:
        """With the best of the `counts` of slots: fewer keep tokens quick, and more keep the queue short.

        A request that is served alone must be within the limits.
        """
        best, slots = 0, counts[-1]
        for count in reversed(counts):

            def fails(per_s: float, count: int = count) -> bool:
                return bool(self._passed(per_s, count, limits))

            if not fails(self._rates[best + 1]):
                best, slots = bisect.bisect_left(self._rates, True, best + 2, key=fails) - 1, count
        outcome, beyond = self.at(self._rates[best], slots), self._rates[best + 1]
        causes = self._passed(beyond, slots, limits)
        if is_short := causes != ["latency"] and outcome.turned_away > 1 - LIMITED / 100:
            more = next((count for count in counts if count > slots), None)
            causes += self._passed(beyond, more, limits) if more else []
        in_order: list[str] = [name for name in ("ttft", "latency", "throughput") if name in causes]
        return Capacity(outcome, in_order, is_short and slots == counts[-1] and self.costs.steps > 0)
