"""The plot of HAT functions."""

import pandas as pd
from matplotlib.figure import Figure

from steadybench.report.bars import time_per_call


def hat_plot(table: pd.DataFrame) -> Figure:
    cells = table[["package", "case", "sizes", "timer"]].fillna("").astype(str)
    # Accera appends a hash to each name. It is left out unless it tells two functions apart.
    short = cells["case"].str.replace(r"_[0-9a-f]{16}$", "", regex=True)
    names = short.where(cells["case"].groupby(short).transform("nunique") == 1, cells["case"])
    names = (names + " " + cells["sizes"]).str.strip()
    in_several_packages = cells["package"].groupby(names).transform("nunique") > 1
    names = names.where(~in_several_packages, cells["package"] + ": " + names)
    by_ctypes = cells["timer"] == "ctypes"
    remark = "* Timed through ctypes, whose own cost is included." if by_ctypes.any() else ""
    return time_per_call(table, names.where(~by_ctypes, names + " *"), "HAT functions", remark)
