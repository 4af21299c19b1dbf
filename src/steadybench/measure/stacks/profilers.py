"""cProfile and the profilers of JAX and torch, each recording numbered turns."""

import contextlib
import cProfile
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from steadybench.measure.devices import Device
from steadybench.measure.profiler import jax_trace
from steadybench.measure.stacks.frames import Frames
from steadybench.measure.stacks.survey import EVENT_UNITS, Survey
from steadybench.traces import jax_stacks, torch_stacks
from steadybench.traces.callgraph import own_seconds
from steadybench.traces.read import Event, read_events
from steadybench.traces.scopes import Span
from steadybench.traces.stacks import Amounts, Frame, Stack, Timeline, time_by_stack

_MARK = "steadybench_turn_"
Recorded = tuple[
    list[Amounts], dict[Frame | None, float]
]  # each turn's seconds, and the units of toll in one call


class Python:
    """C functions count as their caller's own time, which also spares them the profiler's."""

    name, stays_on = "cProfile", False

    def __init__(self, frames: Frames, survey: Survey, device: Device) -> None:
        self._frames, self._survey = frames, survey
        self._turns: dict[int, cProfile.Profile] = defaultdict(lambda: cProfile.Profile(builtins=False))

    def recording(self, turn: int) -> AbstractContextManager[Any]:
        return self._turns[turn]

    def finish(self, calls: int) -> Recorded:
        turns = [own_seconds(each.getstats(), self._frames.of) for each in self._turns.values()]
        return turns, self._survey.call_units


class _Trace:
    """Starting one is slow, so it runs through all turns, and marks show where they are."""

    stays_on = True
    python_event: re.Pattern[str]

    def __init__(self, frames: Frames, survey: Survey, device: Device) -> None:
        self._frames, self._survey, self._device = frames, survey, device
        self._functions = {
            (os.path.basename(code.co_filename), str(code.co_firstlineno), code.co_name): frame
            for code in survey.codes
            if (frame := frames.in_trace(code))
        }
        self._folder = tempfile.TemporaryDirectory(prefix="steadybench-trace-")
        self._running = contextlib.ExitStack()
        self._start()

    def _start(self) -> None:
        raise NotImplementedError

    def _stacks(
        self, events: Sequence[Event], own: Sequence[Event]
    ) -> tuple[Timeline, Iterable[tuple[Span, Stack]]]:
        """The calling thread, whose events are `own`, and the work that it had done elsewhere."""
        raise NotImplementedError

    def _function(self, event: Event) -> Frame | None:
        found = self.python_event.fullmatch(event.name)
        return self._functions.get((found[1], found[2], found[3])) if found else None

    def finish(self, calls: int) -> Recorded:
        with self._folder:
            self._running.close()
            events = read_events(Path(self._folder.name))
        marks = [
            each for each in events if each.name.startswith(_MARK) and not each.category.startswith("gpu")
        ]
        thread = (marks[0].plane, marks[0].line)
        own = [
            each for each in events if (each.plane, each.line) == thread and not each.name.startswith(_MARK)
        ]
        windows = [((each.start_ns, each.end_ns), int(each.name.removeprefix(_MARK))) for each in marks]
        ns, counts = time_by_stack(windows, *self._stacks(events, own), (each.start_ns for each in events))
        units: dict[Frame | None, float] = defaultdict(float)
        for stack, count in counts.items() if self._device.kind == "cpu" else ():
            units[stack[-1] if stack else None] += EVENT_UNITS * count / calls
        return [{stack: time / 1e9 for stack, time in ns[turn].items()} for turn in sorted(ns)], units


class Jax(_Trace):
    name, python_event = "JAX's profiler", jax_stacks.PYTHON_EVENT

    def _start(self) -> None:
        self._running.enter_context(jax_trace(Path(self._folder.name), detailed=False, python=True))

    def recording(self, turn: int) -> AbstractContextManager[Any]:
        import jax

        return jax.profiler.TraceAnnotation(f"{_MARK}{turn}")

    def _stacks(
        self, events: Sequence[Event], own: Sequence[Event]
    ) -> tuple[Timeline, Iterable[tuple[Span, Stack]]]:
        host = Timeline(((e.start_ns, e.end_ns), frame) for e in own if (frame := self._function(e)))
        ran, programs = {event.stats.get("hlo_module") for event in events}, defaultdict(list)
        for executable in self._device.jax().client.live_executables():
            for module in (each for each in executable.hlo_modules() if each.name in ran):
                programs[module.name].append(jax_stacks.Program(module.to_string(), self._frames.named))
        return host, jax_stacks.operation_stacks(events, self._device.kind, host, programs)


class Torch(_Trace):
    name, python_event = "torch's profiler", torch_stacks.PYTHON_EVENT

    def _start(self) -> None:
        # What `torch.profiler` wraps. That one first imports the compiler, which takes seconds in each worker.
        from torch.autograd.profiler import profile

        on = "cuda" if self._device.kind == "cuda" else None
        profiler = profile(use_kineto=True, with_stack=True, use_device=on)
        self._running.callback(profiler.export_chrome_trace, f"{self._folder.name}/torch.trace.json")
        self._running.enter_context(profiler)

    def recording(self, turn: int) -> AbstractContextManager[Any]:
        from torch.autograd.profiler import record_function

        return record_function(f"{_MARK}{turn}")

    def _stacks(
        self, events: Sequence[Event], own: Sequence[Event]
    ) -> tuple[Timeline, Iterable[tuple[Span, Stack]]]:
        paths = torch_stacks.module_paths(own, self._survey.modules)
        host = Timeline(
            ((event.start_ns, event.end_ns), frame)
            for event in own
            if (frame := torch_stacks.frame_of(event, paths) or self._function(event))
        )
        return host, torch_stacks.kernel_stacks(events, host)


Profiler = Python | Jax | Torch
BY_FRAMEWORK: dict[str | None, type[Profiler]] = {"jax": Jax, "torch": Torch}
