"""The simulated server, against hand-worked schedules, queueing theory and a plain loop."""

import math

import numpy as np
import pytest

from steadybench.models.capacity.search import Limits, Server, slot_counts
from steadybench.models.capacity.simulation import Costs, poisson_arrivals, simulate

NO_LIMITS = Limits(math.inf, math.inf)


def costs_of(prefill_ms, steps, *step_ms, slope=0.0):
    return Costs(prefill_ms, steps, {size: (ms, slope) for size, ms in enumerate(step_ms, 1)})


def times(schedule):
    return schedule.first.tolist(), schedule.ended.tolist()


def test_a_prefill_waits_for_the_step_under_way_and_then_stalls_the_others():
    # A: prefill to 100, steps to 110 and 120. B: prefill to 220. Both: a step to 235. B: steps to 245 and 255.
    assert times(simulate(costs_of(100, 3, 10, 15), [0, 112], 2)) == ([100, 220], [235, 255])


def test_a_request_waits_for_a_slot():
    # A and B are prefilled by 200, and end after two steps of 15. Only then does C start.
    assert times(simulate(costs_of(100, 2, 10, 15), [0, 0, 0], 2)) == ([100, 200, 330], [230, 230, 350])
    assert times(simulate(costs_of(100, 2, 10, 15), [0, 0, 1000], 1)) == ([100, 220, 1100], [120, 240, 1120])


def test_steps_grow_with_the_mean_context():
    # A alone: 11 and 12. Together, at their 3rd and 1st steps: 20 + 2. B alone: 12 and 13.
    assert times(simulate(costs_of(100, 3, 10, 20, slope=1), [0, 115], 2)) == ([100, 223], [245, 270])


def step_by_step(costs, arrivals, slots):
    now, waiting, taken, first, ended = 0, list(enumerate(arrivals)), {}, {}, {}
    while waiting or taken:
        if waiting and len(taken) < slots and (not taken or waiting[0][1] <= now):
            number, arrived = waiting.pop(0)
            first[number] = now = max(now, arrived) + costs.prefill_ms
            taken[number] = 0
        else:
            taken = {number: count + 1 for number, count in taken.items()}
            base, slope = costs.lines[len(taken)]
            now += base + slope * sum(taken.values()) / len(taken)
        ended |= {number: now for number, count in taken.items() if count == costs.steps}
        taken = {number: count for number, count in taken.items() if count < costs.steps}
    return list(first.values()), list(ended.values())


@pytest.mark.parametrize("seed", range(30))
def test_summing_steps_at_once_changes_nothing(seed):
    random = np.random.default_rng(seed)
    slots, steps = int(random.integers(1, 7)), int(random.integers(0, 30))
    lines = {size: (random.uniform(5, 20), random.uniform(-0.1, 0.5)) for size in range(1, slots + 1)}
    costs = Costs(random.uniform(1, 200), steps, lines)
    arrivals = poisson_arrivals(60, random.uniform(0.2, 1.3) * costs.saturation_per_s(slots), seed)
    schedule = simulate(costs, arrivals, slots)
    assert np.allclose(times(schedule), step_by_step(costs, arrivals, slots))
    assert 1 <= schedule.batch_sizes.min() <= schedule.batch_sizes.max() <= slots


def test_arrivals_are_poisson_and_seeded():
    arrivals = poisson_arrivals(20_000, 50)
    counts = np.bincount((arrivals // 100).astype(int))[:-1]
    assert counts.mean() == pytest.approx(5, rel=0.001) and counts.var() == pytest.approx(5, rel=0.06)
    assert np.array_equal(arrivals, poisson_arrivals(20_000, 50))


@pytest.mark.parametrize("load", [0.3, 0.5, 0.7])
def test_one_slot_is_the_queue_m_d_1(load):
    schedule = simulate(costs_of(40, 6, 10), poisson_arrivals(50_000, load * 10), 1)
    waits = schedule.admitted - schedule.arrived
    assert waits.mean() == pytest.approx(100 * load / (2 * (1 - load)), rel=0.04)  # Pollaczek and Khinchine
    assert (waits == 0).mean() == pytest.approx(1 - load, abs=0.01)
    assert (waits <= 50).mean() == pytest.approx((1 - load) * math.exp(load / 2), abs=0.01)  # Erlang


def test_free_batching_is_the_queue_m_d_infinity():
    outcome = Server(costs_of(1e-6, 1000, *[1] * 40)).at(10, 40)
    assert outcome.users == pytest.approx(10, rel=0.002) and outcome.turned_away == 0


def test_users_are_the_requests_in_the_system_as_little_says():
    costs = costs_of(100, 20, 10, 12, 15, 19)
    schedule = simulate(costs, poisson_arrivals(5000, 3.5), 4)
    moments = np.linspace(0, schedule.arrived[-1], 20_000)
    present = np.searchsorted(schedule.arrived, moments) - np.searchsorted(schedule.ended, moments)
    assert Server(costs).at(3.5, 4).users == pytest.approx(present.mean(), rel=0.03)


def test_a_full_server_ends_requests_at_its_saturation():
    costs = costs_of(100, 20, 10, 12, 15, 19, slope=0.1)
    assert 400 / simulate(costs, np.zeros(400), 4).ended[-1] * 1e3 == pytest.approx(costs.saturation_per_s(4))


def test_the_rate_found_is_the_one_that_erlang_gives():
    """In M/D/1, 95% wait no longer than one service where (1 - load) * exp(load) is 0.95: at a load of 0.287."""
    found = Server(costs_of(100, 0, 0)).capacity([1], Limits(200, 1))
    assert found.outcome.per_s == pytest.approx(2.87, rel=0.05) and found.limited_by == ["ttft"]


def test_fewer_slots_are_chosen_where_they_keep_tokens_quick():
    server = Server(costs_of(1, 50, 10, 11, 12, 40))
    found = server.capacity([1, 2, 3, 4], Limits(math.inf, 20))
    assert (found.outcome.slots, found.wants_slots) == (3, False)
    assert found.outcome.load == pytest.approx(0.9, abs=0.01) and "throughput" in found.limited_by
    assert server.capacity([1, 2], NO_LIMITS).wants_slots


def test_a_looser_limit_or_more_room_never_gives_a_lower_rate():
    server = Server(costs_of(50, 20, *(10 + size for size in range(6))))
    rates = np.zeros((3, 3, 3))
    for place in np.ndindex(rates.shape):
        limits = Limits((60, 150, 900)[place[0]], (11, 16, 40)[place[1]])
        outcome = server.capacity(slot_counts((1, 3, 6)[place[2]], [1]), limits).outcome
        assert not limits.passed(outcome.ttft_ms[95], outcome.token_ms[95])
        rates[place] = outcome.per_s
    assert all((np.diff(rates, axis=axis) >= 0).all() for axis in range(3)) and rates.max() > 5 * rates.min()


def test_slot_counts_thin_out_but_keep_what_was_measured():
    assert slot_counts(33, [1, 17, 64]) == [*range(1, 9), 10, 12, 14, 16, 17, 20, 24, 28, 32]
