"""What the page opens with: what was measured, and how far to trust it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from steadybench.plugin.kinds import Suite
from steadybench.report import frames
from steadybench.report.page.answers import listed
from steadybench.report.page.guides import Guide, literal
from steadybench.report.units import figure


def counts(points: pd.DataFrame) -> dict[str, Any]:
    ok = points[points["status"] == "ok"]
    skipped = int((points["status"] == "skipped").sum())
    dates = sorted({date[:10] for date in points["measured_at"] if date})
    return {
        **{"measured": len(ok), "skipped": skipped, "failed": len(points) - len(ok) - skipped},
        "flagged": int((points["flags"] != "").sum()),
        "dates": " to ".join(dict.fromkeys(dates[:1] + dates[-1:])),
        "places": list(dict.fromkeys(ok["place"])),
    }


def _span(rows: pd.DataFrame, columns: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Each column with the values that it takes."""
    found = []
    for name in (name for name in columns if name in rows):
        values = [value for value in rows[name].dropna().unique() if value != ""]
        if values and rows[name].dtype.kind in "iuf":
            found.append((name, " to ".join(dict.fromkeys(figure(float(end(values))) for end in (min, max)))))
        elif values:
            found.append((name, listed(list(map(str, values)))))
    return tuple(found)


def measured(
    tables: Mapping[str, pd.DataFrame], suites: Sequence[Suite], guides: Mapping[str, Guide]
) -> dict[tuple[tuple[str, str], ...], list[dict[str, Any]]]:
    """The suites that measured something, under the subjects that they share."""
    derived = {table.name for suite in suites for table in suite.tables}
    declared = {suite.name: (suite.naming, suite.parameters) for suite in suites}
    found = defaultdict(list)
    for name, table in tables.items():
        if name not in derived and "status" in table and len(rows := table[table["status"] == "ok"]):
            naming, parameters = declared.get(name, (("case",), ()))
            own = {"name": name, "about": guides[name].about, "points": len(rows)}
            found[_span(rows, naming)].append(own | {"span": _span(rows, parameters)})
    return found


def _width(rows: pd.DataFrame, low: str, high: str) -> str:
    """Of the rows' intervals, as the factor from the middle to an end."""
    factors = np.sqrt(rows[high].astype(float) / rows[low].astype(float))

    def words(factor: float) -> str:
        return (
            f"±{figure(float(f'{100 * (factor - 1):.2g}'), 2)}%"
            if factor < 1.5
            else f"a factor of {factor:,.1f}"
        )

    usual, worst = words(factors.median()), words(factors.max())
    return f"{usual} for a typical point" + f", and {worst} at worst" * (worst != usual)


def _points(count: int) -> str:
    return f"{count:,} point{'s' * (count != 1)}"


def _intervals(timed: pd.DataFrame) -> Iterator[str]:
    paced = timed[timed["relative"].notna()]
    alone = timed[timed["relative"].isna()]
    if len(paced):
        pacers = literal("; ".join(paced["relative_to"].unique()))
        yield (
            f"{_points(len(paced))} took turns with a pacer: {pacers}. Their times "
            "and rates move with the machine, by 10% or so, and have no brackets in the answers. Their ratios stay."
        )
    if len(ratios := paced[paced["relative_high"] > paced["relative_low"]]):
        yield (
            f"Rank by the ratios. Their 95% interval is {_width(ratios, 'relative_low', 'relative_high')}. "
            "Brackets after a ratio hold it."
        )
    if len(ranged := alone[alone["ci_low_ms"] > 0]):
        yield (
            f"For {_points(len(ranged))} timed alone, the 95% interval over rounds is "
            f"{_width(ranged, 'ci_low_ms', 'ci_high_ms')}. Brackets after a time or a rate hold it; a rerun often "
            "falls outside it."
        )
    if len(single := alone[alone["ci_low_ms"].isna()]):
        yield (
            f"There is no interval for {_points(len(single))} of {', '.join(single['table'].unique())}, measured "
            "in one round. Single rounds of the same code can differ by up to a factor of 2."
        )


def trust(points: pd.DataFrame, guides: Sequence[Guide]) -> list[str]:
    """Sentences, each from the rows themselves."""
    timed = frames.measured(points)
    timed = timed[~timed["peak"].astype(bool)]
    checked, found = int((timed["checked"] == "True").sum()), []
    if len(timed):
        share = (
            "every timed point" if checked == len(timed) else f"{checked:,} of {len(timed):,} timed points"
        )
        found += [f"The output of {share} was checked. A point that fails its check gets no time."]
    found += _intervals(timed)
    if timed["place"].nunique() > 1:
        found += ["Each device is ranked apart: no pacer links two devices."]
    return [*found, *dict.fromkeys(guide.caveat for guide in guides if guide.caveat)]
