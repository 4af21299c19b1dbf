"""A server with continuous batching, simulated.

It has room for `slots` sequences. Whenever a request waits and a slot is free, it prefills that prompt whole,
which gives the first token and stalls all others. Otherwise it takes a step, in which every sequence gains a token.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

SEED = 0
Line = tuple[float, float]  # a step's ms at the prompt's context, and what each further token adds


@dataclass(frozen=True)
class Costs:
    """The times of one kind of request on one server."""

    prefill_ms: float
    steps: int  # after the prefill
    lines: Mapping[int, Line]  # for each batch size from 1 up

    def step_ms(self, batch_size: int) -> float:
        """The mean over an answer."""
        base, slope = self.lines[batch_size]
        return base + slope * (self.steps + 1) / 2

    def saturation_per_s(self, slots: int) -> float:
        """The rate at which requests end if the slots are always full."""
        return 1e3 / (self.prefill_ms + self.steps * self.step_ms(slots) / slots)


@dataclass(frozen=True)
class Schedule:
    """When each request arrived, began its prefill, got its first token and got its last, in ms."""

    arrived: np.ndarray
    admitted: np.ndarray
    first: np.ndarray
    ended: np.ndarray

    @property
    def ttft_ms(self) -> np.ndarray:
        return self.first - self.arrived

    @property
    def request_ms(self) -> np.ndarray:
        return self.ended - self.arrived

    @property
    def batch_sizes(self) -> np.ndarray:
        """How many slots were in use once each request had its own."""
        return np.arange(1, len(self.ended) + 1) - np.searchsorted(self.ended, self.admitted, "right")


def poisson_arrivals(count: int, per_s: float, seed: int = SEED) -> np.ndarray:
    """In ms. The gaps are the exponential's quantiles, shuffled, so that no draw is lucky in its mean rate."""
    gaps = -np.log1p(-(np.arange(count) + 0.5) / count)
    return np.cumsum(np.random.default_rng(seed).permutation(gaps / gaps.mean())) * 1e3 / per_s


def _steps_until(gap_ms: float, first_ms: float, slope: float) -> int:
    """The fewest steps that take `gap_ms` or more, if each takes `slope` longer than the last."""
    half = first_ms - slope / 2
    return max(1, math.ceil(2 * gap_ms / (half + math.sqrt(max(0, half**2 + 2 * slope * gap_ms)))))


def simulate(costs: Costs, arrivals_ms: Sequence[float] | np.ndarray, slots: int) -> Schedule:
    """Requests are alike, so they end in the order they came, and the batch is a range of them.

    A step costs what it would if all its sequences had their mean context. The steps between two changes of
    the batch are summed at once, so a long answer costs no more to simulate than a short one.
    """
    arrived = np.asarray(arrivals_ms, float)
    arrivals, count = [*arrived.tolist(), math.inf], len(arrived)
    admitted: list[float] = []
    ended: list[float] = []
    joined: list[int] = []  # how many steps the server had taken by then
    now, taken, joined_sum, oldest, waiting = 0.0, 0, 0, 0, 0
    while oldest < count:
        size = waiting - oldest
        gap_ms = arrivals[waiting] - now if size < slots else math.inf
        if not size or gap_ms <= 0:
            admitted.append(now := max(now, arrivals[waiting]))
            joined.append(taken)
            now, joined_sum, waiting = now + costs.prefill_ms, joined_sum + taken, waiting + 1
        else:
            base, slope = costs.lines[size]
            first_ms = base + slope * (taken - joined_sum / size + 1)
            run = joined[oldest] + costs.steps - taken
            if run * (first_ms + slope * (run - 1) / 2) > gap_ms:
                run = min(run, _steps_until(gap_ms, first_ms, slope))
            now, taken = now + run * (first_ms + slope * (run - 1) / 2), taken + run
        while oldest < waiting and joined[oldest] + costs.steps == taken:
            ended.append(now)
            joined_sum, oldest = joined_sum - joined[oldest], oldest + 1
    began = np.array(admitted)
    return Schedule(arrived, began, began + costs.prefill_ms, np.array(ended))
