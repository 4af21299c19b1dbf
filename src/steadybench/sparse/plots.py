"""The sparse suite's plots: throughput against size, cold against hot, and back end against back end."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.report import flagged, frames, style
from steadybench.sparse.catalogue import CATALOGUE

UNIT_LABELS = {"elements": "output values", "n_in": "input voxels", "points": "points", "edges": "map pairs"}
SMALL_PANEL_INCHES = (3.5, 2.3)
MAX_SIZE_LABELS = 4
ROW_INCHES = 0.24
MARGIN_INCHES = 1.3
DOT_PANEL_INCHES = 8.0
SPREAD_ROWS = 0.55  # of a case's row, that its series' dots are fanned over
# All that tells two measurements of one case and mode apart, but for the back end.
INPUT = ["place", "layout", "n", "channels", "dtype"]


def _timed(table: pd.DataFrame) -> pd.DataFrame:
    rows = frames.measured(frames.completed(table))
    if rows.empty:
        return rows
    rates = [rows.at[index, f"{unit}_per_s"] for index, unit in rows["unit"].items()]
    return rows.assign(place=frames.device_names(rows), rate=np.array(rates, float))


def _names(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Each row's values in the first of `columns`, and in the others where they vary."""
    varied = columns[:1] + [column for column in columns[1:] if rows[column].nunique() > 1]
    parts = [rows[column].astype(str) + (" channels" if column == "channels" else "") for column in varied]
    return parts[0].str.cat(parts[1:], sep=", ") if parts[1:] else parts[0]


def _conditions(rows: pd.DataFrame) -> str:
    """What all the rows share."""
    forms = {"place": "{}", "backend": "{}", "dtype": "{}", "channels": "{} channels", "n": "{:,} voxels"}
    return ", ".join(
        form.format(rows[key].iloc[0]) for key, form in forms.items() if rows[key].nunique() == 1
    )


def _cases(rows: pd.DataFrame) -> list[str]:
    present = set(rows["case"])
    return [name for name in CATALOGUE if name in present]


def _finish(figure: Figure, title: str, rows: pd.DataFrame, looks: dict) -> Figure:
    figure.suptitle(f"{title}\n{_conditions(rows)}".strip())
    style.legend(figure, looks)
    return figure


def throughput(table: pd.DataFrame) -> Figure:
    """Each case's hot throughput, or that of the one mode that it was timed in."""
    title = "Sparse ops: throughput against size"
    rows = _timed(table)
    if rows.empty:
        return style.empty(title, "No sparse point was timed.")
    has_hot = (rows["mode"] == "hot_op").groupby(rows["case"]).transform("any")
    rows = rows[~has_hot | (rows["mode"] == "hot_op")]
    rows = rows.assign(series=_names(rows, ["layout", "backend", "channels", "dtype", "place"]))
    looks = (style.marks if rows["n"].nunique() == 1 else style.styles)(rows["series"])
    remark = "Mode hot_op where a case has it."
    if rows["n"].nunique() == 1:
        # One size makes no curves, and some sixty panels of lone dots would hide what there is to see.
        figure, (axes,) = _dot_panels(rows, 1)
        _dots(axes, rows, "rate", looks, style.error_bars(rows, rows["rate"], rate=True))
        labels = [f"{name} ({UNIT_LABELS[CATALOGUE[name].units[0]]})" for name in _cases(rows)]
        axes.set_yticklabels(labels)
        axes.set_xlabel("per second")
        style.caption(
            figure, table, remark, flagged.remark(rows), "Set several `sparse.sizes` to get curves."
        )
        return _finish(figure, "Sparse ops: throughput at one size", rows, looks)
    cases = _cases(rows)
    inches = SMALL_PANEL_INCHES if len(cases) > 2 else style.PANEL_INCHES
    figure, panels = style.panels(len(cases), max(2, round((0.8 * len(cases)) ** 0.5)), inches)
    for axes, name in zip(panels, cases, strict=True):
        own = rows[rows["case"] == name]
        for series, line in own.sort_values("n").groupby("series", sort=False):
            bars = style.error_bars(line, line["rate"], rate=True)
            axes.errorbar(line["n"], line["rate"], bars, markersize=4, **looks[series])
            flagged.hollow_marks(axes, line, line["n"], line["rate"], looks[series], 4.5)
        axes.set_title(name, fontsize="medium")
        axes.set(xlabel="voxels", ylabel=f"{UNIT_LABELS[own['unit'].iloc[0]]} / s")
        style.log_axis(axes, "x", _spaced(own["n"]))
        style.log_axis(axes, "y")
    style.caption(figure, table, remark, flagged.remark(rows))
    return _finish(figure, title, rows, looks)


def _spaced(sizes: pd.Series) -> list[int]:
    """The sizes that can be labelled side by side, the largest first."""
    least_step = (sizes.max() / sizes.min()) ** (1 / MAX_SIZE_LABELS)
    kept = [int(sizes.max())]
    for size in sorted(set(sizes), reverse=True):
        if size * least_step < kept[-1]:
            kept.append(int(size))
    return kept


def cold_hot(table: pd.DataFrame) -> Figure:
    """The cases that have a map to reuse: the cold time over the hot time."""
    title = "Sparse ops: cold against hot"
    rows = _timed(table)
    mapped = [name for name, entry in CATALOGUE.items() if entry.reuses]
    rows = rows[rows["case"].isin(mapped)]
    if not rows.empty:
        cold, hot = (rows[rows["mode"] == mode] for mode in ("cold_op", "hot_op"))
        rows = _ratios(cold, hot, ["case", "backend", *INPUT])
    if rows.empty:
        return style.empty(title, "No case that has a map was timed both cold and hot.")
    rows = rows.assign(series=_names(rows, ["layout", "backend", "place"]))
    looks = style.marks(rows["series"])
    figure, (axes,) = _dot_panels(rows, 1)
    _ratio_dots(axes, rows, looks)
    axes.set_xlabel("cold time / hot time (cold builds the map, hot reuses it)")
    style.caption(figure, table[table["case"].isin(mapped)], *_ratio_remarks(rows))
    return _finish(figure, title, rows, looks)


def backends(table: pd.DataFrame) -> Figure:
    """Each back end's time over the first one's, on the points that both timed."""
    title = "Sparse ops: back end against back end"
    rows = _timed(table)
    if not rows.empty:
        base = "builtin" if (rows["backend"] == "builtin").any() else rows["backend"].iloc[0]
        is_base = rows["backend"] == base
        rows = _ratios(rows[~is_base], rows[is_base], ["case", "mode", *INPUT])
    if rows.empty:
        reason = "No point was timed on two back ends. Try `sparse: {backends: [builtin, spconv]}`."
        return style.empty(title, reason)
    rows = rows.assign(series=_names(rows, ["layout", "place"]))
    looks = style.marks(rows["series"])
    parts = list(rows.groupby(["backend", rows["mode"] == "hot_op"], sort=False))
    figure, panels = _dot_panels(rows, len(parts))
    for axes, ((backend, hot), part) in zip(panels, parts, strict=True):
        _ratio_dots(axes, part, looks, _cases(rows))
        axes.set_title(f"{backend}, {' and '.join(part['mode'].unique()) if not hot else 'hot_op'}")
        axes.set_xlabel(f"time / {base}'s time\n(above 1: {base} is faster)")
        axes.tick_params(labelleft=axes is panels[0])
    style.caption(figure, table, *_ratio_remarks(rows))
    return _finish(figure, title, rows.assign(backend=None), looks)


def _ratios(above: pd.DataFrame, below: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A ratio has the flags of both its rows."""
    cells = ["median_ms", "ci_low_ms", "ci_high_ms", "flags"]
    both = above.merge(below[keys + cells], on=keys, suffixes=("", "_below"))
    return both.assign(
        flags=both["flags"] + " " + both["flags_below"],
        ratio=both["median_ms"] / both["median_ms_below"],
        lowest=both["ci_low_ms"] / both["ci_high_ms_below"],
        highest=both["ci_high_ms"] / both["ci_low_ms_below"],
    )


def _ratio_remarks(rows: pd.DataFrame) -> list[str]:
    remarks = ["A ratio's bar spans the extremes of both intervals."] if rows["lowest"].notna().any() else []
    if rows["n"].nunique() > 1 or rows["channels"].nunique() > 1:
        remarks.append("A dot for each size and channel count.")
    return [*remarks, flagged.remark(rows)]


def _dot_panels(rows: pd.DataFrame, count: int) -> tuple[Figure, list[Axes]]:
    width = DOT_PANEL_INCHES * (1 + (count - 1) / 2) / count
    return style.panels(count, count, (width, MARGIN_INCHES + ROW_INCHES * max(4, rows["case"].nunique())))


def _dots(
    axes: Axes, rows: pd.DataFrame, column: str, looks: dict, bars: np.ndarray, cases: list[str] | None = None
) -> None:
    """A row of dots for each case, top down in the catalogue's order."""
    cases = cases or _cases(rows)
    heights = rows["case"].map(cases.index).to_numpy(float)
    for number, (series, look) in enumerate(looks.items()):
        own = (rows["series"] == series).to_numpy()
        if own.any():
            fan = SPREAD_ROWS * ((number + 0.5) / len(looks) - 0.5)
            axes.errorbar(rows[column][own], heights[own] + fan, xerr=bars[:, own], markersize=4, **look)
            flagged.hollow_marks(axes, rows[own], rows[column][own], heights[own] + fan, look, 4.5)
    axes.set_yticks(range(len(cases)), cases)
    axes.set_ylim(len(cases) - 0.4, -0.6)
    style.log_axis(axes, "x")


def _ratio_dots(axes: Axes, rows: pd.DataFrame, looks: dict, cases: list[str] | None = None) -> None:
    axes.axvline(1, color="0.3", linewidth=1)
    bars = np.array([rows["ratio"] - rows["lowest"], rows["highest"] - rows["ratio"]], float).clip(0)
    _dots(axes, rows, "ratio", looks, bars, cases)
