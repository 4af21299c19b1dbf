"""Which points of a file are variants of one another, and the references to time beside them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from steadybench.cases.made import MADE, instructions, point_id
from steadybench.cases.sweeps import REPEAT, Swept
from steadybench.measure.suite import Json, Point, Subject
from steadybench.plugin.variants import Entrant, Family, has_rivals, spelt

Member = tuple[Swept, Point]


def families(
    subject: Subject, cases: Sequence[Json], swept: Sequence[Swept], columns: Callable[[Json], Json]
) -> list[Family]:
    """`columns` gives the cells of a point as a listing has it."""
    known = {point_id(cases[each.number]["name"], each.label): each for each in swept}
    sizes = Counter(case["family"] for case in cases)
    related: dict[int, list[Member]] = defaultdict(list)
    for point in subject.points:
        if each := known.get(point_id(point.case, point.params)):
            case = cases[each.number]
            if (sizes[case["family"]] > 1 or case["settings"]) and not point.outcome:
                related[case["family"]].append((each, point))
    found, made = [], dict(subject.source.get(MADE, {}))
    for number, members in related.items():
        entrants = _Entrants(cases, members, columns)
        if has_rivals(entrants.found) or any(cases[each.number]["is_tuned"] for each, _ in members):
            made |= entrants.made
            found.append(Family(cases[number]["title"], entrants.found, {**subject.source, MADE: made}))
    return found


class _Entrants:
    """Those of one family. At each shape the reference comes first."""

    def __init__(
        self, cases: Sequence[Json], members: Sequence[Member], columns: Callable[[Json], Json]
    ) -> None:
        self._cases, self._columns = cases, columns
        self.made: dict[str, Json] = {}
        own = {each.number: cases[each.number] for each, _ in members}
        self._settings = {name for case in own.values() for name in case["settings"]}
        self._order = dict.fromkeys(name for each, _ in members for name in each.label if name != REPEAT)
        self._names, seen = {}, Counter[str]()
        for number, case in own.items():
            seen[case["name"]] += 1
            self._names[number] = case["name"] + f" #{seen[case['name']]}" * (seen[case["name"]] > 1)
        shapes = defaultdict(list)
        for each, point in members:
            text = " ".join(filter(None, [spelt(self._shape(each)), point.mode * (point.mode != "hot_op")]))
            shapes[text].append((each, point))
        self.found = [entrant for shape, same in shapes.items() for entrant in self._at(shape, same)]

    def _is_setting_repeated(self, each: Swept) -> bool:
        """Points that read the same, as two lambdas do, are of one shape only if no other param can differ."""
        kinds = self._cases[each.number]["kinds"]
        unclear = {name for name, own in kinds.items() if {"object", "tuple", "list"} & {*own}}
        return bool(unclear) and unclear <= self._settings

    def _values(self, each: Swept, of_settings: bool) -> dict[str, Any]:
        names = (
            name for name in self._order if name in each.label and (name in self._settings) == of_settings
        )
        is_marked = each.repeat > 1 and self._is_setting_repeated(each) == of_settings
        return {name: each.label[name] for name in names} | ({REPEAT: each.repeat} if is_marked else {})

    def _shape(self, each: Swept) -> dict[str, Any]:
        return self._values(each, of_settings=False)

    def _at(self, shape: str, members: Sequence[Member]) -> list[Entrant]:
        members = sorted(members, key=lambda member: not self._cases[member[0].number]["is_baseline"])
        found = [
            Entrant(point, shape, f"{self._names[each.number]} {spelt(self._values(each, True))}".strip())
            for each, point in members
        ]
        checked = next((each for each, _ in members if self._cases[each.number]["reference"]), None)
        if checked is None or self._cases[members[0][0].number]["is_baseline"]:
            return found
        case, values, mode = self._cases[checked.number], self._shape(checked), members[0][1].mode
        name = case["reference"] + " (reference)" * (case["reference"] in self._names.values())
        cells = self._columns({"group": case["group"], "mode": mode, "params": values})
        point = Point(name, {**values, "reference of": checked.number}, mode, cells)
        self.made[point_id(point.case, point.params)] = instructions(
            case["name"], checked.base, checked.changes, True
        )
        return [Entrant(point, shape, name, is_added=True), *found]
