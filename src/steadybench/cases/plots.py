"""The plot of the user's cases."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from steadybench.records.contest import BASELINE, SHAPE
from steadybench.report.curves import time_by_size


def cases_plot(table: pd.DataFrame) -> Figure:
    cells = table[["file", "case", "params", "mode"]].fillna("").astype(str)
    has_modes = cells["mode"][cells["mode"] != ""].nunique() > 1
    modes = (" " + cells["mode"]).where(has_modes & (cells["mode"] != "hot_op"), "")

    def told_apart(names: "pd.Series[str]") -> "pd.Series[str]":
        in_several_files = cells["file"].groupby(names).transform("nunique") > 1
        return names.where(~in_several_files, cells["file"] + ": " + names)

    names = told_apart(cells["case"] + (" " + cells["params"]).where(cells["params"] != "", "") + modes)
    return time_by_size(table, told_apart(cells["case"] + modes), list(_sizes(table)), names, "Your cases")


def _sizes(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Each row's params, or a variant's without its settings. The text has them as they were written."""
    keys = ["#", *(name.removeprefix("param_") for name in table.columns if name.startswith("param_"))]
    start = re.compile(f"(?:^| )({'|'.join(map(re.escape, keys))})=")
    for row in (
        table.reindex(columns=["params", "mode", SHAPE, BASELINE])
        .astype(object)
        .fillna("")
        .astype(str)
        .to_dict("records")
    ):
        text = row[SHAPE].removesuffix(row["mode"]).strip() if row[BASELINE] else row["params"]
        _, *parts = start.split(text)
        yield dict(zip(parts[::2], parts[1::2], strict=True))
