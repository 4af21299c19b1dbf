"""Which rows of a model table can be compared, and which of them lead. Plots and answers share it."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from steadybench.report import frames, paced

SUBJECT = ["checkpoint", "engine", "dtype", "device"]
_TEXTS = (*SUBJECT, "type", "weights")
_NUMBERS = (
    *("context", "batch_size", "tokens_per_s", "val_loss", "max_context", "xla_flops"),
    *("kv_cache_mb", "kv_cache_allocated_mb", "weights_mb", "peak_memory_mb"),
)


def completed(table: pd.DataFrame | None) -> pd.DataFrame:
    """`paced.ranked`, with the models' columns and `rank_tokens_per_s`, the rate at `rank_ms`."""
    rows = paced.ranked(frames.completed(table, _TEXTS, _NUMBERS))
    scale = (rows["median_ms"] / rows["rank_ms"]).where(rows["paced"], 1.0)
    return rows.assign(rank_tokens_per_s=rows["tokens_per_s"] * scale)


def timed(table: pd.DataFrame | None) -> pd.DataFrame:
    return frames.measured(completed(table))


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


def named(rows: pd.DataFrame) -> pd.DataFrame:
    """With the column `name`, which ends in a dagger where the weights are random."""
    names = entry_names(rows)
    return rows.assign(name=names.where(rows["weights"] != "random", names + " †"))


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
