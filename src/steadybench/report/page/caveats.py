"""What a reader should know before trusting the figures: failures, doubts, and the machines."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from steadybench.files.text import leaves
from steadybench.plugin.kinds import Suite
from steadybench.report.frames import device_names, measured
from steadybench.report.limits import BUSY_FLAG, is_peak
from steadybench.report.paced import RATIO_COLUMNS
from steadybench.report.page.guides import FLAGS, Guide, rounds_keys
from steadybench.report.ratios import IMPRECISE, UNPACED

_TEXTS = ("device", "hardware", "status", "note", "flags", "measured_at", "checked", "relative_to")
_TIMES = ("median_ms", "ci_low_ms", "ci_high_ms", *RATIO_COLUMNS)
MAX_LISTED_POINTS = 6
_DOUBTS = FLAGS | {
    "one round": "The median has no interval.",
    "one pair": "The ratio to the pacer has no interval.",
    "unchecked": "The output was not compared with a reference.",
}
# What helps, where anything does. `{rounds}` is the setting that gives the rows in question more rounds.
_ADVICE = {
    "noisy": ("Close other programs.", "To narrow the interval, raise {rounds}."),
    "contended": ("Close other programs.",),
    "one round": ("Set {rounds} to 3 or more.",),
    **dict.fromkeys((IMPRECISE, "one pair"), ("Raise `pacing_budget_s`.",)),
    BUSY_FLAG: ("Run again with `-R calibration`.",),
}
_LISTED = {
    "table": "The table that has the row.",
    "subject": "What was loaded.",
    "point": "Its parameters.",
    "points": "How many points ended this way.",
    "where": "Their tables and, if they are few, their parameters.",
    "cause": "Why.",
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
    found = found.astype(dict.fromkeys(_TIMES, float) | dict.fromkeys(_TEXTS, str))
    found["place"] = device_names(found)
    return found.assign(device=found["place"]) if len(set(found["hardware"]) - {""}) > 1 else found


def _causes(points: pd.DataFrame, failed: bool) -> pd.DataFrame:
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


def lists(points: pd.DataFrame) -> list[tuple[Guide, pd.DataFrame]]:
    """The failed, the skipped and the flagged points of all tables."""
    flagged = points.loc[points["flags"] != "", ["table", "subject", "point", "device", *_TIMES, "flags"]]
    causes = Guide("", columns=_LISTED, figures=("cause",), naming=("subject",))
    return [
        (replace(causes, table="failures"), _causes(points, failed=True)),
        (replace(causes, table="skips"), _causes(points, failed=False)),
        (Guide("flagged", columns=_LISTED, naming=("subject", "table", "point")), flagged),
    ]


def warnings(points: pd.DataFrame, guides: Mapping[str, Guide]) -> list[tuple[str, int, str]]:
    """Each doubt, the number of points that have it, and what it means and what would help those points."""
    timed, tables = measured(points), defaultdict(list)
    for table, flags in zip(points["table"], points["flags"], strict=True):
        for flag in flags.split():
            tables[flag].append(table)
    for doubt, has_it in {
        "one round": timed["ci_low_ms"].isna() & ~timed["peak"].astype(bool),
        "one pair": timed["relative"].notna() & timed["relative_low"].isna(),
        "unchecked": timed["checked"] == "False",
    }.items():
        tables[doubt] += list(timed.loc[has_it, "table"])
    found = []
    for doubt, own in sorted(tables.items(), key=lambda pair: -len(pair[1])):
        rounds = rounds_keys(guides[table] for table in own)
        advice = (text.format(rounds=rounds) for text in _ADVICE.get(doubt, ()) if rounds or "{" not in text)
        where = f"In {', '.join(dict.fromkeys(own))}."
        found += [(doubt, len(own), " ".join([_DOUBTS.get(doubt, ""), where, *advice]))] if own else []
    return found


def can_remeasure(points: pd.DataFrame) -> bool:
    """A point that could not be paced would only be timed alone again."""
    return any(set(flags.split()) - {UNPACED} for flags in points["flags"])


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
