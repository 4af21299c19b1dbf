"""Verdicts from the stored rounds of two runs, which were not taken side by side."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import median

from steadybench.compare.points import Comparison, Outcome
from steadybench.compare.settings import DEFAULT_MEMORY_THRESHOLD_PERCENT
from steadybench.files.text import leaves
from steadybench.measure.suite import Json
from steadybench.records.index import Round
from steadybench.stats.verdicts import Estimate, from_rounds, rounds_needed

# Work can react more strongly than a probe: products in XLA took 1.5 times as long when the probe took 1.34.
DRIFT_ALLOWANCE = 2
# Factors between the two sides' probes. Past the first, the machine is named as the reason for doubt. Past the
# second it is another machine, or this one under load, and no allowance would be honest.
MOVED_FACTOR, UNLIKE_FACTOR = 1.1, 1.5
PROBE_NAMES = {"compute_gflops_per_s": "compute", "bandwidth_gb_per_s": "bandwidth"}
# These change by the minute, and the probes show what comes of that.
PASSING_READINGS = ("load_average", "gpu.foreign_processes", "gpu.sm_clock_mhz", "gpu.memory_clock_mhz")


@dataclass(frozen=True)
class Stored:
    suite: str
    params: Json
    mode: str
    cells: Json
    rounds: Sequence[Round]  # its good ones
    # Cells that tell apart the rows of one case. One that has a single value in each folder is not matched on,
    # so that a run of old.py can be compared with a run of new.py.
    naming: Sequence[str] = ()

    @property
    def outcome(self) -> Outcome | None:
        return None if self.cells["status"] == "ok" else (self.cells["status"], self.cells.get("note", ""))

    @property
    def times_ms(self) -> list[float]:
        return [median(each.result.samples_ms) for each in self.rounds]

    def probe(self, name: str) -> float | None:
        readings = [best[name] for each in self.rounds if name in (best := each.best_probes())]
        return median(readings) if readings else None


def _matched_cells(sides: Sequence[Sequence[Stored]]) -> set[tuple[str, str]]:
    values = defaultdict(set)
    for side, points in enumerate(sides):
        for point in points:
            for name in (*point.naming, "device"):
                values[point.suite, name, side].add(str(point.cells.get(name)))
    return {(suite, name) for (suite, name, _), seen in values.items() if len(seen) > 1}


def _by_name(
    points: Sequence[Stored], matched: set[tuple[str, str]], hardware: set[str | None]
) -> dict[str, tuple[Comparison, Stored]]:
    named: dict[str, tuple[Comparison, Stored]] = {}
    for point in points:
        cells = {
            name: point.cells.get(name)
            for name in (*point.naming, "device")
            if (point.suite, name) in matched
        }
        params = {name: value for name, value in cells.items() if name not in point.params} | dict(
            point.params
        )
        row = Comparison(point.suite, point.cells["case"], params, point.mode)
        # A point has a row for each hardware that it was measured on; the newest of those that both sides have stands.
        if row.name not in named or _precedence(point, hardware) > _precedence(named[row.name][1], hardware):
            named[row.name] = row, point
    return named


def _precedence(point: Stored, hardware: set[str | None]) -> tuple[bool, str]:
    return point.cells.get("hardware") in hardware, point.cells.get("measured_at") or ""


def compare_stored(
    a: Sequence[Stored],
    b: Sequence[Stored],
    threshold: float,
    is_wanted: Callable[[Comparison], bool] = lambda row: True,
    memory_threshold: float = DEFAULT_MEMORY_THRESHOLD_PERCENT / 100,
    comparisons: int = 1,  # such calls that share the risk
) -> list[Comparison]:
    matched = _matched_cells((a, b))
    hardware = {point.cells.get("hardware") for point in a} & {point.cells.get("hardware") for point in b}
    named_a, named_b = (
        {name: found for name, found in _by_name(side, matched, hardware).items() if is_wanted(found[0])}
        for side in (a, b)
    )
    shared = [(row, point, named_b[name][1]) for name, (row, point) in named_a.items() if name in named_b]
    count = comparisons * sum(not (first.outcome or second.outcome) for _, first, second in shared)
    for row, first, second in shared:
        if first.outcome or second.outcome:
            row.not_measured(first.outcome, second.outcome)
        elif _timed_differently(first, second):
            row.method, row.verdict = "stored", "inconclusive"
            row.add_note(
                "the sides' times on the accelerator are not of one kind (`timed_as`); measure both again"
            )
        else:
            _judge(row, first, second, count, threshold)
            row.by_memory = second.cells.get("measures") == "memory"
            row.judge_memory(
                first.cells.get("peak_memory_mb"), second.cells.get("peak_memory_mb"), memory_threshold
            )
    return [
        *(row for row, _, _ in shared),
        *(row.only_on(0) for name, (row, _) in named_a.items() if name not in named_b),
        *(row.only_on(1) for name, (row, _) in named_b.items() if name not in named_a),
    ]


def _timed_differently(a: Stored, b: Stored) -> bool:
    """Earlier releases queued some frameworks' calls on an accelerator, and their rows do not say which."""
    return len({side.cells.get("timed_as") for side in (a, b) if _is_accelerated(side)}) > 1


def _is_accelerated(point: Stored) -> bool:
    return any((hardware := each.environment.hardware) and hardware.accelerator for each in point.rounds)


def _judge(row: Comparison, a: Stored, b: Stored, points: int, threshold: float) -> None:
    row.method, row.a_ms, row.b_ms = "stored", median(a.times_ms), median(b.times_ms)
    row.checked = bool(a.cells.get("checked") and b.cells.get("checked"))
    if bool(a.cells.get("cold_l2")) != bool(b.cells.get("cold_l2")):
        row.add_note(f"only {'A' if a.cells.get('cold_l2') else 'B'} had a cold L2")
    shifts = {
        label: after / before
        for name, label in PROBE_NAMES.items()
        if (before := a.probe(name)) and (after := b.probe(name))
    }
    drift = max((abs(math.log(shift)) for shift in shifts.values()), default=0.0)
    estimate = from_rounds(a.times_ms, b.times_ms, points, DRIFT_ALLOWANCE * drift)
    if _rounds(a) == _rounds(b):
        # The cache gave both runs the same rounds, so nothing that decides this point has changed.
        row.judge(Estimate(0.0, 0.0), threshold)
        row.add_note("unchanged: both folders hold the same rounds")
        return
    row.judge(estimate, threshold)
    limit = MOVED_FACTOR if row.verdict == "inconclusive" else UNLIKE_FACTOR
    if not shifts or drift > math.log(limit):
        moved = ", ".join(f"{label} {shift - 1:+.0%}" for label, shift in shifts.items())
        row.verdict = "inconclusive"
        row.add_note(
            f"the machine moved ({moved}); compare live" if shifts else "a side has no probes; compare live"
        )
    elif estimate.interval is None:
        row.add_note("one round gives no interval; run with `rounds: 3` or more, or compare live")
    elif row.verdict == "inconclusive":
        more = rounds_needed(a.times_ms, b.times_ms, points, DRIFT_ALLOWANCE * drift, threshold)
        advice = f"about {more:,} more round{'s' * (more != 1)} a side would decide it" if more else None
        row.add_note(advice or "too fine for stored rounds; compare live")


def _rounds(point: Stored) -> set[str]:
    return {json.dumps([each.measured_at, each.result.samples_ms]) for each in point.rounds}


def _conditions(points: Iterable[Stored]) -> dict[str, set[str]]:
    conditions = defaultdict(set)
    for environment in {id(each.environment): each.environment for p in points for each in p.rounds}.values():
        for path, value in leaves(asdict(environment)):
            if (name := ".".join(path)) not in PASSING_READINGS:
                conditions[name].add(str(value))
    return conditions


def environment_differences(a: Sequence[Stored], b: Sequence[Stored], b_name: str = "B") -> list[str]:
    """Such as "libraries.jax: 0.9.0 in A, 0.10.2 in B"."""
    first, second = _conditions(a), _conditions(b)
    return [
        f"{name}: {' or '.join(sorted(first[name])) or 'none'} in A, "
        f"{' or '.join(sorted(second[name])) or 'none'} in {b_name}"
        for name in sorted({*first, *second})
        if first[name] != second[name]
    ]
