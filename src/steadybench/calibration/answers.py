"""How near each table's rows come to the calibrated peaks."""

from collections.abc import Iterator

from steadybench.report.limits import OVER_PEAK_PCT
from steadybench.report.page.answers import Answer, Line, Tables
from steadybench.report.page.grids import figure


def answers(tables: Tables) -> Iterator[Answer]:
    lines = []
    for name, table in tables.items():
        if "binding_limit" in table and len(
            rows := table[table["binding_limit"].astype(object).fillna("") != ""]
        ):
            shares = rows[["pct_of_peak_compute", "pct_of_peak_bandwidth"]].max(axis=1)
            span = " to ".join(dict.fromkeys(f"{figure(end, 2)}%" for end in (shares.min(), shares.max())))
            detail = f"{span}. Usual limit: {rows['binding_limit'].mode()[0]}."
            if faults := int((shares > OVER_PEAK_PCT).sum()):
                detail += f" Measuring faults, over the peak: {faults:,}."
            lines.append(Line("", name, detail))
    yield Answer("Distance to the limit", lines, "Each row's share of the calibrated peak that binds it.")
