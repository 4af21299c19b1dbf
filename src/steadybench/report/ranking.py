"""Which rows of a model table can be compared, and which of them lead. Plots and the report share it."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

SUBJECT = ["checkpoint", "engine", "dtype", "device"]
# Rounds taken at different times on a shared machine differ by this much for identical code.
CLOSE_RATIO = 1.10
# Single rounds of identical code can differ by most of this.
CLOSE_RATIO_WITHOUT_INTERVAL = 2.0

_TEXT = (*SUBJECT, "hardware", "status", "note", "flags", "type", "weights")
_NUMBERS = (
    *("median_ms", "ci_low_ms", "ci_high_ms", "context", "batch_size", "tokens_per_s", "val_loss"),
    *("kv_cache_mb", "kv_cache_allocated_mb", "weights_mb", "peak_memory_mb", "max_context"),
    *("flops", "bytes", "xla_flops"),
)


def completed(table: pd.DataFrame) -> pd.DataFrame:
    """A copy with every column that is read here, even if no point got far enough to fill it."""
    table = table.reindex(columns=list(dict.fromkeys([*table.columns, *_TEXT, *_NUMBERS])))
    texts = {name: table[name].astype(object).fillna("").astype(str) for name in _TEXT}
    numbers = {name: pd.to_numeric(table[name], errors="coerce").astype(float) for name in _NUMBERS}
    return table.assign(**texts, **numbers).reset_index(drop=True)


def timed(table: pd.DataFrame) -> pd.DataFrame:
    table = completed(table)
    return table[(table["status"] == "ok") & table["median_ms"].notna()]


def natural(name: str) -> list[Any]:
    """A sort key that puts `run2` before `run10`."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"([0-9]+)", name)]


def by_subject(table: pd.DataFrame) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """The rows of each checkpoint, engine, dtype, device and hardware.

    A row that never reached a machine has no hardware, and counts for all that the other rows have.
    """
    for key, rows in table.groupby(SUBJECT, sort=False):
        for hardware in [name for name in rows["hardware"].unique() if name] or [""]:
            names = dict(zip(SUBJECT, key, strict=True)) | {"hardware": hardware}
            yield names, rows[rows["hardware"].isin([hardware, ""])]


def entry_names(rows: pd.DataFrame) -> "pd.Series[str]":
    """Each row's checkpoint, with its engine and dtype where `rows` has several."""
    varied = [column for column in ("engine", "dtype") if rows[column].nunique() > 1]
    names = rows["checkpoint"]
    for column in varied:
        names = names + ", " + rows[column]
    return names


def marked(names: "pd.Series[str]", rows: pd.DataFrame) -> "pd.Series[str]":
    """With a dagger after each name whose weights are random."""
    return names.where(rows["weights"] != "random", names + " †")


def at_shared(rows: pd.DataFrame, parameter: str = "context") -> pd.DataFrame:
    """The rows with the value of `parameter` that most subjects have; of several such, the largest."""
    counts = rows.drop_duplicates([*SUBJECT, "hardware", parameter])[parameter].value_counts()
    return rows[rows[parameter] == counts[counts == counts.max()].index.max()]


def cache_kb_per_token(rows: pd.DataFrame) -> "pd.Series[float]":
    """Rounded, so that equal caches compare equal after a trip through a CSV file."""
    return (rows["kv_cache_mb"] * 1e3 / rows["context"] / rows["batch_size"].fillna(1)).round(6)


def pareto_front(rows: pd.DataFrame, cost: str) -> pd.DataFrame:
    """The rows that no other beats in `val_loss` or `cost` without losing in the other, cheapest first."""
    rows = rows.dropna(subset=["val_loss", cost]).sort_values([cost, "val_loss"])
    distinct = rows.drop_duplicates([cost, "val_loss"])
    best = distinct[~(distinct["val_loss"] >= distinct["val_loss"].cummin().shift())]
    pairs = set(zip(best[cost], best["val_loss"], strict=True))
    return rows.loc[[pair in pairs for pair in zip(rows[cost], rows["val_loss"], strict=True)]]


def too_close(first: Any, second: Any) -> bool:
    """Whether stored rounds cannot say which of two rows does its work sooner. Both need `cost`, the time
    per unit of work."""
    ahead, behind = sorted((first, second), key=lambda row: row["cost"])
    worst = ahead["cost"] * ahead["ci_high_ms"] / ahead["median_ms"]
    best = behind["cost"] * behind["ci_low_ms"] / behind["median_ms"]
    if pd.isna(worst) or pd.isna(best):
        return bool(behind["cost"] < CLOSE_RATIO_WITHOUT_INTERVAL * ahead["cost"])
    return bool(behind["cost"] < CLOSE_RATIO * ahead["cost"] or worst >= best)
