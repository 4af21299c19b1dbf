"""The two ways to take a pair: workers that take turns, or one whole process after the other.

Each yields, for every point in order, a Reading or the reason why there is none. A heat is the same for any number
of sides, and gives a Reading for each two of them.
"""

import math
import os
import random
import signal
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import median

from steadybench.measure import turns
from steadybench.measure.case import DOUBTS
from steadybench.measure.ready import FINGERPRINT
from steadybench.measure.suite import Json, Pacing, Point, Subject
from steadybench.measure.threads import CONTENDED_CORES, Thread, busiest_first, steered, threads_of
from steadybench.records.record import Pair
from steadybench.records.result import BenchmarkResult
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
# The key of `Subject.source` for sides that must never run at the same time, as they may write the same files.
NEVER_AT_ONCE = "never_at_once"


@dataclass(frozen=True)
class Reading:
    pair: Pair
    checked: bool  # whether both outputs were
    peak_mb: float = math.inf  # of all sides together, where it was measured
    # A's and B's. None where a worker gave none, as one of an earlier revision does.
    fingerprints: Sequence[Json | None] = (None, None)  # for a point with FINGERPRINT among its columns
    peaks_mb: Sequence[float | None] = (None, None)  # on the device, while the point was being called
    doubts: Sequence[str] = ("", "")  # each side's note, if its calls may not do the whole work


Heat = dict[tuple[int, int], Reading]  # by the places of A and B among its subjects


def _is_worth_overlapping(seconds: Sequence[float]) -> bool:
    """Given what a point's earlier pairs took to get ready: the first, which compiled, and the second in turn.

    At once is usually twice as quick, but two pools of threads that spin can take a hundred times as long.
    """
    return len(seconds) >= 2 and max(seconds[1:]) == seconds[1] > MIN_S_TO_OVERLAP


def _with_other_sides(crew: Crew, failure: Unmeasured) -> Unmeasured:
    """One side was wrong on a late call. Another must not pass for right because it had yet to make one."""
    failures = list(failure.failures)
    if any(each and each.status == "wrong" for each in failures):
        for other in [side for side, each in enumerate(failures) if each is None]:
            try:
                crew.alone(other, f"{TURNS}:warm")
            except Unmeasured as also:
                failures[other] = also.failures[other]
    return Unmeasured(failures)


def take_heat(runner: Runner, crew: Crew, points: Sequence[Point], check: bool, limits: TurnLimits) -> Heat:
    start = time.monotonic()
    requests = [{"point": vars(point), "check": check, "guarded": True} for point in points]
    history = runner.readyings[Pacing.label(points[1])]
    at_once = any(each.forked for each in crew.subjects) or _is_worth_overlapping(history)
    in_turn = not at_once or any(NEVER_AT_ONCE in each.source for each in crew.subjects)
    sides = crew.together(f"{TURNS}:get_ready", requests, in_turn)
    history.append(time.monotonic() - start)
    ready_s = runner.start_s + time.monotonic() - start
    try:
        pairs, plans = _take_turns(crew, max(MIN_TURNS_S, min(ready_s, limits.max_usual_s)), limits)
    except Unmeasured as failure:
        raise _with_other_sides(crew, failure) from failure
    return {
        two: Reading(
            pair,
            all(sides[side]["checked"] for side in two),
            fingerprints=[sides[side].get(FINGERPRINT) for side in two],
            peaks_mb=[plans[side].get("peak_mb") for side in two],
            doubts=[plans[side].get("doubt", "") for side in two],
        )
        for two, pair in pairs.items()
    }


def take_pair(
    runner: Runner, crew: Crew, points: Sequence[Point], check: bool, limits: TurnLimits
) -> Reading:
    return take_heat(runner, crew, points, check, limits)[BOTH]


def heats_by_turns(
    runner: Runner, subjects: Sequence[Subject], first: int, check: bool, max_turns_s: float
) -> Iterator[Heat | Unmeasured]:
    return runner.serve(
        subjects,
        lambda crew, points: take_heat(runner, crew, points, check, TurnLimits(max_turns_s)),
        Start(first, forked=range(len(subjects)), cold=()),
    )


def heats_by_processes(
    runner: Runner, subjects: Sequence[Subject], first: int, check: bool
) -> Iterator[Heat | Unmeasured]:
    order = [*range(first, len(subjects)), *range(first)]
    served = {
        side: list(runner.serve([subjects[side]], sampler(check), Start(forked=BOTH, cold=()), side=side))
        for side in order
    }
    for found in zip(*(served[side] for side in sorted(order)), strict=True):
        results = [each for each in found if isinstance(each, BenchmarkResult)]
        if len(results) < len(found):
            yield Unmeasured([each.failures[0] if isinstance(each, Unmeasured) else None for each in found])
            continue
        peak_mb = sum(each.readings.get("peak_host_mb", math.inf) for each in results)
        yield {
            (a, b): _from_rounds(results[a], results[b], _leader(order, a, b), peak_mb)
            for a, b in combinations(sorted(order), 2)
        }


def by_turns(
    runner: Runner, subjects: Sequence[Subject], first: int, check: bool, max_turns_s: float
) -> Iterator[Reading | Unmeasured]:
    return map(_only_pair, heats_by_turns(runner, subjects, first, check, max_turns_s))


def by_processes(
    runner: Runner, subjects: Sequence[Subject], first: int, check: bool
) -> Iterator[Reading | Unmeasured]:
    return map(_only_pair, heats_by_processes(runner, subjects, first, check))


def _only_pair(found: Heat | Unmeasured) -> Reading | Unmeasured:
    return found if isinstance(found, Unmeasured) else found[BOTH]


def _leader(order: Sequence[int], a: int, b: int) -> int:
    return int(order.index(b) < order.index(a))


def _from_rounds(a: BenchmarkResult, b: BenchmarkResult, leader: int, peak_mb: float) -> Reading:
    log_ratio = math.log(median(b.samples_ms) / median(a.samples_ms))
    pair = Pair("processes", [a.samples_ms, b.samples_ms], [leader], log_ratio)
    fingerprints = [side.details.get(FINGERPRINT) for side in (a, b)]
    peaks_mb = [side.readings.get("peak_memory_mb") for side in (a, b)]
    doubts = [side.notes if DOUBTS in side.details else "" for side in (a, b)]
    return Reading(pair, a.checked and b.checked, peak_mb, fingerprints, peaks_mb, doubts)


def cores_for(*sides: Sequence[Thread]) -> list[int]:
    """The cores on which all sides of a turn are woken. Linux only; elsewhere nothing is steered.

    Left alone, each worker keeps to the core that it last ran on. On a virtual machine one core can be a third
    slower than the next for seconds, and that would pass for a difference between the sides. These are the cores
    that the scheduler chose, so that no side moves far from its memory; and more if threads would otherwise
    share one, where a pool that spins would take many times as long.
    """
    chosen = {thread.core for side in sides for thread in side}
    spare = sorted(os.sched_getaffinity(0) - chosen) if chosen else []
    return [*chosen, *spare[: max(0, max(map(len, sides)) - len(chosen))]]


def _calls(plans: Sequence[Json]) -> list[int]:
    own = [plan["calls"] for plan in plans]
    if any(plan["fixed_calls"] for plan in plans):
        return own
    return [max(other for other in own if other <= SIMILAR_CALLS * calls) for calls in own]


def _take_turns(
    crew: Crew, usual_s: float, limits: TurnLimits
) -> tuple[dict[tuple[int, int], Pair], list[Json]]:
    """The pairs, and what each side said once warm.

    A turn in random order is followed by its mirror image, so that of any two sides each goes first as often.
    """
    said_warm, busy, sides = {}, {}, sorted(crew.order)
    for side in crew.order:
        before = threads_of(pid := crew.workers[side].process.pid)
        said_warm[side] = crew.alone(side, f"{TURNS}:warm")
        busy[side] = busiest_first(before, threads_of(pid))
    plans = [said_warm[side] for side in sides]
    cores, calls, twos = cores_for(*busy.values()), _calls(plans), list(combinations(sides, 2))
    # A case that limits its samples may leak memory with each call. A turn spends two samples' calls.
    max_turns = min((plan["max_samples"] or math.inf) / 2 for plan in plans)
    times_ms: list[list[float]] = [[] for _ in sides]
    waits: list[list[float]] = [[] for _ in sides]
    orders: list[list[int]] = []
    start, is_over = time.monotonic(), False
    while not is_over:
        drawn = random.sample(sides, len(sides))
        for order in (drawn, drawn[::-1]):
            orders.append(order)
            random.shuffle(cores)
            for side in order:
                # Only as they wake: while they are timed, the scheduler is free.
                with steered(busy[side], cores):
                    crew.signal(side, signal.SIGCONT)
                said = crew.alone(side, f"{TURNS}:take_turn", calls=calls[side])
                seconds, wait = said if isinstance(said, list) else (said, 0.0)  # from an earlier revision
                times_ms[side].append(seconds * 1e3)
                waits[side].append(wait)
        share_spent = (time.monotonic() - start) / usual_s
        is_over = len(orders) + 2 > max_turns or all(
            limits.are_met(times_ms[a], times_ms[b], share_spent) for a, b in twos
        )
    for side in (side for side in crew.order if plans[side].get("checks_late")):
        crew.alone(side, f"{TURNS}:check_late")
    return {
        (a, b): _from_turns(
            [times_ms[a], times_ms[b]], [waits[a], waits[b]], [_leader(order, a, b) for order in orders]
        )
        for a, b in twos
    }, plans


def _from_turns(times_ms: list[list[float]], waits: Sequence[Sequence[float]], leaders: list[int]) -> Pair:
    logs = [(leader, math.log(b / a)) for leader, a, b in zip(leaders, *times_ms, strict=True)]
    log_ratio = turns_log_ratio(*([log for leader, log in logs if leader == side] for side in BOTH))
    return Pair("turns", times_ms, leaders, log_ratio, contended=median(map(max, *waits)) > CONTENDED_CORES)
