"""Which points of two sides belong together, and what became of each."""

import json
import string
from collections.abc import Sequence
from dataclasses import dataclass, field

from steadybench.compare.outputs import NOT_COMPARED
from steadybench.compare.settings import CALL_MEMORY_FLOOR_MB, MEMORY_FLOOR_MB
from steadybench.measure.suite import SHARED_CASE, Json, Point, Subject
from steadybench.stats.verdicts import Estimate

SIDES = tuple(string.ascii_uppercase)
# The key of `Subject.source` that marks a side as one back end, and the parameters that then name it.
ONE_BACKEND = "one_backend"
BACKEND_PARAMS = ("backend", "implementation", "tiles")
MEMORY_VERDICTS = {"more": "more_memory", "less": "less_memory", "same": "same"}
# The key of `Point.columns` for params that only another side's case has, with which the point is to be met.
OTHERS_PARAMS = "others_params"
Outcome = tuple[str, str]  # a status other than ok, and its note


@dataclass
class Comparison:
    """One row of the answer. Its verdict is one of the four, or says why there is no ratio."""

    suite: str
    case: str
    params: Json
    mode: str = "hot_op"
    verdict: str = "inconclusive"
    ratio: float | None = None  # B's time over A's
    ci_low: float | None = None
    ci_high: float | None = None
    a_ms: float | None = None
    b_ms: float | None = None
    method: str | None = None  # turns, processes or stored
    pairs: int | None = None
    more_s: float | None = None  # about how much more time would decide an inconclusive point
    checked: bool = False  # whether both outputs passed a check
    status_a: str | None = "ok"  # None: that side has no such point
    status_b: str | None = "ok"
    note: str = ""
    outputs: str = NOT_COMPARED  # same, differ or not_compared
    outputs_note: str = ""  # where and how they differ, or what was not compared and why
    a_peak_mb: float | None = None
    b_peak_mb: float | None = None
    memory: str = NOT_COMPARED  # B's peak is the same, more or less

    def __post_init__(self) -> None:
        """These are no fields, since the fields are what `--json` writes."""
        self.labels: Sequence[str] = SIDES[:2]  # what the notes call the two sides
        self.notes: list[tuple[int | None, str]] = []  # the parts of `note`, each with its side if it has one
        self.by_memory = False  # whether its verdict is on the peak, as for asv's `peakmem_`

    @property
    def name(self) -> str:
        """Equal for the same point of two sides."""
        return json.dumps([self.suite, self.case, self.mode, self.params], sort_keys=True)

    def judge(self, estimate: Estimate, threshold: float) -> None:
        self.ratio, self.verdict = estimate.ratio, estimate.verdict(threshold)
        self.ci_low, self.ci_high = estimate.interval or (None, None)

    def judge_memory(self, a_mb: float | None, b_mb: float | None, threshold: float) -> None:
        self.a_peak_mb, self.b_peak_mb, self.memory = a_mb, b_mb, NOT_COMPARED
        if a_mb is not None and b_mb is not None:
            floor_mb = CALL_MEMORY_FLOOR_MB if self.by_memory else MEMORY_FLOOR_MB
            changed = abs(b_mb - a_mb) > max(threshold * a_mb, floor_mb)
            self.memory = "same" if not changed else "more" if b_mb > a_mb else "less"
        if self.by_memory:
            self.verdict = MEMORY_VERDICTS.get(self.memory, "inconclusive")

    def add_note(self, note: str, side: int | None = None) -> None:
        self.notes.append((side, note))
        said = note if side is None else f"{self.labels[side]}: {note}"
        self.note = "; ".join(filter(None, [self.note, said]))

    def only_on(self, side: int) -> "Comparison":
        self.verdict = ("only_a", "only_b")[side]
        self.status_a, self.status_b = ("not_run", None) if side == 0 else (None, "not_run")
        return self

    def not_measured(self, a: Outcome | None, b: Outcome | None) -> "Comparison":
        """At least one side was skipped or failed, so no time is given for either."""
        self.status_a, self.status_b = (outcome[0] if outcome else "ok" for outcome in (a, b))
        a_fails, b_fails = (status not in ("ok", "skipped") for status in (self.status_a, self.status_b))
        if b_fails:
            self.verdict = "both_fail" if a_fails else "newly_fails"
        else:
            self.verdict = "fixed" if a_fails and b is None else "skipped"
        said = {"both": a} if a == b else dict(zip(self.labels, (a, b), strict=True))
        self.notes = [(side, each[1].removeprefix("SkipCase: ")) for side, each in enumerate((a, b)) if each]
        self.note = "; ".join(
            f"{side} {outcome[0]}: {outcome[1].removeprefix('SkipCase: ')}"
            for side, outcome in said.items()
            if outcome
        )
        return self


@dataclass
class Match:
    """Two subjects, and the points that they share."""

    subjects: tuple[Subject, Subject]
    points: list[tuple[Point, Point]] = field(default_factory=list)
    sides: tuple[int, int] = (0, 1)  # whose subjects they are, where there are more than two sides


def row_for(subject: Subject, point: Point) -> Comparison:
    """A back end or a chosen case belongs to a side, not to the point that the sides share."""
    case, params = (
        subject.source.get(SHARED_CASE, point.case),
        {**point.params, **point.columns.get(OTHERS_PARAMS, {})},
    )
    if backend := subject.source.get(ONE_BACKEND):
        case = case.removeprefix(f"{backend}_")
        params = {name: value for name, value in params.items() if name not in BACKEND_PARAMS}
    row = Comparison(subject.suite, case, params, point.mode)
    row.by_memory = point.columns.get("measures") == "memory"
    return row


def _by_name(subjects: Sequence[Subject]) -> dict[str, tuple[int, Point]]:
    return {
        row_for(subject, point).name: (number, point)
        for number, subject in enumerate(subjects)
        for point in subject.points
    }


def match_points(a: Sequence[Subject], b: Sequence[Subject]) -> tuple[list[Match], list[Comparison]]:
    """The points with the same suite, case, mode and parameters, and a row for each of the others."""
    named_a, named_b = _by_name(a), _by_name(b)
    matches: dict[tuple[int, int], Match] = {}
    alone = []
    for name, (number, point) in named_a.items():
        if name in named_b:
            other, partner = named_b[name]
            matches.setdefault((number, other), Match((a[number], b[other]))).points.append((point, partner))
        else:
            alone.append(row_for(a[number], point).only_on(0))
    alone += [row_for(b[n], point).only_on(1) for name, (n, point) in named_b.items() if name not in named_a]
    return list(matches.values()), alone
