"""Which rows of a model table can be compared, and which of them lead. Plots and answers share it."""

from collections.abc import Iterator, Mapping

import pandas as pd

from steadybench.models import tradeoff
from steadybench.models.standings import SUITES, Entry, by_place
from steadybench.report import frames, paced
from steadybench.report.formats import with_format

SUBJECT = ["checkpoint", "engine", "dtype", "settings", "device"]
_TEXTS = (*SUBJECT, "type", "weights", "format")
_NUMBERS = (
    *("context", "batch_size", "tokens_per_s", "val_loss", "max_context", "xla_flops"),
    *("kv_cache_mb", "kv_cache_allocated_mb", "weights_mb", "peak_memory_mb", "bits_per_weight"),
)


def completed(table: pd.DataFrame | None) -> pd.DataFrame:
    """`paced.ranked`, with the models' columns and `rank_tokens_per_s`, the rate at `rank_ms`."""
    rows = paced.ranked(frames.completed(table, _TEXTS, _NUMBERS))
    scale = (rows["median_ms"] / rows["rank_ms"]).where(rows["paced"], 1.0)
    return rows.assign(rank_tokens_per_s=rows["tokens_per_s"] * scale)


def timed(table: pd.DataFrame | None) -> pd.DataFrame:
    return frames.measured(completed(table))


def tradeoffs(tables: Mapping[str, pd.DataFrame | None]) -> list[tradeoff.Tradeoff]:
    """One for each device and hardware that has a score. `tables` are the model suites', by name."""
    if not len(pd.DataFrame(tables.get(tradeoff.QUALITY))):
        return []
    entries = [
        Entry(suite, {str(name): "" if pd.isna(value) else str(value) for name, value in row.items()})
        for suite in (*SUITES, tradeoff.QUALITY)
        for row in pd.DataFrame(tables.get(suite)).to_dict("records")
    ]
    return list(filter(None, map(tradeoff.weighed, by_place(entries))))


def by_subject(table: pd.DataFrame) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """The rows of each checkpoint, engine, dtype, choice of settings, device and hardware.

    A row that never reached a machine has no hardware, and counts for all that the other rows have.
    """
    for key, rows in table.groupby(SUBJECT, sort=False):
        for hardware in [name for name in rows["hardware"].unique() if name] or [""]:
            names = dict(zip(SUBJECT, key, strict=True)) | {"hardware": hardware}
            yield names, rows[rows["hardware"].isin([hardware, ""])]


def name_parts(rows: pd.DataFrame) -> pd.DataFrame:
    """The texts that a row's name is made of. A format stands for its dtype, unless two dtypes give it."""
    parts = rows[["checkpoint", "engine", "dtype", "settings"]]
    full = list(map(with_format, rows["dtype"], rows["format"]))
    short = parts.assign(
        dtype=rows["dtype"].where(rows["dtype"] == pd.Series(full, rows.index), rows["format"])
    )
    return short if len(short.drop_duplicates()) == len(parts.drop_duplicates()) else parts.assign(dtype=full)


def naming(rows: pd.DataFrame) -> list[str]:
    """The parts that tell `rows` apart. One checkpoint in several variants is left to the title."""
    parts = name_parts(rows)
    varied = [column for column in parts if parts[column].nunique() > 1]
    # Settings alone may be empty, and leave a row without a name.
    return varied if set(varied) - {"settings"} else ["checkpoint", *varied]


def entry_names(rows: pd.DataFrame) -> "pd.Series[str]":
    parts = name_parts(rows)[naming(rows)].itertuples(index=False)
    return pd.Series([", ".join(filter(None, own)) for own in parts], rows.index, dtype=str)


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
    sizes = rows["kv_cache_mb"] * 1e3 / rows["context"] / rows["batch_size"].fillna(1)
    if "cache_kb_per_token" in rows:  # given where a window bounds the cache
        sizes = rows["cache_kb_per_token"].astype(float).fillna(sizes)
    return sizes.round(6)


def by_cache(rows: pd.DataFrame) -> pd.DataFrame:
    """`named` rows with `kb_per_token`, one for each name. Engines count as one where they agree on every size."""
    rows = rows.dropna(subset=["kv_cache_mb"]).sort_values("context", kind="stable")
    rows = rows.assign(kb_per_token=cache_kb_per_token(rows))
    sizes = rows.drop_duplicates(SUBJECT).groupby(["checkpoint", "dtype", "settings"])["kb_per_token"]
    return named(rows if (sizes.nunique() > 1).any() else rows.assign(engine="", format="")).drop_duplicates(
        "name"
    )


def pareto_front(rows: pd.DataFrame, cost: str, loss: str = "val_loss") -> pd.DataFrame:
    """The rows that no other beats in `loss` or `cost` without losing in the other, cheapest first."""
    rows = rows.dropna(subset=[loss, cost]).sort_values([cost, loss])
    distinct = rows.drop_duplicates([cost, loss])
    best = distinct[~(distinct[loss] >= distinct[loss].cummin().shift())]
    pairs = set(zip(best[cost], best[loss], strict=True))
    return rows.loc[[pair in pairs for pair in zip(rows[cost], rows[loss], strict=True)]]
