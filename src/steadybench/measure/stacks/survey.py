"""A first look at what a point calls, how often, and how much Python that runs. It times nothing."""

import contextlib
import cProfile
import dis
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from types import CodeType, FrameType
from typing import Any

from steadybench.measure.stacks.frames import Frames
from steadybench.traces.stacks import Frame

# A profiler's toll is counted in units: what it adds to one instruction under Python 3.11, which it keeps from running
# in its quick forms. Later releases pay only for calls.
INSTRUCTION_UNITS = float(sys.version_info < (3, 12))
CALL_UNITS = 10.0  # for the caller, and as much for the callee
EVENT_UNITS = 40.0  # of a trace
MAX_COUNTING_S = 3.0
# Makes calls within the context that it is given, with anything that comes between them outside it.
Calls = Callable[[Callable[[], contextlib.AbstractContextManager[Any]]], None]


@dataclass
class Survey:
    """Each count is for one call."""

    codes: list[CodeType] = field(default_factory=list)
    calls: dict[Frame, float] = field(default_factory=lambda: defaultdict(float))
    all_calls: float = 0.0
    call_units: dict[Frame | None, float] = field(default_factory=lambda: defaultdict(float))
    modules: list[tuple[str, str]] = field(default_factory=list)  # torch's, in order, by class and path


@contextlib.contextmanager
def naming_modules(called: list[tuple[str, str]]) -> Iterator[None]:
    """A module that is a part of no other one starts paths. One that is called within it, but is no part, has none."""
    hooks = sys.modules["torch"].nn.modules.module
    paths: dict[int, str] = {}
    roots: Counter[str] = Counter()
    kept, depth = [], 0

    def entered(module: Any, _: Any) -> None:
        nonlocal depth
        name = type(module).__name__
        if not depth and id(module) not in paths:
            roots[name] += 1
            root = name if roots[name] == 1 else f"{name}#{roots[name]}"
            for path, part in module.named_modules():
                # Of the first, only a path that starts with a number needs its root to make sense.
                is_plain = roots.total() == 1 and not path[:1].isdigit()
                paths.setdefault(id(part), (path if is_plain else f"{root}.{path}") if path else root)
            kept.append(module)  # so that no other gets its id
        called.append((name, paths.get(id(module), "")))
        depth += 1

    def left(*_: Any) -> None:
        nonlocal depth
        depth -= 1

    with hooks.register_module_forward_pre_hook(entered), hooks.register_module_forward_hook(left):
        yield


def survey(run: Calls, count: int, frames: Frames) -> Survey:
    """`run` makes `count` calls."""
    found, profiler = Survey(), cProfile.Profile(builtins=False)
    run(lambda: profiler)
    for entry in sorted(profiler.getstats(), key=lambda entry: getattr(entry.code, "co_firstlineno", 0)):
        if isinstance(entry.code, CodeType):
            frame, made = frames.of(entry.code), sum(edge.callcount for edge in entry.calls or ())
            found.codes.append(entry.code)
            found.all_calls += entry.callcount / count
            found.call_units[frame] += CALL_UNITS * (entry.callcount + made) / count
            if frame and frame.name.endswith(entry.code.co_name):
                found.calls[frame] += entry.callcount / count
    return found


def instruction_units(run: Calls, count: int, frames: Frames) -> dict[Frame | None, float] | None:
    """For one of the `count` calls that `run` makes. None if counting takes too long."""
    lines: dict[tuple[str, CodeType], Counter[int]] = defaultdict(Counter)
    deadline, seen = perf_counter() + MAX_COUNTING_S, 0

    def on_call(frame: FrameType, *_: Any) -> Any:
        counts = lines[frame.f_code.co_filename, frame.f_code]

        def on_line(frame: FrameType, event: str, _: Any) -> Any:
            nonlocal seen
            counts[frame.f_lineno] += event == "line"
            seen += 1
            if not seen & 0xFFFF and perf_counter() > deadline:
                sys.settrace(None)
            return on_line

        return on_line

    @contextlib.contextmanager
    def counting() -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    if INSTRUCTION_UNITS:
        run(counting)
    if INSTRUCTION_UNITS and perf_counter() > deadline:
        return None
    units: dict[Frame | None, float] = defaultdict(float)
    for (_, code), counts in lines.items():
        places = (each.positions for each in dis.get_instructions(code))
        instructions = sum(counts[place.lineno] for place in places if place and place.lineno)
        units[frames.of(code)] += INSTRUCTION_UNITS * instructions / count
    return units
