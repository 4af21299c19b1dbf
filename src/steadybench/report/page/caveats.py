"""What a reader should know before trusting the figures: failures, doubts, and the machines."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from steadybench.files.text import leaves
from steadybench.measure.case import LESS_WORK, UNFINISHED
from steadybench.plugin.kinds import Suite
from steadybench.report.frames import device_names, measured
from steadybench.report.limits import BUSY_FLAG, OVER_PEAK_FLAG, OVER_PEAK_PCT, is_peak
from steadybench.report.paced import RATIO_COLUMNS
from steadybench.stats.rounds import DRIFT_LIMIT, NOISY_SPREAD, ROUND_RANGE_LIMIT

_TEXTS = ("device", "hardware", "status", "note", "flags", "measured_at", "checked")
_TIMES = ("median_ms", "ci_low_ms", "ci_high_ms", *RATIO_COLUMNS)
MAX_LISTED_POINTS = 6
FLAG_MEANINGS = {
    "noisy": f"Samples spread by over {NOISY_SPREAD:.0%}, or rounds differ by over {ROUND_RANGE_LIMIT - 1:.0%}. "
    "Close other programs, or raise `rounds`.",
    "drifting": f"The time moved by over {DRIFT_LIMIT:.0%} within a round, as when a machine heats up.",
    "machine_moved": f"The fixed probes differed by over {ROUND_RANGE_LIMIT - 1:.0%} between rounds, so the "
    "machine itself changed speed.",
    "contended": "Other programs kept the worker waiting for its cores.",
    "imprecise": "The interval of the ratio to the pacer was still wider than `precision` when the job's budget "
    "was spent.",
    "unpaced": "Timed alone, not in turns with the pacer; the row's `note` says why. It is ranked by its median, "
    "which moves with the machine.",
    "shared_gpu": "Another process was using the GPU.",
    LESS_WORK: "The timed calls do far less than the first, as when a function is memoised; the row's `note` says why.",
    UNFINISHED: "The call returns a lazy or running object, whose work is not in the time.",
    OVER_PEAK_FLAG: f"Over {OVER_PEAK_PCT:.0f}% of the calibrated peak, which is a measuring fault: the work is "
    "overcounted or was optimised away, or the machine was busy during calibration.",
    BUSY_FLAG: "Other programs had the cores during calibration, so the shares of the peak may be too high. "
    "Run again with `-R calibration`.",
    "one round": "There is no interval. Set `rounds` to 3 or more.",
    "one pair": "The ratio to the pacer has no interval.",
    "unchecked": "The output was not compared with a reference.",
}


def _word(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if pd.isna(value) else str(value)


def parameters(row: Mapping[str, Any], columns: Sequence[str]) -> str:
    words = {name: _word(row[name]) for name in columns if name in row}
    return ", ".join(
        word if isinstance(row[name], str) else f"{name} {word}" for name, word in words.items() if word
    )


def all_points(tables: Mapping[str, pd.DataFrame], suites: Sequence[Suite]) -> pd.DataFrame:
    """The rows of every suite, in the same few columns. A derived table's would only repeat them."""
    derived = {table.name for suite in suites for table in suite.tables}
    declared = {suite.name: (suite.naming, suite.parameters) for suite in suites}
    points = []
    for name, table in tables.items():
        if name in derived or "status" not in table:
            continue
        naming, varied = declared.get(name, ((), ("mode", "params")))
        split = naming.index("dtype") if "dtype" in naming else len(naming)
        naming = (*naming[:split], "case", *naming[split:])
        for row in table.to_dict("records"):
            names = (_word(row.get(key)) for key in naming if (key, row.get(key)) != ("case", name))
            subject = ", ".join(dict.fromkeys(filter(None, names)))
            points.append(
                {"table": name, "subject": subject, "point": parameters(row, varied), "peak": is_peak(row)}
                | {column: _word(row.get(column)) for column in _TEXTS}
                | {column: row.get(column) for column in _TIMES}
            )
    found = pd.DataFrame(points, columns=["table", "subject", "point", "peak", *_TEXTS, *_TIMES])
    several = len(set(found["hardware"]) - {""}) > 1
    return found.assign(device=device_names(found)) if several else found


def overview(points: pd.DataFrame) -> dict[str, Any]:
    ok, skipped = (int((points["status"] == status).sum()) for status in ("ok", "skipped"))
    dates = sorted({date[:10] for date in points["measured_at"] if date})
    return {
        **{"measured": ok, "skipped": skipped, "failed": len(points) - ok - skipped},
        "flagged": len(flagged(points)),
        "dates": " to ".join(dict.fromkeys(dates[:1] + dates[-1:])),
    }


def causes(points: pd.DataFrame, failed: bool) -> pd.DataFrame:
    """A row for each subject and cause, among the points that failed or else among those skipped."""
    skipped = points["status"] == "skipped"
    chosen = points[~skipped & (points["status"] != "ok") if failed else skipped]
    keys = ["status", "subject", "device", "note"]
    rows = []
    for key, own in chosen.groupby(keys, sort=False):
        where = own["table"].unique()
        if len(own) <= MAX_LISTED_POINTS:
            where = (own["table"] + ": " + own["point"]).str.removesuffix(": ")
        rows.append(dict(zip(keys, key, strict=True)) | {"points": len(own), "where": "; ".join(where)})
    table = pd.DataFrame(rows, columns=["status", "subject", "device", "points", "where", "note"])
    return table.rename(columns={"note": "cause"})


def flagged(points: pd.DataFrame) -> pd.DataFrame:
    return points.loc[points["flags"] != "", ["table", "subject", "point", "device", *_TIMES, "flags"]]


def warnings(points: pd.DataFrame) -> list[tuple[str, int, str]]:
    """Each doubt, the number of points that have it, and what it means."""
    timed = measured(points)
    counts = Counter(flag for flags in points["flags"] for flag in flags.split())
    counts["one round"] = int((timed["ci_low_ms"].isna() & ~timed["peak"]).sum())
    counts["one pair"] = int((timed["relative"].notna() & timed["relative_low"].isna()).sum())
    counts["unchecked"] = int((timed["checked"] == "False").sum())
    return [(flag, count, FLAG_MEANINGS.get(flag, "")) for flag, count in counts.most_common() if count]


def _labelled(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for (*above, name), value in leaves(values):
        if value != []:
            prefix = (
                f"{above[-1]} " if above and above[-1] not in ("hardware", "libraries", "variables") else ""
            )
            yield f"{prefix}{name}", ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def machines(environments: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """One description for each hardware. Where its jobs differed, as in a version, it lists every value."""
    found: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for environment in environments:
        for name, value in _labelled(environment):
            found[repr(sorted(_labelled(environment.get("hardware") or {})))][name][value] = None
    return [{name: "; ".join(values) for name, values in machine.items()} for machine in found.values()]
