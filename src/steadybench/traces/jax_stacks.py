"""A JAX trace as stacks: who launched a program, where in it an operation was written, and the operation."""

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from steadybench.traces.kernels import operations
from steadybench.traces.read import Event
from steadybench.traces.scopes import Operation, Span, named_operations, until_read
from steadybench.traces.stacks import FUNCTION, OPERATION, SCOPE, Frame, Stack, Timeline, pushed

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
PYTHON_EVENT = re.compile(r"\$(.+?):(\d+) (\S+)")  # a file's name, a function's first line, and its name
_LAUNCH = re.compile(r"PjitFunction\((.*)\)")
_TRANSFORMED = re.compile(r"(?:jvp|transpose|vmap|pmap|shard_map|remat)\((.*)\)")
# What JAX itself puts among the scopes. The arrow is in an einsum's subscripts.
_NO_SCOPE = re.compile(
    r"|p?jit\(.*\)|while|body(_pred)?|cond|scan|branch_\d+_fun|closed_call|checkpoint|rematted_computation"
    r"|custom_[jv]\w+_call\w*|shard_map|.*->.*"
)
_ENCLOSING = ("while", "call", "conditional")  # their parts are in the trace too
_TABLES = re.compile(r"^(FileNames|FunctionNames|FileLocations|StackFrames)\n((?:\d+ .*\n)+)", re.MULTILINE)
FrameOf = Callable[[str, str, int], Frame | None]  # given a file, a qualified name and a line


def _unescaped(text: str) -> str:
    return (
        codecs.decode(text.encode(), "unicode_escape").encode("latin-1", "replace").decode(errors="replace")
    )


def _python_stacks(hlo: str) -> dict[int, list[tuple[str, str, int]]]:
    """The file, function and line of each frame in the stack that a `stack_frame_id` stands for."""
    tables = {
        name: {int(number): rest for number, rest in re.findall(r"^(\d+) (.*)", lines, re.MULTILINE)}
        for name, lines in _TABLES.findall(hlo)
    }
    stacks: dict[int, list[tuple[str, str, int]]] = {}
    offset = None
    for number, row in tables.get("StackFrames", {}).items():
        location, parent = map(int, re.findall(r"\d+", row)[:2])
        offset = (
            parent if offset is None else offset
        )  # the first has no parent, and some releases count from 1
        file, name, line = map(int, re.findall(r"\d+", tables["FileLocations"][location])[:3])
        texts = (
            _unescaped(text[1:-1]) for text in (tables["FileNames"][file], tables["FunctionNames"][name])
        )
        stacks[number] = [*stacks.get(parent - offset, []), (next(texts), next(texts), line)]
    return stacks


def _bare(part: str) -> str:
    while transformed := _TRANSFORMED.fullmatch(part):
        part = transformed[1]
    return part


class Program:
    """The text of a compiled program."""

    def __init__(self, hlo: str, frame_of: FrameOf) -> None:
        self.placed = named_operations(hlo, lambda *source: json.dumps(source))
        self._python, self._frame_of = _python_stacks(hlo), frame_of

    def stack(self, name: str) -> Stack:
        operation = self.placed.get(name) or Operation(name, [], None, False, guessed=True)
        source, frame = json.loads(operation.scope or '["", 0]')
        *parts, primitive = map(_bare, _unescaped(source).split(";")[0].split("/"))
        if operation.guessed or not primitive:
            primitive = "dot_general" if operation.multiplies else re.sub(r"[._]\d+", "", name)
        scopes = (Frame(SCOPE, part) for part in parts if not _NO_SCOPE.fullmatch(part))
        return (*self._functions(frame, parts[0] if parts else ""), *scopes, Frame(OPERATION, primitive))

    def _functions(self, frame: int, jitted: str) -> Stack:
        """Those outside the jitted one are only whoever happened to call it first."""
        stack: Stack = ()
        is_inside = False
        for file, name, line in self._python.get(frame, ()):
            is_inside |= f"jit({name.rpartition('.')[2]})" == jitted
            if is_inside and (found := self._frame_of(file, name, line)) and found.kind == FUNCTION:
                stack = pushed(stack, found)
        return stack


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name, flags=re.ASCII)


def _launches(events: Sequence[Event]) -> dict[str, list[int]]:
    """When each program was launched, by the letters of its name. A launch is in the trace twice, nested."""
    launches, ends = defaultdict(list), dict[str, int]()
    for event in sorted(events, key=lambda event: event.start_ns):
        if (found := _LAUNCH.fullmatch(event.name)) and event.start_ns >= ends.get(event.name, 0):
            launches[_letters(f"jit{found[1]}")].append(event.start_ns)
            ends[event.name] = event.end_ns
    return launches


def _runs(events: Sequence[Event], programs: Sequence[Program]) -> Iterator[list[tuple[Span, Stack]]]:
    """Each run of one program. Several may be alive under its name, and only what those agree on is believed."""
    names = {str(event.stats.get("hlo_op", event.name)) for event in events}
    fitting = [each for each in programs if names <= each.placed.keys()]
    placed = fitting[0].placed if fitting else {}
    stacks = {}
    for name in names:
        found = [each.stack(name) for each in fitting or [Program("", lambda *_: None)]]
        stacks[name] = found[0] if len(set(found)) == 1 else found[0][-1:]
    by_run = defaultdict(list)
    for event in events:
        name = str(event.stats.get("hlo_op", event.name))
        if name not in placed or placed[name].kind not in _ENCLOSING:
            by_run[event.stats.get("run_id")].append(((event.start_ns, event.end_ns), name))
    for run, spans in by_run.items():
        work, reached = [], float("inf")
        for (start, end), name in until_read(spans, placed):
            # Within a run, a gap goes with the operation that it leads to.
            work.append(((start if run is None else int(min(start, reached)), end), stacks[name]))
            reached = max(reached, end) if len(work) > 1 else end
        yield work


def operation_stacks(
    events: Sequence[Event], kind: str, host: Timeline, programs: Mapping[str, Sequence[Program]]
) -> Iterator[tuple[Span, Stack]]:
    """`programs` are by name. A program runs some time after its launch, so the two are matched by their order."""
    by_program = defaultdict(list)
    for event in operations(events, kind):
        by_program[str(event.stats.get("hlo_module", "")), event.stats.get("program_id")].append(event)
    by_name: dict[str, list[list[tuple[Span, Stack]]]] = defaultdict(list)
    for (name, _), own in by_program.items():
        by_name[_letters(name)] += _runs(own, programs.get(name, ()))
    launches = _launches(events)
    for name, runs in by_name.items():
        runs.sort(key=lambda work: work[0][0])
        launched = launches[name] if len(launches[name]) == len(runs) else [None] * len(runs)
        for time, work in zip(launched, runs, strict=True):
            callers = () if time is None else host.at(time)
            yield from ((span, (*callers, *stack)) for span, stack in work)
