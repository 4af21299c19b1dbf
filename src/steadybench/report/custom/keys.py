"""Which of a table's columns name its rows, and which hold its figures."""

import re
from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from steadybench.records.varied import VARIED, keys_in
from steadybench.report.custom.headings import words_and_unit
from steadybench.report.custom.intervals import interval_of, is_an_end

PLACES = ("hardware", "results")
OUTCOMES = ("status", "note", "flags", "measured_at", "verdict")
MAX_PARAMETERS = 2  # with more, a case's `params` names a row better than a column for each
MAX_FIGURES = 6
PARTS = ("attention_ms", "feed_forward_ms", "head_ms", "rest_ms")  # of a step
# What a table is mostly read for, the most telling first.
_HEADLINES = (
    *("ratio", "verdict", "peak_gflops_per_s", "peak_gb_per_s", "users", "requests_per_s", "ttft_ms"),
    *(
        "request_ms",
        "median_ms",
        "tokens_per_s",
        "batch_size",
        "latency_ms",
        r"tps_\d+",
        "prefill_ms",
        "relative",
    ),
    *("gflops_per_s", "perplexity", "bits_per_byte", "kl", "top1", "peak_memory_mb"),
)


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def is_whole(column: pd.Series) -> bool:
    return is_number(column) and bool((column.dropna() % 1 == 0).all())


def filled(column: pd.Series) -> pd.Series:
    return column.notna() if is_number(column) else column != ""


def count(rows: pd.DataFrame, columns: Iterable[str]) -> int:
    """Of the combinations that occur."""
    names = list(dict.fromkeys(columns))
    return len(rows[names].drop_duplicates()) if names else 1


def telling(rows: pd.DataFrame, candidates: Iterable[str], given: Sequence[str] = ()) -> list[str]:
    """Those of `candidates` that each tell apart rows which `given` and the earlier ones do not."""
    found: list[str] = []
    apart = count(rows, given)
    for name in candidates:
        if apart < len(rows) and (more := count(rows, [*given, *found, name])) > apart:
            found, apart = [*found, name], more
    return found


def swept(rows: pd.DataFrame) -> list[str]:
    """The keys that a sweep of architectures varies."""
    return [name for name in keys_in(rows.get(VARIED, ())) if name in rows]


def parameters(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name.startswith("param_")]


def _may_name(rows: pd.DataFrame, name: str) -> bool:
    column = rows[name]
    if name in OUTCOMES or is_an_end(name) or interval_of(rows, name):
        return False
    is_count = is_whole(column) and not words_and_unit(name)[1]
    return not is_number(column) or is_count or 2 * column.nunique() <= column.count()


def keys_of(rows: pd.DataFrame, known: Collection[str]) -> list[str]:
    """The most telling first. `known` are the columns that name rows in some suite.

    In our tables they stand before `status`. After it, a `batch_size` is an answer. In anyone's table, text and
    then counts join them until no two rows are alike.
    """
    names = list(rows)
    before = names[: names.index("status")] if "status" in names else names
    own = [name for name in before if name in ("case", "device", *known) and name != "params"]
    keys = own + [name for name in PLACES if name in rows]
    if varied := swept(rows):
        keys = varied + keys if filled(rows[VARIED]).all() else keys + varied
    each = parameters(rows)
    if "params" in before and not is_number(rows["params"]):
        each = [*each, "params"] if len(each) <= MAX_PARAMETERS else ["params", *each]
    keys = list(dict.fromkeys(keys + each))
    if count(rows, keys) < len(rows):
        numbers = [name for name in names if is_number(rows[name]) and not is_an_end(name)]
        others = [name for name in names if name not in (*keys, *numbers[-1:]) and _may_name(rows, name)]
        # One that differs in every row, as a date does, would hide the sweep behind it.
        last = {name for name in others if name != names[0] and rows[name].is_unique}
        others.sort(key=lambda name: (name not in before, name in last, name in numbers))
        keys += telling(rows, others, keys)
    return keys


def _steady(rows: pd.DataFrame, name: str) -> str:
    """Paced rows are ranked by their steady figures."""
    other = "steady_ms" if name == "median_ms" else f"steady_{name}"
    is_paced = other in rows and filled(rows[other])[filled(rows[name])].all()
    return other if is_paced else name


def parts(rows: pd.DataFrame) -> list[str]:
    """Empty unless the table splits a step."""
    is_split = all(name in rows and is_number(rows[name]) and rows[name].notna().any() for name in PARTS)
    return [_steady(rows, name) for name in PARTS if is_split]


def headline(rows: pd.DataFrame, taken: Collection[str]) -> list[str]:
    """The figures to show unless the user names others."""
    free = [name for name in rows if name not in taken and filled(rows[name]).any()]
    if "status" in rows:
        found = [
            _steady(rows, name) for pattern in _HEADLINES for name in free if re.fullmatch(pattern, name)
        ]
        # If every point failed, there is still a column to say so in.
        found = found or [name for name in ("median_ms",) if name in rows]
        if found:
            return found[:MAX_FIGURES]
    numbers = [name for name in free if is_number(rows[name]) and not is_an_end(name)]
    return numbers or free or [name for name in ("status",) if name in rows]
