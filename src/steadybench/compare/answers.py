"""The head-to-head verdicts, the slower first."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from steadybench.models.guides import COLUMNS as MODEL_COLUMNS
from steadybench.report import frames
from steadybench.report.page.answers import Answer, Found, Line, Tables
from steadybench.report.page.caveats import parameters
from steadybench.report.page.guides import Guide

MAX_LINES = 8
_APART = ("engine", "dtype", "settings", "device", "hardware")
_VERDICT_ORDER = ("slower", "faster", "inconclusive", "same")
_COLUMNS = {
    "ratio": "The time over the baseline's, taken in turns. Over 1 is slower.",
    "ci_low": "The lower end of the 95% interval of `ratio`.",
    "ci_high": "The upper end of the 95% interval of `ratio`.",
    "verdict": "`slower` or `faster`: the ratio is past the threshold. `same`: its whole interval is within the "
    "threshold. `inconclusive`: neither, when the budget ended.",
    "threshold_pct": "A change under this percentage counts as none.",
    "method": "`turns`: the two sides alternated by the sample. `processes`: by the whole process.",
}
_HEAD_TO_HEAD = {
    "case": "The suite whose point was timed.",
    "baseline": "The checkpoint that it took turns with.",
    "baseline_ms": "The baseline's time, in milliseconds.",
    "checkpoint_ms": "The checkpoint's time, in milliseconds.",
}
_SIDES = {
    "a": "The baseline: the first side of the comparison.",
    "b": "The second side.",
    "suite": "The suite that the case belongs to.",
    **{f"{side}_ms": f"The time of {side}, in milliseconds." for side in "ab"},
    **{f"{side}_peak_mb": f"The peak memory of {side}, in MB." for side in "ab"},
    "outputs": "Whether the two sides' outputs are the `same`, `differ`, or were `not_compared`.",
    "outputs_note": "Where they differ, or why they were not compared.",
    "memory": "Whether b needs `more`, `less` or the `same` memory.",
}
_FIGURES = ("verdict", "ratio", "ci_low", "ci_high", "*_ms")
_GUIDES = (
    Guide(
        "head_to_head",
        "Each checkpoint in turns with the baseline.",
        MODEL_COLUMNS | _COLUMNS | _HEAD_TO_HEAD,
        _FIGURES,
        rounds_key="",
    ),
    Guide(
        "compare",
        "The verdicts of `steadybench compare`.",
        _COLUMNS | _SIDES,
        _FIGURES,
        naming=("case", "b", "a", "suite", "mode", "params"),
        rounds_key="",
    ),
)


def _telling(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    """Each verdict's largest changes, so that no verdict crowds out the others."""
    rows = rows.sort_values("ratio", key=lambda ratios: -np.abs(np.log(ratios)), kind="stable")
    places = rows.groupby("verdict").cumcount().sort_values(kind="stable")
    shown = rows.loc[places.index[:MAX_LINES]].to_dict("records")
    return sorted(shown, key=lambda row: _VERDICT_ORDER.index(row["verdict"]))


def answers(tables: Tables) -> Iterator[Found]:
    yield from _GUIDES
    table = frames.completed(tables.get("head_to_head"), ["case", "engine", "settings", "verdict"], ["ratio"])
    rows = table[table["verdict"].isin(_VERDICT_ORDER) & table["ratio"].notna()]
    varied = [name for name in _APART if rows[name].nunique() > 1]
    lines = []
    for row in _telling(rows):
        interval = f" ({row['ci_low']:.3f} to {row['ci_high']:.3f})" if pd.notna(row["ci_low"]) else ""
        detail = f"{row['verdict']}: {row['ratio']:.3f} times the time of {row['baseline']}{interval}."
        lines.append(
            Line(parameters(row, ["case", *varied, "context", "batch_size"]), row["checkpoint"], detail)
        )
    counts = Counter(rows["verdict"])
    tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in _VERDICT_ORDER if counts[verdict])
    remark = (
        f"{tally}. The two took turns with each other, so these verdicts outrank the other answers' ratios."
    )
    remark += " The largest of each are shown." * (len(rows) > MAX_LINES)
    remark += " To decide the inconclusive, raise `head_to_head.budget_s`." * bool(counts["inconclusive"])
    yield Answer("Head to head", lines, remark, rank=30, max_lines=None)
