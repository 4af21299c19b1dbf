"""The time to rank a row by, and whether two rows can be told apart.

A paced row took turns with a pacer. Its ratio to the pacer does not move with the machine, as its median does.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from steadybench.report import frames

RATIO_COLUMNS = ("relative", "relative_low", "relative_high")
# Rounds taken at different times on a shared machine differ by this much for identical code.
CLOSE_RATIO = 1.10
# Single rounds of identical code can differ by most of this.
CLOSE_RATIO_WITHOUT_INTERVAL = 2.0
Row = Mapping[Any, Any]


def ranked(table: pd.DataFrame | None) -> pd.DataFrame:
    """A `frames.completed` copy with `paced`, and the time to rank by: `rank_ms`, `rank_low_ms`, `rank_high_ms`.

    A paced row has its steady time, and its ratio's interval scaled to that, which holds only against rows of
    the same point and pacer. Any other has its median, and the interval over rounds.
    """
    rows = frames.completed(table, ["relative_to"], [*RATIO_COLUMNS, "steady_ms", "curve_error_pct"])
    paced = (rows["status"] == "ok") & (rows["relative"] > 0) & (rows["steady_ms"] > 0)
    pacer_ms = rows["steady_ms"] / rows["relative"]
    return rows.assign(
        paced=paced,
        rank_ms=rows["steady_ms"].where(paced, rows["median_ms"]),
        rank_low_ms=(pacer_ms * rows["relative_low"]).where(paced, rows["ci_low_ms"]),
        rank_high_ms=(pacer_ms * rows["relative_high"]).where(paced, rows["ci_high_ms"]),
    )


def loosely(rows: pd.DataFrame) -> pd.DataFrame:
    """`ranked` rows whose intervals also span those over rounds, to compare with rows of no common pacer."""
    return rows.assign(
        rank_low_ms=np.minimum(rows["rank_low_ms"], rows["ci_low_ms"]),
        rank_high_ms=np.maximum(rows["rank_high_ms"], rows["ci_high_ms"]),
    )


def usual_pacer(rows: pd.DataFrame) -> str:
    """The one that most of the `ranked` rows have, or "" if none is paced."""
    pacers = rows.loc[rows["paced"], "relative_to"]
    return str(pacers.mode().iloc[0]) if len(pacers) else ""


def lead_interval(ahead: Row, behind: Row, lead: float) -> tuple[float, float] | None:
    """The 95% interval of `lead`, which is how many times as fast `ahead` is, if a common pacer gives one.

    The rows are `ranked`. Their ratios come from separate pairs, so the errors add in quadrature. If their
    `point` cells differ, so do the errors of the pacer's curve.
    """
    both = (ahead, behind)
    if not all(row["paced"] for row in both):
        return None
    if any(ahead[column] != behind[column] for column in ("relative_to", "device", "hardware")):
        return None
    is_one_point = ahead.get("point") == behind.get("point")
    curve = [] if is_one_point else [math.log1p(row["curve_error_pct"] / 100) for row in both]

    def error(row: Row, end: str) -> float:
        return math.log(row[end] / row["relative"])

    below = math.hypot(error(ahead, "relative_high"), error(behind, "relative_low"), *curve)
    above = math.hypot(error(ahead, "relative_low"), error(behind, "relative_high"), *curve)
    return None if math.isnan(below + above) else (lead / math.exp(below), lead * math.exp(above))


def is_close(ahead: Row, behind: Row, lead: float) -> bool:
    """Whether the evidence cannot say which of two `ranked` rows does its work sooner."""
    if interval := lead_interval(ahead, behind, lead):
        return interval[0] <= 1
    worst = np.maximum(ahead["rank_high_ms"], ahead["ci_high_ms"]) / ahead["rank_ms"]
    best = np.minimum(behind["rank_low_ms"], behind["ci_low_ms"]) / behind["rank_ms"]
    if math.isnan(worst + best):
        return lead < CLOSE_RATIO_WITHOUT_INTERVAL
    return bool(lead < CLOSE_RATIO or worst >= lead * best)
