"""Whether B computes what A does, from the fingerprints that their processes gave."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from steadybench.measure.suite import Json

SAME, DIFFER, NOT_COMPARED = "same", "differ", "not_compared"
# A's own processes must agree within this share of the tolerance, or B could fall outside it by chance.
OWN_SHARE = 0.1


@dataclass(frozen=True)
class Finding:
    outputs: str
    note: str = ""


@dataclass(frozen=True)
class Rule:
    """How two subjects' outputs may be compared."""

    never: str | None = None  # why they cannot be
    excuse: str | None = None  # why a difference would prove nothing
    logits: float | None = None  # the error allowed, as a share of their spread, if the output is logits
    tolerance: float | None = None  # for any other float, in place of its type's
    labels: Sequence[str] = ("A", "B")
    either_way: bool = False  # whether B may be the one to go by, where only A's output varies

    def contrast(self, a: object, b: object) -> str:
        return f"{a} in {self.labels[0]}, {b} in {self.labels[1]}"


def compare_outputs(pairs: Sequence[Sequence[Json | None]], rule: Rule) -> Finding:
    """A part differs if all of A's processes agree on it and none of B's agrees with them."""
    found = _going_by_a(pairs, rule)
    if rule.either_way and found.outputs != DIFFER:
        other = _going_by_a([pair[::-1] for pair in pairs], replace(rule, labels=rule.labels[::-1]))
        return other if other.outputs == DIFFER else found
    return found


def _going_by_a(pairs: Sequence[Sequence[Json | None]], rule: Rule) -> Finding:
    a, b = ([each for pair in pairs if (each := pair[side])] for side in (0, 1))
    if rule.never or not (a and b):
        return Finding(
            NOT_COMPARED, rule.never or "no output came back (a case's own timer, or an earlier steadybench)"
        )
    if all(each[""]["form"] == "None" for each in (*a, *b)):
        return Finding(NOT_COMPARED, "the output is None")
    differences, omissions, closed, valued = list[str](), list[str](), list[str](), False
    for path, part in a[0].items():  # a container comes before its items
        if path.startswith(tuple(closed)):
            continue
        name = f"output{path}" if path else "the output"
        found = _compare_part([each.get(path) for each in a], [each.get(path) for each in b], rule)
        if found.outputs == SAME:
            valued |= "hash" in part or "sums" in part or part["form"] == "0 items"
        else:
            closed += [f"{path}[", f"{path}."]
        if found.note:
            (differences if found.outputs == DIFFER else omissions).append(f"{name} {found.note}")
    if differences:
        return Finding(NOT_COMPARED, rule.excuse) if rule.excuse else Finding(DIFFER, _first(differences))
    return Finding(SAME if valued or not omissions else NOT_COMPARED, _first(omissions))


def _first(notes: Sequence[str]) -> str:
    more = len(notes) - 1
    return f"{notes[0]} (and {more} more part{'s' * (more != 1)})" if more > 0 else "".join(notes)


def _compare_part(own: Sequence[Json | None], theirs: Sequence[Json | None], rule: Rule) -> Finding:
    present = [part for part in (*own, *theirs) if part]
    if opaque := next((part for part in present if part.get("opaque")), None):
        return Finding(NOT_COMPARED, f"is of type {opaque['form']}, which has no value to compare")
    first, (a, b) = present[0], rule.labels
    if any(_in_form(first, other, rule) for other in own):
        return Finding(NOT_COMPARED, f"varies in size between {a}'s own processes")
    if all(changes := [_in_form(first, other, rule) for other in theirs]):
        return Finding(DIFFER, changes[0])
    if any(changes):
        return Finding(NOT_COMPARED, f"varies in size between {b}'s processes")
    if len({"partial" in part for part in present}) > 1:  # pooled in some processes only
        return Finding(NOT_COMPARED, "has too many items")
    if any(_in_value(first, other, rule, OWN_SHARE) for other in present[1 : len(own)]):
        return Finding(
            NOT_COMPARED, f"varies between {a}'s own processes (unseeded inputs?); its size agrees"
        )
    if all(changes := [_in_value(first, other, rule, 1) for other in present[len(own) :]]):
        return Finding(DIFFER, changes[0])
    if any(changes):
        return Finding(NOT_COMPARED, f"varies between {b}'s processes, and agrees with {a}'s in only some")
    return Finding(SAME, "was compared only in part" if first.get("partial") else "")


def _are_logits(a: Json, b: Json, rule: Rule) -> bool:
    """Engines differ in the axes of length 1 that they keep."""
    return rule.logits is not None and "sums" in a and a["count"] == b.get("count")


def _in_form(a: Json, b: Json | None, rule: Rule) -> str:
    if b is None:
        return f"is missing in {rule.labels[1]}"
    return (
        ""
        if a["form"] == b["form"] or _are_logits(a, b, rule)
        else f"is {rule.contrast(a['form'], b['form'])}"
    )


def _in_value(a: Json, b: Json, rule: Rule, share: float) -> str:
    if a.get("hash") != b.get("hash") or a.get("count") != b.get("count"):
        return _both_shown(a, b, rule) or "has other contents"
    if "sums" not in a:
        return ""
    if a["odd"] != b["odd"]:
        return _both_shown(a, b, rule) or "is NaN or infinite in other places"
    if rule.logits is not None:
        error = _logits_error(a, b)
        allowed = share * rule.logits
        return (
            f"is off by {error:.2g} of the logits' spread; {allowed:g} is allowed" if error > allowed else ""
        )
    exact = "whole" in a and "whole" in b
    if exact and a["whole"] == b["whole"]:
        return ""
    own = max(a["tolerance"], b["tolerance"])
    tolerance = share * (own if rule.tolerance is None else rule.tolerance)
    typical = median_low([norm for norm in a["norms"] if norm] or [0.0])
    blocks = zip(a["sums"], b["sums"], a["norms"], strict=True)
    off = [n for n, (x, y, norm) in enumerate(blocks) if abs(x - y) > tolerance * (norm + typical)]
    if not off:
        return (_both_shown(a, b, rule) or "has other values") if exact else ""
    return _both_shown(a, b, rule) or _where(a, b, off, rule)


def _both_shown(a: Json, b: Json, rule: Rule) -> str:
    return f"is {rule.contrast(a['shown'], b['shown'])}" if "shown" in a and "shown" in b else ""


def _logits_error(a: Json, b: Json) -> float:
    """The root mean square error over the spread, as in an engine's own check. The sums' weights are about 1."""
    error = math.dist(a["sums"], b["sums"]) / math.sqrt(a["count"])
    size = math.hypot(*a["norms"]) / math.sqrt(a["count"])
    spread = max(math.sqrt(max(0.0, size**2 - a["mean"] ** 2)), 0.01 * size)
    return error / spread if spread else math.inf if error else 0.0


def _where(a: Json, b: Json, off: Sequence[int], rule: Rule) -> str:
    first, length, blocks = off[0], a["block"], len(a["sums"])
    if "shape" not in a:
        return "has other values"
    start, end = (
        _index(flat, a["shape"]) for flat in (first * length, min(a["count"], (first + 1) * length) - 1)
    )
    if length == 1:
        values = rule.contrast(f"{a['sums'][first]:.10g}", f"{b['sums'][first]:.10g}")
        return f"differs in {len(off)} of {blocks} values: at {start} it is {values}"
    return f"differs in {len(off)} of {blocks} blocks, first between {start} and {end}"


def _index(flat: int, shape: Sequence[int]) -> list[int]:
    return [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
