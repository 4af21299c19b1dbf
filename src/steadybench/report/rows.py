"""From the stored rounds of a point to its row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import Any

import numpy as np

from steadybench.measure.case import DOUBTS
from steadybench.measure.outputs import TENSOR_COUNTS
from steadybench.measure.threads import CONTENDED_CORES
from steadybench.records import contest
from steadybench.records.index import Index, Round, Row
from steadybench.records.manifest import Wanted
from steadybench.records.result import FAILURES, BenchmarkResult
from steadybench.records.varied import VARIED, keys_in
from steadybench.report.ratios import COLUMNS as PACED_COLUMNS
from steadybench.stats.rounds import Rounds, interval
from steadybench.stats.samples import ordered_quantile

STANDARD_COLUMNS = (
    *("status", "note", "median_ms", "ci_low_ms", "ci_high_ms", "min_ms", "p90_ms", "p95_ms"),
    *("rounds", "samples", "peak_memory_mb", "measured_at", "hardware", "threads", "flags", "checked"),
    "first_call_ms",
)
UNTIMED_COLUMNS = ("status", "note", "measured_at", "hardware", "threads")
NO_RECORD = "no record holds this point; run again to measure it"


def _notes(*notes: str) -> str:
    return "; ".join(dict.fromkeys(note.removeprefix("SkipCase: ") for note in notes if note))


def _times(stored: Sequence[Round], results: Sequence[BenchmarkResult]) -> dict[str, Any]:
    rounds = Rounds([result.samples_ms for result in results])
    medians, pooled = rounds.medians.tolist(), np.sort(rounds.pooled)
    low, high = interval(medians) or (None, None)
    probes = defaultdict(list)
    for each in stored:
        for name, best in each.best_probes().items():
            probes[name].append(best)
    crowding = {
        "contended": median(result.readings.get("cores_awaited", 0) for result in results) > CONTENDED_CORES,
        "shared_gpu": any((each.environment.gpu or {}).get("foreign_processes") for each in stored),
    }
    doubts = {flag for result in results for flag in result.details.get(DOUBTS, "").split()}
    return {
        **{"median_ms": median(medians), "ci_low_ms": low, "ci_high_ms": high, "min_ms": float(pooled[0])},
        **{
            "p90_ms": ordered_quantile(pooled, 0.9),
            "p95_ms": ordered_quantile(pooled, 0.95),
            "samples": len(pooled),
        },
        "flags": " ".join(
            rounds.flags(list(probes.values()))
            + [name for name, found in crowding.items() if found]
            + sorted(doubts)
        ),
    }


def _readings(results: Sequence[BenchmarkResult]) -> dict[str, float]:
    values = defaultdict(list)
    for result in results:
        for name, value in result.readings.items():
            values[name].append(value)
    return {
        name: round(max(seen) if name.startswith("peak_") else median(seen), 9)
        for name, seen in values.items()
    }


def _details(results: Sequence[BenchmarkResult]) -> dict[str, Any]:
    """The median of a figure that varies between rounds; otherwise the first round's value."""
    details = {}
    for name in dict.fromkeys(name for result in results for name in result.details if name != DOUBTS):
        values = [result.details[name] for result in results if name in result.details]
        details[name] = median(values) if all(isinstance(value, float) for value in values) else values[0]
    return details


def _work(
    result: BenchmarkResult, median_ms: float | None, energy_j: float | None, columns: Sequence[str]
) -> dict[str, Any]:
    """The case's counts and their rates. Counts of tensors appear only where the suite or the case asks."""
    workload = result.workload
    chosen = result.rated if set(result.rated) != set(workload) - {"memory_mb"} else ["elements"]
    hidden = {"memory_mb", *TENSOR_COUNTS} - {*columns, *chosen}
    work = {name: count for name, count in workload.items() if name not in hidden}
    if median_ms is None:
        return work
    work |= {f"{name}_per_s": work[name] / median_ms * 1e3 for name in result.rated if name in work}
    if work.get("flops"):
        work["gflops_per_s"] = work["flops"] / median_ms / 1e6
        work["arithmetic_intensity"] = work["flops"] / work["bytes"] if work.get("bytes") else None
    if work.get("tokens"):
        work["ms_per_token"] = median_ms / work["tokens"]
        work |= {"energy_j_per_token": energy_j / work["tokens"]} if energy_j else {}
    return work


def _row(
    wanted: Wanted, stored: list[Round], load: dict[str, Any], columns: Sequence[str]
) -> tuple[dict[str, Any], list[Round]]:
    """The cells, and the rounds behind their figures. `stored` are from one hardware."""
    newest = max(stored, key=lambda each: each.measured_at)
    good = [each for each in stored if each.status == "ok"]
    failed = sorted(
        (each for each in stored if each.status in FAILURES), key=lambda each: FAILURES.index(each.status)
    )
    hardware = newest.environment.hardware
    own: dict[str, Any] = {"measured_at": newest.measured_at, "hardware": newest.hardware}
    own["threads"] = hardware and hardware.threads
    if failed or not good:
        cause = (failed or stored)[0]
        return {**load, **wanted.cells, **own, "status": cause.status, "note": _notes(cause.result.notes)}, []
    every = [each.result for each in stored]
    results = [result for result in every if result.status == "ok"]
    own |= _readings(results) | (_times(good, results) if results[0].samples_ms else {})
    own |= {
        "status": "ok",
        "note": _notes(
            load.get("note", ""), wanted.cells.get("note", ""), *(result.notes for result in every)
        ),
        "rounds": len(good),
        "checked": any(result.checked for result in results),
    }
    work = _work(results[0], own.get("median_ms"), own.get("energy_j"), columns)
    # The harness's own cells come last: nothing that a case reports can replace a measured time.
    return {**load, **work, **_details(results), **wanted.cells, **own}, good


def _load_cells(needs: Sequence[str], loads: dict[str, Wanted], index: Index | None) -> dict[str, Any]:
    """What the load found: its details and warnings, or its status if it did not succeed."""
    cells: dict[str, Any] = {}
    for key in needs:
        if key in loads and (outcome := loads[key].outcome):
            return {"status": outcome[0], "note": outcome[1]}
        for latest in index.rounds(key)[-1:] if index else ():
            result = latest.result
            cells |= result.details | {"note": _notes(result.notes)}
            if result.status != "ok":
                return cells | {"status": result.status, "measured_at": latest.measured_at}
    return cells


def make_rows(
    wanted: Sequence[Wanted],
    index: Index,
    columns: Sequence[str] = (),
    loads: Sequence[Wanted] = (),
    load_index: Index | None = None,
) -> Iterator[Row]:
    """A row for each point, and for each hardware that it was measured on."""
    loads_by_key = {load.key: load for load in loads}
    for point in wanted:
        load, settings = _load_cells(point.needs, loads_by_key, load_index), index.settings.get(point.key, {})
        by_hardware = defaultdict(list)
        for stored in index.standing(point.key, point.rounds):
            by_hardware[stored.hardware].append(stored)
        if "status" in load:
            yield Row(point, {**point.cells, **load}, [], settings)
        elif point.outcome or not by_hardware:
            status, note = point.outcome or ("error", NO_RECORD)
            yield Row(point, {**load, **point.cells, "status": status, "note": note}, [], settings)
        else:
            # A round that failed before its hardware was known belongs to whichever row there is.
            unplaced = by_hardware.pop("", []) if len(by_hardware) > 1 else []
            yield from (
                Row(point, *_row(point, own + unplaced, load, columns), settings)
                for own in by_hardware.values()
            )


def column_names(own: Sequence[str], rows: Sequence[Row] = (), timed: bool = True) -> list[str]:
    """Those that a table has even without rows, then the others as they occur."""
    others = dict.fromkeys(name for row in rows for name in row.cells)
    # The keys that a sweep varies tell its rows apart, so they stand beside the name.
    swept = keys_in(row.cells.get(VARIED) for row in rows)
    own = [*own[:1], *(key for key in swept if key in others), *own[1:]]
    if not timed:
        others = {name: None for name in others if name not in STANDARD_COLUMNS}
        return list(dict.fromkeys(["case", "device", *own, *UNTIMED_COLUMNS, *others]))
    if any(contest.contest_of(row.cells) for row in rows):
        own += contest.COLUMNS
    paced = PACED_COLUMNS if "steady_ms" in others else ()
    return list(
        dict.fromkeys(["case", "device", *own, *STANDARD_COLUMNS[:5], *paced, *STANDARD_COLUMNS, *others])
    )
