"""The study's tables, as Markdown."""

import itertools
from collections import defaultdict
from statistics import median

from workloads import EXTRA_STEPS, STEPS

from steadybench.compare.stored import Stored, compare_stored
from steadybench.records.index import Row
from steadybench.records.record import Record, StoredPoint
from steadybench.records.result import BenchmarkResult
from steadybench.stats.rounds import interval
from steadybench.stats.samples import quantile

ALARMS = ("faster", "slower")
THRESHOLD = 0.02


def _count(found: list[bool]) -> str:
    return f"{sum(found)}/{len(found)}"


def _percent(values: list[float], q: float = 0.5) -> str:
    return f"{quantile(values, q):.1%}" if values else ""


def _live(by_kind: dict) -> dict[str, str]:
    identical, slowdown = by_kind["identical"], by_kind["slowdown"]
    errors = [abs(t["ratio"] - 1 - EXTRA_STEPS[t["workload"]] / STEPS) for t in slowdown]
    seconds = [trial["seconds"] for trial in slowdown]
    return {
        "identical: false alarms": _count([trial["verdict"] in ALARMS for trial in identical]),
        "identical: `same`": _count([trial["verdict"] == "same" for trial in identical]),
        "identical: median error": _percent([abs(trial["ratio"] - 1) for trial in identical]),
        "slowdown: found": _count([trial["verdict"] == "slower" for trial in slowdown]),
        "slowdown: median error": _percent(errors),
        "slowdown: median and longest time": f"{median(seconds):.0f} s, {max(seconds):.0f} s"
        if seconds
        else "",
    }


def _pyperf(by_kind: dict) -> dict[str, str]:
    trials = by_kind["pyperf"]
    return {
        "identical: false alarms": _count([trial["identical"]["verdict"] in ALARMS for trial in trials]),
        "slowdown: found": _count([trial["slowdown"]["verdict"] == "slower" for trial in trials]),
        "slowdown: called faster": _count([trial["slowdown"]["verdict"] == "faster" for trial in trials]),
    }


def _stored(table: dict) -> list[Stored]:
    rounds = [
        Row.of(
            Record("cases", "", {}, number, probes=probes),
            StoredPoint(
                "", table["at"], BenchmarkResult("work", "", "hot_op", "cpu", {}, samples_ms=[time_ms])
            ),
        ).rounds[0]
        for number, (time_ms, probes) in enumerate(zip(table["medians_ms"], table["probes"], strict=True))
    ]
    return [Stored("cases", {}, "hot_op", {"case": "work", "status": "ok"}, rounds)]


def _tables(by_kind: dict) -> dict[str, str]:
    """Every table is a rerun of every other one of its condition."""
    reruns = [
        (first, second)
        for first, second in itertools.permutations(by_kind["table"], 2)
        if (first["workload"], first["neighbour"]) == (second["workload"], second["neighbour"])
    ]
    covered, errors = [], []
    for first, second in reruns:
        low, high = interval(first["medians_ms"])
        covered.append(low <= median(second["medians_ms"]) <= high)
        errors.append(abs(median(second["medians_ms"]) / median(first["medians_ms"]) - 1))
    rows = [compare_stored(_stored(a), _stored(b), THRESHOLD)[0] for a, b in reruns if a["at"] < b["at"]]
    return {
        "interval holds the rerun's median": _count(covered),
        "rerun's distance: median": _percent(errors),
        "90th percentile": _percent(errors, 0.9),
        "stored rounds: false alarms": _count([row.verdict in ALARMS for row in rows]),
        "stored rounds: machine moved": _count(["moved" in row.note for row in rows]),
    }


def report(trials: list[dict]) -> str:
    groups = {
        f"{workload}, {'neighbour' if neighbour else 'quiet'}": [
            trial for trial in trials if (trial["workload"], trial["neighbour"]) == (workload, neighbour)
        ]
        for workload, neighbour in itertools.product(EXTRA_STEPS, (False, True))
    } | {"all": trials}
    lines = []
    for title, figures in (("Live pairs", _live), ("pyperf compare_to", _pyperf), ("Tables", _tables)):
        rows = {}
        for name, members in groups.items():
            by_kind = defaultdict(list)
            for trial in members:
                by_kind[trial["kind"]].append(trial)
            rows[name] = figures(by_kind)
        table = [["condition", *rows["all"]], ["---"] * (1 + len(rows["all"]))]
        table += [[name, *cells.values()] for name, cells in rows.items()]
        lines += [f"## {title}", "", *(f"| {' | '.join(cells)} |" for cells in table), ""]
    return "\n".join(lines)
