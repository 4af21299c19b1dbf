"""The time to rank a row by.

A paced row took turns with a pacer. Its ratio to the pacer does not move with the machine, as its median does.
"""

import numpy as np
import pandas as pd

from steadybench.report import frames

RATIO_COLUMNS = ("relative", "relative_low", "relative_high")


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
