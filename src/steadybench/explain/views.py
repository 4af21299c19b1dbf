"""The ways to sum stacks into the rows of a table."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from steadybench.explain.times import Times
from steadybench.traces.stacks import FUNCTION, MODULE, OPERATION, SCOPE, Frame, Stack

OUTSIDE = Frame("other", "(outside any function or op)")
KINDS = {MODULE: "layer", SCOPE: "layer"}  # for users, where the word is another
MOSTLY = 0.5
_SHIMS = "numpy._"  # such as `_wrapfunc`, through which many functions reach their C code
View = Callable[[Stack], Frame | None]


def owner_depth(stack: Stack) -> int:
    """How many frames lead to the one that answers for a stack's time: the innermost that the user wrote or named."""
    named = (depth for depth, frame in enumerate(stack, 1) if frame.kind in (FUNCTION, MODULE, SCOPE))
    return max(named, default=len(stack))


def owner(stack: Stack) -> Frame:
    """A scope is named with those that are directly around it."""
    outwards = stack[: owner_depth(stack)][::-1]
    scopes = [frame.name for frame in itertools.takewhile(lambda frame: frame.kind == SCOPE, outwards)]
    return Frame(SCOPE, "/".join(scopes[::-1])) if scopes else next(iter(outwards), OUTSIDE)


def operation(stack: Stack) -> Frame | None:
    """The op or library function that was running, unless it is a row of the first table."""
    if not (below := stack[owner_depth(stack) :]):
        return None
    return below[0] if below[-1].name.startswith(_SHIMS) else below[-1]


def callee(stack: Stack) -> str:
    """The op, or else the library function, that the owner called. Empty for its own code."""
    below = stack[owner_depth(stack) :]
    if owner(stack).kind in (MODULE, SCOPE):  # whose first callee is only a way in
        below = below[::-1]
    below = tuple(frame for frame in stack if frame.kind == OPERATION and frame in below) or below
    return below[0].name if below else ""


def layer_group(stack: Stack) -> Frame | None:
    """A change in the code of a repeated block is spread over all its copies."""
    frame = owner(stack)
    name = re.sub(r"(?<![^\W_])\d+(?=[./])", "*", frame.name)
    return Frame(frame.kind, name) if frame.kind in (MODULE, SCOPE) and name != frame.name else None


@dataclass(frozen=True)
class Group:
    """The stacks of one row."""

    frame: Frame
    members: list[int]

    @property
    def kind(self) -> str:
        return KINDS.get(self.frame.kind, self.frame.kind)

    def sums(self, workers: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Its time in each turn of each worker."""
        return [turns[:, self.members].sum(1) for turns in workers]

    def place(self, times: Times, weights: np.ndarray) -> str:
        """Where it is written, or for a layer the function around it."""
        if self.frame.kind not in (MODULE, SCOPE):
            return times.places.get(self.frame, "")
        heaviest = times.stacks[max(self.members, key=weights.__getitem__)]
        around = [frame for frame in heaviest if frame.kind == FUNCTION][-1:]
        return "".join(f"in {frame.name}, {times.places[frame]}" for frame in around)

    def mostly(self, times: Times, weights: np.ndarray) -> str:
        """The op or library call that has most of its weight, if one has."""
        by_callee: dict[str, float] = defaultdict(float)
        for number in self.members:
            by_callee[callee(times.stacks[number])] += weights[number]
        name = max(by_callee, key=by_callee.__getitem__)
        return name if by_callee[name] > MOSTLY * weights[self.members].sum() > 0 else ""


def groups(times: Times, view: View) -> list[Group]:
    members = defaultdict(list)
    for number, stack in enumerate(times.stacks):
        members[view(stack)].append(number)
    return [Group(frame, own) for frame, own in members.items() if frame]


def typical(workers: Sequence[np.ndarray]) -> np.ndarray:
    """The median over workers of the median over turns, as a point's time is."""
    return np.median([np.median(turns, axis=0) for turns in workers], axis=0)
