"""The two ways to take a pair: workers that take turns, or one whole process after the other.

Each yields, for every point in order, a Reading or the reason why there is none.
"""

import math
import os
import random
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from steadybench.measure import turns
from steadybench.measure.ready import FINGERPRINT
from steadybench.measure.suite import Json, Point, Subject
from steadybench.measure.threads import Thread, busiest_first, steered, threads_of
from steadybench.records.record import Pair
from steadybench.runner.crew import Crew, Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import sampler
from steadybench.stats.samples import median_error
from steadybench.stats.verdicts import turns_log_ratio

TURNS = turns.__name__  # imported, not spelt, so that its code is part of the key
# A point's turns last about as long as getting its pair ready did: shorter wastes the start-up, and longer
# buys samples where pairs are what counts.
MIN_TURNS_S = 0.25
# Processes differ by more than this, so a pair known more finely has been sampled for long enough.
ENOUGH_ERROR = 0.002
MIN_TURNS_TO_JUDGE_ERROR = 12
SIMILAR_CALLS = 2  # within this factor both sides make the same number of calls, and so pay the clock alike


@dataclass(frozen=True)
class Reading:
    pair: Pair
    checked: bool  # whether both outputs were
    peak_mb: float = math.inf  # of both sides together, where it was measured
    # A's and B's. None where a worker gave none, as one of an earlier revision does.
    fingerprints: Sequence[Json | None] = (None, None)  # for a point with FINGERPRINT among its columns
    peaks_mb: Sequence[float | None] = (None, None)  # on the device, while the point was being called


def by_turns(
    runner: Runner, subjects: Sequence[Subject], first: int, check: bool, max_turns_s: float
) -> Iterator[Reading | Unmeasured]:
    def step(crew: Crew, points: Sequence[Point]) -> Reading:
        start = time.monotonic()
        requests = [{"point": vars(point), "check": check, "guarded": True} for point in points]
        sides = crew.together(f"{TURNS}:get_ready", requests)
        ready_s = runner.start_s + time.monotonic() - start
        pair, peaks_mb = _take_turns(crew, max(MIN_TURNS_S, min(ready_s, max_turns_s)))
        checked, fingerprints = (
            all(side["checked"] for side in sides),
            [side.get(FINGERPRINT) for side in sides],
        )
        return Reading(pair, checked, fingerprints=fingerprints, peaks_mb=peaks_mb)

    return runner.serve(subjects, step, first)


def by_processes(
    runner: Runner, subjects: Sequence[Subject], first: int, check: bool
) -> Iterator[Reading | Unmeasured]:
    sides = {
        side: list(runner.serve([subjects[side]], sampler(check), side=side)) for side in (first, 1 - first)
    }
    for a, b in zip(sides[0], sides[1], strict=True):
        if isinstance(a, Unmeasured) or isinstance(b, Unmeasured):
            yield Unmeasured([side.failures[0] if isinstance(side, Unmeasured) else None for side in (a, b)])
            continue
        log_ratio = math.log(median(b.samples_ms) / median(a.samples_ms))
        peak_mb = sum(side.readings.get("peak_host_mb", math.inf) for side in (a, b))
        pair = Pair("processes", [a.samples_ms, b.samples_ms], [first], log_ratio)
        fingerprints = [side.details.get(FINGERPRINT) for side in (a, b)]
        peaks_mb = [side.readings.get("peak_memory_mb") for side in (a, b)]
        yield Reading(pair, a.checked and b.checked, peak_mb, fingerprints, peaks_mb)


def cores_for(a: Sequence[Thread], b: Sequence[Thread]) -> list[int]:
    """The cores on which both sides of a turn are woken. Linux only; elsewhere nothing is steered.

    Left alone, each worker keeps to the core that it last ran on. On a virtual machine one core can be a third
    slower than the next for seconds, and that would pass for a difference between the sides. These are the cores
    that the scheduler chose, so that no side moves far from its memory; and more if threads would otherwise
    share one, where a pool that spins would take many times as long.
    """
    chosen = {thread.core for thread in (*a, *b)}
    spare = sorted(os.sched_getaffinity(0) - chosen) if chosen else []
    return [*chosen, *spare[: max(0, max(len(a), len(b)) - len(chosen))]]


def _take_turns(crew: Crew, allowed_s: float) -> tuple[Pair, list[float | None]]:
    """The pair, and each side's peak memory. Turns come in twos, so that each side goes first as often."""
    plans, busy = {}, {}
    for side in crew.order:
        before = threads_of(pid := crew.workers[side].process.pid)
        plans[side] = crew.alone(side, f"{TURNS}:warm")
        busy[side] = busiest_first(before, threads_of(pid))
    cores = cores_for(busy[0], busy[1])
    calls = [plans[side]["calls"] for side in (0, 1)]
    if max(calls) <= SIMILAR_CALLS * min(calls) and not any(plan["fixed_calls"] for plan in plans.values()):
        calls = [max(calls)] * 2
    # A case that limits its samples may leak memory with each call. A turn spends two samples' calls.
    max_turns = min((plan["max_samples"] or math.inf) / 2 for plan in plans.values())
    times_ms: list[list[float]] = [[], []]
    leaders: list[int] = []
    end = time.monotonic() + allowed_s
    while True:
        for leader in random.sample((0, 1), 2):
            leaders.append(leader)
            random.shuffle(cores)
            for side in (leader, 1 - leader):
                with steered(
                    busy[side], cores
                ):  # only as they wake: while they are timed, the scheduler is free
                    crew.signal(side, signal.SIGCONT)
                times_ms[side].append(crew.alone(side, f"{TURNS}:take_turn", calls=calls[side]) * 1e3)
        ratios = [b / a for a, b in zip(*times_ms, strict=True)]
        precise = len(ratios) >= MIN_TURNS_TO_JUDGE_ERROR and median_error(ratios) < ENOUGH_ERROR
        if precise or time.monotonic() >= end or len(ratios) + 2 > max_turns:
            by_leader = (
                [math.log(ratio) for ratio, leader in zip(ratios, leaders, strict=True) if leader == side]
                for side in (0, 1)
            )
            peaks_mb = [plans[side].get("peak_mb") for side in (0, 1)]
            return Pair("turns", times_ms, leaders, turns_log_ratio(*by_leader)), peaks_mb
