"""The rows of any suite's table, in a shape that plots and answers can rely on."""

from collections.abc import Iterator, Sequence

import pandas as pd

_TEXTS = ("device", "hardware", "dtype", "status", "note", "flags")
_NUMBERS = ("median_ms", "ci_low_ms", "ci_high_ms", "flops", "bytes")


def completed(
    table: pd.DataFrame | None, texts: Sequence[str] = (), numbers: Sequence[str] = ()
) -> pd.DataFrame:
    """A copy with the usual columns and those named, even if no point got far enough to fill them."""
    table, texts, numbers = pd.DataFrame(table), (*_TEXTS, *texts), (*_NUMBERS, *numbers)
    table = table.reindex(columns=list(dict.fromkeys([*table.columns, *texts, *numbers])))
    cells = {name: table[name].astype(object).fillna("").astype(str) for name in texts}
    cells |= {name: pd.to_numeric(table[name], errors="coerce").astype(float) for name in numbers}
    return table.assign(**cells).reset_index(drop=True)


def measured(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a time."""
    return table[(table["status"] == "ok") & table["median_ms"].notna()]


def timed(table: pd.DataFrame | None, texts: Sequence[str] = (), numbers: Sequence[str] = ()) -> pd.DataFrame:
    return measured(completed(table, texts, numbers))


def device_names(table: pd.DataFrame) -> "pd.Series[str]":
    """Each row's device with its hardware, such as `cpu: AMD EPYC 7B13, 2 threads`."""
    return table["device"] + (": " + table["hardware"].fillna("").astype(str)).str.removesuffix(": ")


def places(rows: pd.DataFrame, *others: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """The rows of each device and hardware, after words that name it if they and `others` have several."""
    keys = ["device", "hardware"]
    several = len({key for table in (rows, *others) for key, _ in table.groupby(keys)}) > 1
    for (device, hardware), own in rows.groupby(keys, sort=False):
        yield f", on {device} ({hardware})" if several else "", own
