"""The head-to-head verdicts, the slower first."""

from collections.abc import Iterator

import pandas as pd

from steadybench.report import frames
from steadybench.report.page.answers import Answer, Line, Tables
from steadybench.report.page.caveats import parameters

_APART = ("case", "engine", "dtype", "settings", "device", "hardware")
_VERDICT_ORDER = ("slower", "faster", "inconclusive", "same")


def answers(tables: Tables) -> Iterator[Answer]:
    table = frames.completed(tables.get("head_to_head"), ["case", "engine", "settings", "verdict"], ["ratio"])
    rows = table[table["verdict"].isin(_VERDICT_ORDER) & table["ratio"].notna()]
    varied = [name for name in _APART if rows[name].nunique() > 1]
    lines = []
    for row in sorted(rows.to_dict("records"), key=lambda row: _VERDICT_ORDER.index(row["verdict"])):
        interval = f" ({row['ci_low']:.3f} to {row['ci_high']:.3f})" if pd.notna(row["ci_low"]) else ""
        detail = f"{row['verdict']}: {row['ratio']:.3f} times the time of {row['baseline']}{interval}."
        lines.append(Line(parameters(row, [*varied, "context", "batch_size"]), row["checkpoint"], detail))
    remark = "Timed in turns, so these verdicts outrank the comparison of stored rounds."
    yield Answer("Head to head", lines, remark, rank=30)
