"""A torch trace as stacks: functions, modules, `record_function`s and operations."""

import re
from collections.abc import Iterator, Mapping, Sequence

from steadybench.traces.read import Event
from steadybench.traces.scopes import Span
from steadybench.traces.stacks import MODULE, OPERATION, SCOPE, Frame, Stack, Timeline

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
PYTHON_EVENT = re.compile(
    r"(?:.*/)?(.+?)\((\d+)\): (\S+)"
)  # a file's name, a function's first line, and its name
_MODULE = "nn.Module: "
_BACKWARD = "autograd::engine::evaluate_function: "
_ON_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")


def module_paths(events: Sequence[Event], called: Sequence[tuple[str, str]]) -> dict[str, str]:
    """The trace numbers modules by class, as in `Linear_3`. `called` has the class and path of each of one call.

    If the trace starts with other classes than those, its own names are kept.
    """
    ordered = sorted(events, key=lambda event: (event.start_ns, -event.end_ns))
    names = [event.name for event in ordered if event.name.startswith(_MODULE)]
    classes = [name.removeprefix(_MODULE).rpartition("_")[0] for name in names[: len(called)]]
    own = {name: name.removeprefix(_MODULE) for name in names}
    if classes != [name for name, _ in called]:
        return own
    return own | {name: path for name, (_, path) in zip(names, called, strict=False)}


def frame_of(event: Event, paths: Mapping[str, str]) -> Frame | None:
    """For any event but a Python function's."""
    if event.category == "cpu_op":
        return Frame(OPERATION, event.name.removeprefix(_BACKWARD))
    if event.category == "user_annotation":
        return Frame(SCOPE, event.name)
    return Frame(MODULE, paths[event.name]) if paths.get(event.name) else None


def kernel_stacks(events: Sequence[Event], host: Timeline) -> Iterator[tuple[Span, Stack]]:
    """A GPU's kernels, each under the stack that launched it."""
    launches = {
        event.stats.get("correlation"): event.start_ns
        for event in events
        if event.category in ("cuda_runtime", "cuda_driver")
    }
    for event in (each for each in events if each.category in _ON_DEVICE):
        time = launches.get(event.stats.get("correlation"))
        stack = () if time is None else host.at(time)
        is_named = stack and stack[-1].kind == OPERATION
        yield (event.start_ns, event.end_ns), stack if is_named else (*stack, Frame(OPERATION, event.name))
