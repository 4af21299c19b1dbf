"""The plot of the user's cases."""

import pandas as pd
from matplotlib.figure import Figure

from steadybench.report.bars import time_per_call


def cases_plot(table: pd.DataFrame) -> Figure:
    cells = table[["file", "case", "params", "mode"]].fillna("").astype(str)
    names = cells["case"] + (" " + cells["params"]).where(cells["params"] != "", "")
    if cells["mode"][cells["mode"] != ""].nunique() > 1:
        names += (" " + cells["mode"]).where(cells["mode"] != "hot_op", "")
    in_several_files = cells["file"].groupby(names).transform("nunique") > 1
    return time_per_call(table, names.where(~in_several_files, cells["file"] + ": " + names), "Your cases")
