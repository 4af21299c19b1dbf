import itertools
import random

import pytest

from steadybench import BenchmarkError
from steadybench.measure.case import Sampling
from steadybench.measure.sampler import MIN_SAMPLE_S, take_samples, warm_up


class FakeTimer:
    """Each call costs the next of `costs`; each reading also costs `overhead`."""

    def __init__(self, costs, overhead=0.0):
        self.costs, self.overhead, self.calls = iter(costs), overhead, 0

    def __call__(self, calls):
        self.calls += calls
        return self.overhead + sum(itertools.islice(self.costs, calls))


def test_warm_up_outlasts_a_slow_start():
    slow_start = [0.02 * 0.8**n for n in range(10)]
    timer = FakeTimer(itertools.chain(slow_start, itertools.repeat(0.002)))
    made, calls = warm_up(timer, Sampling())
    assert made == timer.calls > 10
    assert set(take_samples(timer, calls, Sampling())) == {0.002}


def test_a_slow_call_is_warmed_up_once_and_sampled_the_minimum():
    timer = FakeTimer(itertools.cycle([3.0, 4.0]))
    assert warm_up(timer, Sampling()) == (1, 1)
    assert take_samples(timer, 1, Sampling()) == [4.0, 3.0, 4.0, 3.0, 4.0]


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(warmup=2, repeats=4)])
def test_short_calls_are_batched_until_the_clock_does_not_matter(sampling):
    timer = FakeTimer(itertools.repeat(50e-9), overhead=500e-9)
    _, calls = warm_up(timer, sampling)
    assert calls * 50e-9 >= MIN_SAMPLE_S / 2.1
    assert take_samples(timer, calls, sampling)[0] == pytest.approx(50e-9, rel=2e-3)


def test_steady_readings_stop_at_the_minimum_time():
    assert len(take_samples(FakeTimer(itertools.repeat(2**-7)), 1, Sampling(min_time_s=0.125))) == 16


def test_noisy_readings_go_on_until_the_budget():
    noise = random.Random(0)
    samples = take_samples(FakeTimer(noise.uniform(0.005, 0.02) for _ in itertools.count()), 1, Sampling())
    assert sum(samples[:-1]) < 0.3 <= sum(samples)


def test_fixed_counts_are_kept():
    timer = FakeTimer(itertools.repeat(0.25))
    sampling = Sampling(warmup=3, repeats=7)
    assert warm_up(timer, sampling) == (3, 1)
    assert take_samples(timer, 1, sampling) == [0.25] * 7
    assert timer.calls == 10


def test_a_timer_that_reads_zero_is_an_error_not_a_time():
    _, calls = warm_up(lambda calls: 0.0, Sampling())
    with pytest.raises(BenchmarkError, match="cannot be a time"):
        take_samples(lambda calls: 0.0, calls, Sampling())
