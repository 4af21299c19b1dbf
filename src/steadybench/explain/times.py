"""Several workers' profiles on one list of stacks, with the profiler's own time taken off."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from steadybench.explain.naming import shared_names
from steadybench.explain.profile import Profile
from steadybench.traces.stacks import Frame, Stack

MAX_UNIT_MS = 40e-6  # more than this for a unit of toll is noise in the two times that it was worked out from
MIN_KEPT = 0.1  # of a frame's time
ALIKE = 1.5  # within this factor, two sides' tolls for a millisecond of one frame count as equal


@dataclass(frozen=True)
class Times:
    stacks: Sequence[Stack]
    ms: Sequence[Sequence[np.ndarray]]  # for each side and worker, each turn's own time of each stack
    places: dict[Frame, str]  # the file and line, on the last side that has it
    calls: Sequence[dict[Frame, float]]  # for each side
    profiler: str
    plain_ms: Sequence[float]  # of a whole call on each side: without the profiler,
    profiled_ms: Sequence[float]  # and with it
    contended: bool  # in most workers


def _mean(counts: Sequence[dict], names: dict[Frame, Frame]) -> dict:
    total: dict[Frame | None, float] = defaultdict(float)
    for own in counts:
        for frame, count in own.items():
            if frame is None or frame in names:
                total[frame and names[frame]] += count / len(counts)
    return dict(total)


def _kept_shares(ms: np.ndarray, units: np.ndarray, extra_ms: float) -> np.ndarray:
    """Both arrays have a row for each side and a column for each frame. `extra_ms` is the toll of all sides.

    A frame gets one share on all sides unless it plainly does other work, so that no change is made up here.
    """
    unit_ms = min(MAX_UNIT_MS, max(0.0, extra_ms) / max(units.sum(), 1))
    own = np.divide(units, ms, out=np.zeros_like(ms), where=ms > 0)
    pooled = units.sum(0) / np.maximum(ms.sum(0), 1e-12)
    return np.maximum(MIN_KEPT, 1 - unit_ms * np.where(own.max(0) <= ALIKE * own.min(0), pooled, own))


def _without_toll(
    stacks: Sequence[Stack], ms: list[list[np.ndarray]], units: Sequence[dict], extra_ms: float
) -> list[list[np.ndarray]]:
    numbers: dict[Frame | None, int] = {}
    payers = np.array([numbers.setdefault(stack[-1] if stack else None, len(numbers)) for stack in stacks])
    typical = [np.bincount(payers, np.median(np.concatenate(side), axis=0)) for side in ms]
    owed = [[side.get(frame, 0.0) for frame in numbers] for side in units]
    shares = _kept_shares(np.array(typical), np.array(owed), extra_ms)
    return [[turns * own[payers] for turns in side] for side, own in zip(ms, shares, strict=True)]


def lined_up(sides: Sequence[Sequence[Profile]], case_files: Collection[str] = ()) -> Times:
    names = shared_names([{stack for each in side for stack in each.stacks} for side in sides], case_files)
    numbers: dict[Stack, int] = {}
    columns = [
        [
            [numbers.setdefault(tuple(own[frame] for frame in stack), len(numbers)) for stack in each.stacks]
            for each in side
        ]
        for own, side in zip(names, sides, strict=True)
    ]
    ms = [
        [
            np.array([np.bincount(places, turn, len(numbers)) for turn in each.turns_ms])
            for places, each in zip(own, side, strict=True)
        ]
        for own, side in zip(columns, sides, strict=True)
    ]
    totals = [[float(np.median(each.turns_ms.sum(1))) for each in side] for side in sides]
    if all(each.units is not None for side in sides for each in side):
        units = [
            _mean([each.units or {} for each in side], own) for own, side in zip(names, sides, strict=True)
        ]
        extra_ms = sum(
            median(total - each.plain_ms for total, each in zip(own, side, strict=True))
            for own, side in zip(totals, sides, strict=True)
        )
        ms = _without_toll(list(numbers), ms, units, extra_ms)
    places = {
        name: f"{os.path.basename(frame.file)}:{frame.line}"
        for own in names
        for frame, name in sorted(own.items(), key=lambda item: -item[0].line)
        if frame.file
    }
    return Times(
        list(numbers),
        ms,
        places,
        [_mean([each.calls for each in side], own) for own, side in zip(names, sides, strict=True)],
        " and ".join(dict.fromkeys(side[0].profiler for side in sides)),
        [median(each.plain_ms for each in side) for side in sides],
        [median(own) for own in totals],
        median(each.contended for side in sides for each in side) > 0.5,
    )
