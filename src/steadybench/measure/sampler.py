"""Warm-up and sampling. All that these rules know of time comes from the timer they are given."""

import math
from collections.abc import Callable
from statistics import median

from steadybench.errors import BenchmarkError
from steadybench.measure.case import Sampling
from steadybench.stats.samples import median_error

Timer = Callable[[int], float]  # makes that many calls and returns their total seconds

MIN_SAMPLE_S = 1e-3  # a thousand times the cost of reading a clock
MAX_CALLS_PER_SAMPLE = 10_000_000
STEADY_WINDOW = 3
STEADY_GAIN = 0.03  # warm once a window of readings is no more than this faster than the one before
STABLE_ERROR = 0.01  # rounds differ by several percent, so a finer median would be wasted


class Refreshed(float):
    """A reading that took `spent_s` in all, since its calls were given fresh inputs. Budgets count that."""

    spent_s: float

    def __new__(cls, seconds: float, spent_s: float) -> "Refreshed":
        reading = super().__new__(cls, seconds)
        reading.spent_s = spent_s
        return reading


def spent_on(reading: float) -> float:
    return reading.spent_s if isinstance(reading, Refreshed) else reading


def _calls_for(seconds_per_call: float) -> int:
    return min(MAX_CALLS_PER_SAMPLE, math.ceil(MIN_SAMPLE_S / max(seconds_per_call, 1e-12)))


def _is_steady(readings: list[float]) -> bool:
    before, last = readings[-2 * STEADY_WINDOW : -STEADY_WINDOW], readings[-STEADY_WINDOW:]
    return len(before) == STEADY_WINDOW and median(last) >= median(before) * (1 - STEADY_GAIN)


def warm_up(timer: Timer, sampling: Sampling) -> tuple[int, int]:
    """Returns the warm-up calls made and the calls that one sample needs."""
    if sampling.warmup is not None:
        readings = [timer(1) for _ in range(sampling.warmup)]
        if sampling.calls_per_sample:
            return sampling.warmup, sampling.calls_per_sample
        return sampling.warmup, _size_sample(timer, min(map(spent_on, readings or [timer(1)])))
    calls, made, spent = sampling.calls_per_sample or 1, 0, 0.0
    readings = []
    while not readings or (spent < sampling.warmup_s and not _is_steady(readings)):
        seconds = timer(calls)
        made, spent = made + calls, spent + (took := spent_on(seconds))
        if not sampling.calls_per_sample and took < MIN_SAMPLE_S / 2 and calls < MAX_CALLS_PER_SAMPLE:
            calls = min(10 * calls, _calls_for(took / calls))
        else:
            readings.append(seconds / calls)
    return made, calls


def _size_sample(timer: Timer, one_call_s: float) -> int:
    """Grow in steps, because one short call's reading is mostly the clock's own cost."""
    calls, seconds = 1, one_call_s
    while seconds < MIN_SAMPLE_S / 2 and calls < MAX_CALLS_PER_SAMPLE:
        calls = min(10 * calls, _calls_for(seconds / calls))
        seconds = spent_on(timer(calls))
    return calls


def _is_finished(samples: list[float], spent: float, sampling: Sampling) -> bool:
    if sampling.repeats is not None:
        return len(samples) >= sampling.repeats
    if len(samples) < sampling.min_samples or spent < sampling.min_time_s:
        return False
    return (
        spent >= sampling.budget_s
        or len(samples) >= sampling.max_samples
        or median_error(samples) < STABLE_ERROR
    )


def take_samples(timer: Timer, calls: int, sampling: Sampling) -> list[float]:
    """Seconds per call, in the order taken."""
    samples: list[float] = []
    spent = 0.0
    while not samples or not _is_finished(samples, spent, sampling):
        seconds = timer(calls)
        if not 0 < seconds < math.inf:
            raise BenchmarkError(f"the timer read {seconds} s for {calls} calls, which cannot be a time")
        samples.append(seconds / calls)
        spent += spent_on(seconds)
    return samples
