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
from steadybench.measure.case import DOUBTS
from steadybench.measure.ready import FINGERPRINT
from steadybench.measure.suite import Json, Pacing, Point, Subject
from steadybench.measure.threads import CONTENDED_CORES, Thread, busiest_first, steered, threads_of
from steadybench.records.record import Pair
from steadybench.runner.crew import BOTH, Crew, Start, Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.rounds import sampler
from steadybench.stats.turns import TurnLimits
from steadybench.stats.verdicts import turns_log_ratio

TURNS = turns.__name__  # imported, not spelt, so that its code is part of the key
# A point's turns last about as long as getting its pair ready did: shorter wastes the start-up, and longer
# buys samples where pairs are what counts.
MIN_TURNS_S = 0.12
MIN_S_TO_OVERLAP = 0.1  # getting ready at once is worth the risk only if it takes this long
SIMILAR_CALLS = 2  # within this factor both sides make the same number of calls, and so pay the clock alike


@dataclass(frozen=True)
class Reading:
    pair: Pair
    checked: bool  # whether both outputs were
    peak_mb: float = math.inf  # of both sides together, where it was measured
    # A's and B's. None where a worker gave none, as one of an earlier revision does.
    fingerprints: Sequence[Json | None] = (None, None)  # for a point with FINGERPRINT among its columns
    peaks_mb: Sequence[float | None] = (None, None)  # on the device, while the point was being called
    doubts: Sequence[str] = ("", "")  # each side's note, if its calls may not do the whole work


def _is_worth_overlapping(seconds: Sequence[float]) -> bool:
    """Given what a point's earlier pairs took to get ready: the first, which compiled, and the second in turn.

    At once is usually twice as quick, but two pools of threads that spin can take a hundred times as long.
    """
    return len(seconds) >= 2 and max(seconds[1:]) == seconds[1] > MIN_S_TO_OVERLAP


def _with_other_side(crew: Crew, failure: Unmeasured) -> Unmeasured:
    """One side was wrong on a late call. The other must not pass for right because it had yet to make one."""
    failures = list(failure.failures)
    if None in failures and any(each and each.status == "wrong" for each in failures):
        try:
            crew.alone(other := failures.index(None), f"{TURNS}:warm")
        except Unmeasured as also:
            failures[other] = also.failures[other]
    return Unmeasured(failures)


def take_pair(
    runner: Runner, crew: Crew, points: Sequence[Point], check: bool, limits: TurnLimits
) -> Reading:
    start = time.monotonic()
    requests = [{"point": vars(point), "check": check, "guarded": True} for point in points]
    history = runner.readyings[Pacing.label(points[1])]
    in_turn = not (any(each.forked for each in crew.subjects) or _is_worth_overlapping(history))
    sides = crew.together(f"{TURNS}:get_ready", requests, in_turn)
    history.append(time.monotonic() - start)
    ready_s = runner.start_s + time.monotonic() - start
    try:
        pair, plans = _take_turns(crew, max(MIN_TURNS_S, min(ready_s, limits.max_usual_s)), limits)
    except Unmeasured as failure:
        raise _with_other_side(crew, failure) from failure
    checked, fingerprints = all(side["checked"] for side in sides), [side.get(FINGERPRINT) for side in sides]
    peaks_mb, doubts = [plan.get("peak_mb") for plan in plans], [plan.get("doubt", "") for plan in plans]
    return Reading(pair, checked, fingerprints=fingerprints, peaks_mb=peaks_mb, doubts=doubts)


def by_turns(
    runner: Runner, subjects: Sequence[Subject], first: int, check: bool, max_turns_s: float
) -> Iterator[Reading | Unmeasured]:
    return runner.serve(
        subjects,
        lambda crew, points: take_pair(runner, crew, points, check, TurnLimits(max_turns_s)),
        Start(first, forked=BOTH, cold=()),
    )


def by_processes(
    runner: Runner, subjects: Sequence[Subject], first: int, check: bool
) -> Iterator[Reading | Unmeasured]:
    sides = {
        side: list(runner.serve([subjects[side]], sampler(check), Start(forked=BOTH, cold=()), side=side))
        for side in (first, 1 - first)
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
        doubts = [side.notes if DOUBTS in side.details else "" for side in (a, b)]
        yield Reading(pair, a.checked and b.checked, peak_mb, fingerprints, peaks_mb, doubts)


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


def _take_turns(crew: Crew, usual_s: float, limits: TurnLimits) -> tuple[Pair, list[Json]]:
    """The pair, and what each side said once warm. Turns come in twos, so that each side goes first as often."""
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
    waits: list[list[float]] = [[], []]
    leaders: list[int] = []
    start = time.monotonic()
    while True:
        for leader in random.sample((0, 1), 2):
            leaders.append(leader)
            random.shuffle(cores)
            for side in (leader, 1 - leader):
                # Only as they wake: while they are timed, the scheduler is free.
                with steered(busy[side], cores):
                    crew.signal(side, signal.SIGCONT)
                said = crew.alone(side, f"{TURNS}:take_turn", calls=calls[side])
                seconds, wait = said if isinstance(said, list) else (said, 0.0)  # from an earlier revision
                times_ms[side].append(seconds * 1e3)
                waits[side].append(wait)
        is_over = limits.are_met(times_ms[0], times_ms[1], (time.monotonic() - start) / usual_s)
        if is_over or len(leaders) + 2 > max_turns:
            for side in (side for side in crew.order if plans[side].get("checks_late")):
                crew.alone(side, f"{TURNS}:check_late")
            logs = [(leader, math.log(b / a)) for leader, a, b in zip(leaders, *times_ms, strict=True)]
            log_ratio = turns_log_ratio(*([log for leader, log in logs if leader == side] for side in (0, 1)))
            contended = median(map(max, *waits)) > CONTENDED_CORES
            pair = Pair("turns", times_ms, leaders, log_ratio, contended=contended)
            return pair, [plans[side] for side in (0, 1)]
