"""Which interval belongs to which column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

OVER_ROUNDS = "95% interval over rounds"
OF_RATIO = "95% interval of the ratio to the pacer"
STANDARD_ERROR = "one standard error"
# A rate, the columns that may hold its count, and the factor from that count for each millisecond.
_RATES = {"gflops_per_s": (("flops",), 1e-6), "tokens_per_s": (("tokens", "batch_size", "context"), 1e3)}


@dataclass(frozen=True)
class Interval:
    """The ends are NaN for a row that has none, as after a single round."""

    low: pd.Series
    high: pd.Series
    meaning: str


def _has(rows: pd.DataFrame, *columns: str) -> bool:
    return all(column in rows and rows[column].dtype.kind in "iuf" for column in columns)


def _is_rate_of(rows: pd.DataFrame, column: str, time: str) -> bool:
    """By its numbers too: a peak, an estimate or a case's own rate has such a name, but not the interval."""
    if column.startswith("pct_of_peak"):
        return time == "median_ms"
    counts, factor = _RATES.get(column, ((column.removesuffix("_per_s"),), 1e3))
    own = rows[rows[column].notna()]
    return column.endswith("_per_s") and any(
        _has(rows, count) and np.allclose(own[column], own[count] / own[time] * factor, rtol=1e-3, atol=0)
        for count in counts
    )


def _follows(rows: pd.DataFrame, column: str) -> tuple[str, str, str, int, str] | None:
    """(the estimate that `column` is a power of, the ends of its interval, that power, their meaning)."""
    paced = ("relative", "relative_low", "relative_high")
    if _has(rows, *paced) and column in (
        "relative",
        "steady_ms",
        "steady_tokens_per_s",
        "steady_gflops_per_s",
    ):
        return *paced, -1 if column.endswith("_per_s") else 1, OF_RATIO
    if column == "ratio" and _has(rows, "ci_low", "ci_high"):
        return column, "ci_low", "ci_high", 1, "95% interval over pairs"
    time = next((name for name in ("median_ms", "latency_ms") if name in rows), "")
    if _has(rows, time, "ci_low_ms", "ci_high_ms"):
        if column in (time, "ms_per_token"):
            return time, "ci_low_ms", "ci_high_ms", 1, OVER_ROUNDS
        if _is_rate_of(rows, column, time):
            return time, "ci_low_ms", "ci_high_ms", -1, OVER_ROUNDS
    stem, _, unit = column.rpartition("_")
    for form in (f"{column}_END", f"{column}_ci_END", f"{stem}_END_{unit}"):
        low, high = (end.join(form.rsplit("END", 1)) for end in ("low", "high"))
        if _has(rows, low, high):
            return column, low, high, 1, f"from {low} to {high}"
    return None


def interval_of(rows: pd.DataFrame, column: str) -> Interval | None:
    """None for a column that never has one. An interval of no width, such as the pacer's, is no interval."""
    if not _has(rows, column):
        return None
    values = rows[column].astype(float)
    if follows := _follows(rows, column):
        estimate, *ends, power, meaning = follows
        low, high = (
            rows[end] if estimate == column else values * (rows[end] / rows[estimate]) ** power
            for end in ends[::power]
        )
    elif _has(rows, error := f"{column}_se"):
        low, high, meaning = values - rows[error], values + rows[error], STANDARD_ERROR
    else:
        return None
    known = (low < high) & np.isfinite(low + high + values)
    return Interval(low.where(known), high.where(known), meaning)


def is_an_end(column: str) -> bool:
    """Part of another column's interval, by its name."""
    return bool({"low", "high", "se"} & set(column.split("_")[1:]))
