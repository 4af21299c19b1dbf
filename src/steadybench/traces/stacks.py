"""Call stacks, and the time that a trace shows in each."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from steadybench.traces.scopes import Span

FUNCTION = "function"  # the user's own
LIBRARY = "library"  # any other Python function
MODULE = "module"  # a torch module, by its whole path
SCOPE = "scope"  # one level of `jax.named_scope` or `record_function`
OPERATION = "operation"


class Frame(NamedTuple):
    kind: str
    name: str
    file: str = ""
    line: int = 0


Stack = tuple[Frame, ...]  # the outermost first
Amounts = dict[Stack, float]


def pushed(stack: Stack, frame: Frame) -> Stack:
    """Leaves out what says nothing new: recursion, the parts of an operation, and a module's own `forward`."""
    top = stack[-1] if stack else Frame("", "")
    is_forward = top.kind == MODULE and frame.kind in (FUNCTION, LIBRARY) and frame.name.endswith(".forward")
    if is_forward or frame[:3] == top[:3] or top.kind == frame.kind == OPERATION:
        return stack
    return (*stack, frame)


class Timeline:
    """One thread's stack at each moment, from spans that nest."""

    def __init__(self, spans: Iterable[tuple[Span, Frame]]) -> None:
        self.changes: list[tuple[int, Stack]] = []
        opened: list[tuple[int, Stack]] = []  # each with its end

        def close_until(now: float) -> None:
            while opened and opened[-1][0] <= now:
                self.changes.append((opened.pop()[0], opened[-1][1] if opened else ()))

        for (start, end), frame in sorted(spans, key=lambda each: (each[0][0], -each[0][1])):
            close_until(start)
            outer_end, outer = opened[-1] if opened else (end, ())
            opened.append((min(end, outer_end), pushed(outer, frame)))
            self.changes.append((start, opened[-1][1]))
        close_until(float("inf"))
        self._times = [time for time, _ in self.changes]

    def at(self, now: int) -> Stack:
        place = bisect_right(self._times, now)
        return self.changes[place - 1][1] if place else ()


def time_by_stack(
    windows: Sequence[tuple[Span, int]],
    host: Timeline,
    elsewhere: Iterable[tuple[Span, Stack]],
    moments: Iterable[int],
) -> tuple[dict[int, Amounts], Amounts]:
    """The ns of each stack within the windows of each number, and how many of `moments` fell in each stack.

    Work `elsewhere`, on other threads or a device, comes first, and shares evenly where it overlaps. The time that it
    leaves goes to the host's stack. So a window's parts add up to its length.
    """
    edges: list[tuple[int, str, Any, int]] = [(time, "host", stack, 0) for time, stack in host.changes]
    for kind, spans in (("window", windows), ("work", elsewhere)):
        for (start, end), what in spans:
            edges += [(start, kind, what, 1), (end, kind, what, -1)] if end > start else []
    edges.sort(key=lambda edge: edge[0])
    ordered = sorted(moments)
    ns: dict[int, Amounts] = defaultdict(lambda: defaultdict(float))
    counts: Amounts = defaultdict(float)
    depths: dict[str, Counter] = {"window": Counter(), "work": Counter()}
    on_host: Stack = ()
    before = 0
    for now, kind, what, change in edges:
        stacks = list(depths["work"]) or [on_host]
        for number in depths["window"] if now > before else ():
            for stack in stacks:
                ns[number][stack] += (now - before) / len(stacks)
                counts[stack] += (bisect_left(ordered, now) - bisect_left(ordered, before)) / len(stacks)
        if kind == "host":
            on_host = what
        else:
            depths[kind][what] += change
            if not depths[kind][what]:
                del depths[kind][what]
        before = now
    return ns, counts
