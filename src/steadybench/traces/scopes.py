"""Which `jax.named_scope` each operation of a compiled program came from, and the time that each scope took."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
_COMPUTATION = re.compile(r"(?:ENTRY )?%([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.-]+) = .*?\s([a-z-]+)\((.*)")
_SOURCE = re.compile(r'op_name="([^"]*)"')
_PRODUCTS = ("dot", "custom-call")
Span = tuple[int, int]  # start and end, in ns


@dataclass
class Operation:
    name: str
    inputs: list[str]  # its operands, and the computations that it calls
    scope: str | None  # empty outside all scopes; None where XLA has lost its source
    multiplies: bool


def _computations(hlo: str, scopes: Collection[str]) -> dict[str, list[Operation]]:
    found: dict[str, list[Operation]] = {}
    for line in hlo.splitlines():
        if heading := _COMPUTATION.match(line):
            operations = found[heading[1]] = []
        elif found and (instruction := _INSTRUCTION.match(line)):
            name, kind, rest = instruction.groups()
            source = None if kind == "parameter" else _SOURCE.search(rest)
            around = (
                ["", *(word for word in re.findall(r"[\w.]+", source[1]) if word in scopes)] if source else []
            )
            inputs = re.findall(r"%([\w.-]+)", rest)
            operations.append(Operation(name, inputs, around[-1] if around else None, kind in _PRODUCTS))
    return found


def placed_operations(hlo: str, scopes: Collection[str]) -> dict[str, Operation]:
    """The operations in the text of a compiled program, each with the innermost of `scopes` around it.

    XLA fuses across scopes, and a fusion goes with its product, or else with its last operation. XLA also rewrites
    some operations without their source. These go with what feeds them, or else with what they feed.
    """
    computations, found = _computations(hlo, scopes), {}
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


def shared_ns(spans: Iterable[tuple[Span, str]]) -> dict[str, float]:
    """The time that each name covers. Where several overlap, as on a pool's threads, they share it evenly."""
    edges = sorted(edge for (start, end), name in spans for edge in ((start, name, 1), (end, name, -1)))
    totals: dict[str, float] = defaultdict(float)
    depth: Counter[str] = Counter()
    before = 0
    for now, name, change in edges:
        running = [each for each, count in depth.items() if count > 0]
        for each in running:
            totals[each] += (now - before) / len(running)
        depth[name] += change
        before = now
    return dict(totals)


def ns_by_call(calls: Sequence[Span], named: Iterable[tuple[Span, str]]) -> list[Mapping[str, float]]:
    """`shared_ns` within each of `calls`, which are in order and apart."""
    starts = [start for start, _ in calls]
    within: list[list[tuple[Span, str]]] = [[] for _ in calls]
    for (start, end), name in named:
        if (number := bisect_right(starts, start) - 1) >= 0 and start < calls[number][1]:
            within[number].append(((start, min(end, calls[number][1])), name))
    return [shared_ns(spans) for spans in within]
