"""The plot of HAT functions."""

import pandas as pd
from matplotlib.figure import Figure

from steadybench.hat.variants import ACCERA_HASH
from steadybench.records.contest import BASELINE, SHAPE
from steadybench.report.curves import time_by_size


def hat_plot(table: pd.DataFrame) -> Figure:
    cells = (
        table.reindex(columns=["package", "case", "sizes", "timer", SHAPE, BASELINE])
        .astype(object)
        .fillna("")
        .astype(str)
    )
    # Accera appends a hash to each name. It is left out unless it tells two functions apart.
    short = cells["case"].str.replace(ACCERA_HASH, "", regex=True)
    functions = short.where(cells["case"].groupby(short).transform("nunique") == 1, cells["case"])
    by_ctypes = cells["timer"] == "ctypes"

    def told_apart(names: "pd.Series[str]") -> "pd.Series[str]":
        in_several_packages = cells["package"].groupby(names).transform("nunique") > 1
        names = names.where(~in_several_packages, cells["package"] + ": " + names)
        return names.where(~by_ctypes, names + " *")

    texts = cells[SHAPE].where(cells[BASELINE] != "", cells["sizes"])
    sizes = [dict(word.partition("=")[::2] for word in text.split()) for text in texts]
    names = told_apart((functions + " " + cells["sizes"]).str.strip())
    remark = "* Timed through ctypes, whose own cost is included." if by_ctypes.any() else ""
    return time_by_size(table, told_apart(functions), sizes, names, "HAT functions", remark)
