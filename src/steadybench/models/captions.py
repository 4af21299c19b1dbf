"""What the model plots say of their rows: which are drawn, and what the marks and bars are."""

import pandas as pd
from matplotlib.figure import Figure

from steadybench.files.terminal import clipped
from steadybench.models import ranking
from steadybench.report import flagged, style

MAX_CHECKPOINTS = 56  # as many as there are distinct looks; the tables and the report hold the rest


def no_data(title: str, *tables: pd.DataFrame) -> Figure:
    counts = pd.concat([ranking.completed(table)["status"] for table in tables]).value_counts()
    causes = ", ".join(f"{count} {status}" for status, count in counts.items() if status != "ok")
    return style.empty(
        title, f"No point was measured{f' ({causes}; see the notes in the table)' * bool(causes)}."
    )


def fewer(rows: pd.DataFrame, by: str = "rank_ms") -> tuple[pd.DataFrame, str]:
    """At most `MAX_CHECKPOINTS`, those lowest in `by`, and a remark if that leaves some out."""
    order = rows.groupby("checkpoint")[by].min().sort_values(kind="stable").index
    if len(order) <= MAX_CHECKPOINTS:
        return rows, ""
    best = {"rank_ms": "fastest", "val_loss": "lowest in loss", "kb_per_token": "smallest"}[by]
    remark = f"Only the {MAX_CHECKPOINTS} {best} of {len(order)} checkpoints are drawn."
    return rows[rows["checkpoint"].isin(order[:MAX_CHECKPOINTS])], remark


def sameness(rows: pd.DataFrame) -> str:
    """What all rows share, and their names leave out."""
    parts = ranking.name_parts(rows).drop(columns=ranking.naming(rows))
    return ", ".join(filter(None, map(style.label, parts.iloc[0])))


def random_remark(rows: pd.DataFrame) -> str:
    return "†\N{NO-BREAK SPACE}Random weights." if (rows["weights"] == "random").any() else ""


def how_to_score(quality: pd.DataFrame | None) -> str:
    """For where no variant has a score."""
    if notes := [note for note in ranking.completed(quality)["note"] if note]:
        return f"The suite `quality` gave none: {clipped(notes[0], 200).rstrip('.')}."
    return "For scores, add `quality` to `suites`, or set `quality: {text: FILE}`."


def rounding_remark(rows: pd.DataFrame, advice: str) -> str:
    """For validation losses."""
    is_rounded = (rows["bits_per_weight"] < 16).any()
    return f"These losses are from training, and leave out what quantising costs. {advice}" * bool(is_rounded)


def _bars_remark(rows: pd.DataFrame, loose: bool = False) -> str:
    """What the marks and bars of `rows` are, if any is paced. `loose` if they went through `paced.loosely`."""
    if not rows["paced"].any():
        return ""
    times = "Models take turns with a pacer; the time drawn is their ratio to it times its pooled time."
    level = "Times move with the machine, by 10% or so; ratios do not."
    if loose:
        bars = "Bars span the 95% intervals of the median over rounds and of the ratio."
        return f"{times} {bars if rows['rank_low_ms'].notna().any() else 'One round: no interval.'}"
    bars = "Bars: 95% interval of the ratio, so the pacer has none."
    single = "Nor has a point of one pair." if rows.loc[rows["paced"], "rank_low_ms"].isna().any() else ""
    alone = (
        "" if rows["paced"].all() else "A point timed alone has its median, and the 95% interval over rounds."
    )
    return " ".join(filter(None, [times, level, bars, single, alone]))


def caption(
    figure: Figure, table: pd.DataFrame, rows: pd.DataFrame, *remarks: str, loose: bool = False
) -> None:
    """For a plot of the times of `rows`, which come from `table`."""
    bars = _bars_remark(rows, loose)
    style.caption(figure, table, bars, flagged.remark(rows), *remarks, intervals="" if bars else "Bars")
