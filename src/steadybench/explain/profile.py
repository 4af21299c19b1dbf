"""One worker's profile of a point, and the pass in which workers take turns to make theirs."""

import contextlib
import random
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from steadybench.measure.stacks import requests
from steadybench.measure.suite import Json, Point, Subject
from steadybench.measure.threads import CONTENDED_CORES, busiest_first, steered, threads_of, waited_s
from steadybench.runner.crew import BOTH, Crew, Start, Unmeasured
from steadybench.runner.loop import Runner
from steadybench.runner.pairs import cores_for
from steadybench.traces.stacks import Frame, Stack

REQUESTS = requests.__name__  # imported, not spelt, so that its code is part of the key
TURNS_S = (
    0.3  # for each worker. Processes differ more than turns do, so more time is better spent on new ones
)
MAX_TURNS = 24


@dataclass(frozen=True)
class Profile:
    """All is for one call."""

    profiler: str
    stacks: Sequence[Stack]
    turns_ms: np.ndarray  # each turn's own time of each stack, the profiler's included
    plain_ms: float  # without the profiler
    units: dict[Frame | None, float] | None  # of the profiler's toll, by the frame that pays. None if unknown
    calls: dict[Frame, float]
    contended: bool = False  # other programs kept it waiting for its cores

    @staticmethod
    def from_json(data: Json) -> "Profile":
        units = data["units"] and {frame and Frame(*frame): count for frame, count in data["units"]}
        return Profile(
            data["profiler"],
            [tuple(Frame(*frame) for frame in stack) for stack in data["stacks"]],
            np.array(data["turns_ms"], float),
            data["plain_ms"],
            None if units is None else dict(units),
            {Frame(*frame): count for frame, count in data["calls"]},
        )


def _in_turns(crew: Crew, points: Sequence[Point]) -> list[Profile]:
    sides = range(len(points))
    plans = crew.together(
        f"{REQUESTS}:begin", [{"point": vars(each), "guarded": True} for each in points], True
    )
    most = min(MAX_TURNS, *(plan["max_turns"] for plan in plans))
    busy, start = [], time.monotonic()
    for side in sides:  # the first turn also shows which threads work
        before = threads_of(pid := crew.workers[side].process.pid)
        crew.alone(side, f"{REQUESTS}:take_turn")
        busy.append(busiest_first(before, threads_of(pid)))
    cores, taken = cores_for(busy[0], busy[-1]), 1
    pids, began = [crew.workers[side].process.pid for side in sides], time.monotonic()
    earlier = list(map(threads_of, pids))
    while taken < 2 or (taken < most and time.monotonic() - start < TURNS_S * len(points)):
        random.shuffle(cores)
        for side in sides[:: -1 if taken % 2 else 1]:
            with steered(busy[side], cores) if len(points) > 1 else contextlib.nullcontext():
                crew.signal(side, signal.SIGCONT)
            crew.alone(side, f"{REQUESTS}:take_turn")
        taken += 1
    waited = sum(map(waited_s, earlier, map(threads_of, pids)))
    contended = waited > CONTENDED_CORES * (time.monotonic() - began)
    return [
        replace(Profile.from_json(said), contended=contended)
        for said in crew.together(f"{REQUESTS}:finish", in_turn=True)
    ]


def take_profiles(
    runner: Runner, subjects: Sequence[Subject], points: Sequence[Point], first: int = 0
) -> list[Profile]:
    """From one fresh worker for each subject. Raises Unmeasured."""
    alone = [replace(subject, points=(point,)) for subject, point in zip(subjects, points, strict=True)]
    (found,) = runner.serve(alone, _in_turns, Start(first, forked=BOTH, cold=()))
    if isinstance(found, Unmeasured):
        raise found
    return found
