"""The lines with which a run that profiled something ends."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from steadybench.files.terminal import shortened
from steadybench.report.units import duration

MAX_POINTS, MAX_PARTS = 3, 6
MAX_NAME_COLUMNS = 60
Cells = Mapping[str, Any]


def titles(rows: Sequence[Cells]) -> list[str]:
    """Each row's point, with its subject, mode and device where those vary."""
    varied = [
        key for key in ("subject", "mode", "device", "hardware") if len({row.get(key) for row in rows}) > 1
    ]
    return [" ".join(str(row[key]) for key in ("case", "params", *varied) if row.get(key)) for row in rows]


def by_point(rows: Sequence[Cells]) -> dict[str, list[Cells]]:
    timed, found = [row for row in rows if row["status"] == "ok"], defaultdict(list)
    for title, row in zip(titles(timed), timed, strict=True):
        found[title].append(row)
    return found


def lines(tables: Mapping[str, Sequence[Cells]], bench: bool) -> Iterator[str]:
    (rows,) = tables.values()
    points = by_point(rows)
    for title, parts in list(points.items())[:MAX_POINTS]:
        flags = parts[0].get("flags")
        yield f"Own times in one call of {title}{f' ({flags})' * bool(flags)}:"
        for part in parts[:MAX_PARTS]:
            figures = f"{duration(float(part['own_ms'])):>9} {float(part['share_pct']):4.0f}%"
            remarks = "; ".join(filter(None, [part["where"], *part["operations"].split(", ")[:1]]))
            yield f"{figures}  {shortened(part['name'], MAX_NAME_COLUMNS)}{f' ({remarks})' * bool(remarks)}"
        yield from [f"Note: {parts[0]['note']}."] if parts[0]["note"] else []
        yield ""
    if points:
        more = f"All {len(points)} points are" if len(points) > MAX_POINTS else "All of it is"
        yield f"{more} in results/profile.csv and results/profile_flamegraph.svg."
