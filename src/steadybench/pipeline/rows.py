"""From the stored rounds of a point to its row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from steadybench.measure.outputs import TENSOR_COUNTS
from steadybench.measure.result import BenchmarkResult
from steadybench.measure.threads import CONTENDED_CORES
from steadybench.pipeline.selection import Wanted
from steadybench.records.index import Entry, Index
from steadybench.records.store import FAILURES
from steadybench.report.limits import add_limits
from steadybench.stats.rounds import flags, interval
from steadybench.stats.samples import quantile

STANDARD_COLUMNS = (
    *(
        "status",
        "note",
        "median_ms",
        "ci_low_ms",
        "ci_high_ms",
        "min_ms",
        "p90_ms",
        "p95_ms",
        "rounds",
        "samples",
    ),
    *("peak_memory_mb", "measured_at", "hardware", "threads", "flags", "checked", "first_call_ms"),
)


@dataclass
class Row:
    wanted: Wanted
    cells: dict[str, Any]
    entries: list[Entry] = field(default_factory=list)  # the rounds behind its figures

    @property
    def rounds(self) -> list[BenchmarkResult]:
        return [BenchmarkResult(**entry.result) for entry in self.entries]


def _notes(*notes: str) -> str:
    return "; ".join(dict.fromkeys(note.removeprefix("SkipCase: ") for note in notes if note))


def _times(entries: Sequence[Entry]) -> dict[str, Any]:
    rounds = [entry.result["samples_ms"] for entry in entries]
    medians = [median(samples) for samples in rounds]
    pooled = sorted(sample for samples in rounds for sample in samples)
    low, high = interval(medians) or (None, None)
    probed = [entry.probes for entry in entries if entry.probes]
    # A round's best reading, so that one disturbed probe is not taken for a slower machine.
    probes = [
        [max(reading[name] for reading in readings) for readings in probed]
        for name in (probed[0][0] if probed else ())
    ]
    crowding = {
        "contended": median(entry.result["readings"].get("cores_awaited", 0) for entry in entries)
        > CONTENDED_CORES,
        "shared_gpu": any((entry.environment.get("gpu") or {}).get("foreign_processes") for entry in entries),
    }
    return {
        **{"median_ms": median(medians), "ci_low_ms": low, "ci_high_ms": high, "min_ms": pooled[0]},
        **{"p90_ms": quantile(pooled, 0.9), "p95_ms": quantile(pooled, 0.95), "samples": len(pooled)},
        "flags": " ".join(flags(rounds, probes) + [name for name, found in crowding.items() if found]),
    }


def _readings(entries: Sequence[Entry]) -> dict[str, float]:
    values = defaultdict(list)
    for entry in entries:
        for name, value in entry.result["readings"].items():
            values[name].append(value)
    return {
        name: round(max(seen) if name.startswith("peak_") else median(seen), 9)
        for name, seen in values.items()
    }


def _details(entries: Sequence[Entry]) -> dict[str, Any]:
    """The median of a figure that varies between rounds; otherwise the first round's value."""
    details = {}
    for name in dict.fromkeys(name for entry in entries for name in entry.result["details"]):
        values = [entry.result["details"][name] for entry in entries if name in entry.result["details"]]
        details[name] = median(values) if all(isinstance(value, float) for value in values) else values[0]
    return details


def _work(
    result: dict[str, Any], median_ms: float | None, energy_j: float | None, columns: Sequence[str]
) -> dict[str, Any]:
    """The case's counts and their rates. Counts of tensors appear only where the suite or the case asks."""
    workload = result["workload"]
    chosen = result["rated"] if set(result["rated"]) != set(workload) - {"memory_mb"} else ["elements"]
    hidden = {"memory_mb", *TENSOR_COUNTS} - {*columns, *chosen}
    work = {name: count for name, count in workload.items() if name not in hidden}
    if median_ms is None:
        return work
    work |= {f"{name}_per_s": work[name] / median_ms * 1e3 for name in result["rated"] if name in work}
    if work.get("flops"):
        work["gflops_per_s"] = work["flops"] / median_ms / 1e6
        work["arithmetic_intensity"] = work["flops"] / work["bytes"] if work.get("bytes") else None
    if work.get("tokens"):
        work["ms_per_token"] = median_ms / work["tokens"]
        work |= {"energy_j_per_token": energy_j / work["tokens"]} if energy_j else {}
    return work


def _row(wanted: Wanted, entries: list[Entry], load: dict[str, Any], columns: Sequence[str]) -> Row:
    """`entries` are from one hardware."""
    newest = max(entries, key=lambda entry: entry.measured_at)
    good = [entry for entry in entries if entry.status == "ok"]
    failed = sorted(
        (entry for entry in entries if entry.status in FAILURES),
        key=lambda entry: FAILURES.index(entry.status),
    )
    own: dict[str, Any] = {
        "measured_at": newest.measured_at,
        "hardware": newest.hardware,
        "threads": newest.environment.get("hardware", {}).get("threads"),
    }
    if failed or not good:
        cause = (failed or entries)[0]
        return Row(
            wanted,
            load | wanted.cells | own | {"status": cause.status, "note": _notes(cause.result["notes"])},
        )
    own |= _readings(good) | (_times(good) if good[0].result["samples_ms"] else {})
    own |= {
        "status": "ok",
        "note": _notes(
            load.get("note", ""), wanted.cells.get("note", ""), *(entry.result["notes"] for entry in entries)
        ),
        "rounds": len(good),
        "checked": any(entry.result["checked"] for entry in good),
    }
    work = _work(good[0].result, own.get("median_ms"), own.get("energy_j"), columns)
    # The harness's own cells come last: nothing that a case reports can replace a measured time.
    return Row(wanted, load | work | _details(good) | wanted.cells | own, good)


def _load_cells(needs: Sequence[str], loads: dict[str, Wanted], index: Index | None) -> dict[str, Any]:
    """What the load found: its details and warnings, or its status if it did not succeed."""
    cells: dict[str, Any] = {}
    for key in needs:
        entry = index.newest(key, 1) if index else None
        if outcome := loads[key].outcome:
            return {"status": outcome[0], "note": outcome[1]}
        if entry is not None:
            cells |= entry.result["details"] | {"note": _notes(entry.result["notes"])}
            if entry.status != "ok":
                return cells | {"status": entry.status, "measured_at": entry.measured_at}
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
        load = _load_cells(point.needs, loads_by_key, load_index)
        by_hardware = defaultdict(list)
        for entry in index.standing(point.key, point.rounds):
            by_hardware[entry.hardware].append(entry)
        if "status" in load:
            yield Row(point, point.cells | load)
        elif point.outcome or not by_hardware:
            status, note = point.outcome or ("error", "no record holds this point; run again to measure it")
            yield Row(point, load | point.cells | {"status": status, "note": note})
        else:
            # A round that failed before its hardware was known belongs to whichever row there is.
            unplaced = by_hardware.pop("", []) if len(by_hardware) > 1 else []
            yield from (_row(point, entries + unplaced, load, columns) for entries in by_hardware.values())


def with_limits(rows: list[Row], calibration: Sequence[Row]) -> list[Row]:
    add_limits([row.cells for row in rows], [row.cells for row in calibration])
    return rows
