"""Which `jax.named_scope` each operation of a compiled program came from, and the time that each scope took."""

import functools
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
_COMPUTATION = re.compile(r"(?:ENTRY )?%([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.-]+) = .*?\s([a-z-]+)\((.*)")
_SOURCE = re.compile(r'op_name="((?:[^"\\]|\\.)*)"(?:[^}]* stack_frame_id=(\d+))?')
_PRODUCTS = ("dot", "custom-call")
Span = tuple[int, int]  # start and end, in ns


@dataclass
class Operation:
    name: str
    inputs: list[str]  # its operands, and the computations that it calls
    scope: str | None  # empty outside all scopes; None where XLA has lost its source
    multiplies: bool
    kind: str = ""
    guessed: bool = False  # whether its scope is a neighbour's


# Given an operation's `op_name` and the number of its Python frame, or 0, it names the scope.
Namer = Callable[[str, int], str]


def _computations(hlo: str, namer: Namer) -> dict[str, list[Operation]]:
    found: dict[str, list[Operation]] = {}
    for line in hlo.splitlines():
        if heading := _COMPUTATION.match(line):
            operations = found[heading[1]] = []
        elif found and (instruction := _INSTRUCTION.match(line)):
            name, kind, rest = instruction.groups()
            source = None if kind == "parameter" else _SOURCE.search(rest)
            scope = namer(source[1], int(source[2] or 0)) if source else None
            inputs = re.findall(r"%([\w.-]+)", rest)
            operations.append(Operation(name, inputs, scope, kind in _PRODUCTS, kind, scope is None))
    return found


def placed_operations(hlo: str, scopes: Collection[str]) -> dict[str, Operation]:
    """The operations in the text of a compiled program, each with the innermost of `scopes` around it."""

    def innermost(source: str, _: int) -> str:
        return ["", *(word for word in re.findall(r"[\w.]+", source) if word in scopes)][-1]

    return named_operations(hlo, innermost)


def named_operations(hlo: str, namer: Namer) -> dict[str, Operation]:
    """The operations in the text of a compiled program, each with the scope that `namer` gives it.

    XLA fuses across scopes, and a fusion goes with its product, or else with its last operation. XLA also rewrites
    some operations without their source. These go with what feeds them, or else with what they feed.
    """
    computations = _computations(hlo, namer)
    found: dict[str, Operation] = {}
    for operations in computations.values():  # one that is called stands before its caller
        own = {each.name: each for each in operations}
        order = {name: place for place, name in enumerate(own)}
        for each in operations:
            inner = [one for name in each.inputs for one in computations.get(name, ())]
            products = [one.scope for one in inner if one.multiplies]
            feeding = [own[name].scope for name in sorted(own.keys() & each.inputs, key=order.__getitem__)]
            each.multiplies |= bool(products)
            guesses = [*feeding, *(one.scope for one in inner)] if each.scope is None else []
            each.scope = next(filter(None, reversed([*guesses, *products])), each.scope)
        for each in reversed(operations):
            for name in own.keys() & each.inputs:
                own[name].scope = (each.scope or None) if own[name].scope is None else own[name].scope
        found |= own
    return found


def until_read(runs: Iterable[tuple[Span, str]], placed: Mapping[str, Operation]) -> list[tuple[Span, str]]:
    """Each run of a named operation, cut off where another starts to read its result.

    On a CPU, XLA notes the end of a threaded operation only after the thread has run those that waited for it.
    """
    ordered = sorted(runs)
    traced = {name for _, name in ordered}

    @functools.cache
    def sources(name: str) -> frozenset[str]:
        """Through operations that only rename a buffer, and so are in no trace."""
        inputs = placed[name].inputs if name in placed else []
        return frozenset().union(*({each} if each in traced else sources(each) for each in inputs))

    latest: dict[str, int] = {}
    for number, ((start, _), name) in enumerate(ordered):
        for source in sources(name) & latest.keys():
            (began, ended), _ = ordered[latest[source]]
            ordered[latest[source]] = (began, min(ended, start)), source
        latest[name] = number
    return ordered


def _stretches(call: Span, named: Sequence[tuple[Span, str]]) -> Iterator[tuple[Span, list[str]]]:
    """A gap goes with the operation that it leads to. The time before the first and after the last has the name ""."""
    edges = sorted(edge for (start, end), name in named for edge in ((start, name, 1), (end, name, -1)))
    depth: Counter[str] = Counter()
    before = call[0]
    for number, (now, name, change) in enumerate([*edges, (call[1], "", 0)]):
        yield (before, now), [each for each, count in depth.items() if count > 0] or [name if number else ""]
        depth[name] += change
        before = now


def by_call(
    calls: Sequence[Span], named: Iterable[tuple[Span, str]], moments: Iterable[int]
) -> Iterator[tuple[dict[str, float], dict[str, float]]]:
    """For each of `calls`, which are in order and apart: its ns, and its count of `moments`, by its operations' names.

    Operations that overlap, as on a pool's threads, share evenly.
    """
    starts, moments = [start for start, _ in calls], sorted(moments)
    within: list[list[tuple[Span, str]]] = [[] for _ in calls]
    for (start, end), name in named:
        if (number := bisect_right(starts, start) - 1) >= 0 and start < calls[number][1]:
            within[number].append(((start, min(end, calls[number][1])), name))
    for call, own in zip(calls, within, strict=True):
        ns: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        for (start, end), names in _stretches(call, own):
            for name in names:
                ns[name] += (end - start) / len(names)
                counts[name] += (bisect_left(moments, end) - bisect_left(moments, start)) / len(names)
        yield ns, counts
