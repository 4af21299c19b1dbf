"""From cProfile's callers and callees to stacks.

It keeps each function's own time for each direct caller, and no more. Further up, time is split in the proportions
in which the caller was itself called. So the parts always add up, and a function's own time is exact.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from steadybench.traces.stacks import FUNCTION, Amounts, Frame, Stack

MAX_PATHS = 48  # to one function; the least used give their share to the others


def _below(stack: Stack, frame: Frame | None) -> Stack:
    """Of a library, the function that the user's code called is kept, and the one that is running."""
    if frame is None:
        return stack
    own = tuple(each for each in stack if each.kind == FUNCTION)
    if frame.kind == FUNCTION:
        return (*(own[: own.index(frame)] if frame in own else own), frame)
    entered = stack[len(own) : len(own) + 1]
    return (*own, *entered, frame) if entered != (frame,) else (*own, frame)


def _callers_first(entries: list[Any]) -> list[Any]:
    """Each function's code before that of its callees, except along calls that close a cycle."""
    callees = {id(entry.code): [edge.code for edge in entry.calls or ()] for entry in entries}
    finished: list[Any] = []
    seen: set[int] = set()
    outermost = (entry.code for entry in sorted(entries, key=lambda entry: -entry.totaltime))
    walk: list[tuple[Any, Iterator[Any]]] = [(None, outermost)]
    while walk:
        code = next((each for each in walk[-1][1] if id(each) not in seen), None)
        if code is None:
            finished.append(walk.pop()[0])
        else:
            seen.add(id(code))
            walk.append((code, iter(callees.get(id(code), ()))))
    return finished[-2::-1]


def own_seconds(entries: Iterable[Any], frame_of: Callable[[Any], Frame | None]) -> Amounts:
    """`entries` are from `cProfile.Profile.getstats`. The time of code that has no frame goes to its caller."""
    entries = list(entries)
    # By id, since code from two files can be equal.
    callers: dict[int, list[tuple[Any, Any]]] = defaultdict(list)
    for entry in entries:
        for edge in entry.calls or ():
            callers[id(edge.code)].append((entry.code, edge))
    paths: dict[int, Amounts] = {}  # the stacks that each ran in, with their shares
    for code in _callers_first(entries):
        found: Amounts = defaultdict(float)
        for caller, edge in callers[id(code)]:
            for stack, share in paths.get(id(caller), {}).items():  # none from a call that closes a cycle
                found[_below(stack, frame_of(code))] += share * edge.totaltime
        kept = heapq.nlargest(MAX_PATHS, found.items(), key=lambda item: item[1])
        total = sum(time for _, time in kept)
        alone = {_below((), frame_of(code)): 1.0}
        paths[id(code)] = {stack: time / total for stack, time in kept} if total else alone
    seconds: Amounts = defaultdict(float)
    for entry in entries:
        frame = frame_of(entry.code)
        for caller, edge in callers[id(entry.code)]:
            for stack, share in paths[id(caller)].items():
                seconds[_below(stack, frame)] += share * edge.inlinetime
        if not callers[id(entry.code)]:
            seconds[_below((), frame)] += entry.inlinetime
    return seconds
