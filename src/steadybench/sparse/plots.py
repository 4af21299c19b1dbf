"""The sparse suite's plots: throughput against size, cold against hot, and back end against back end."""

import itertools
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from steadybench.report import facets, flagged, frames, style
from steadybench.report.palette import NEUTRAL
from steadybench.sparse import dots
from steadybench.sparse.catalogue import CATALOGUE

UNIT_LABELS = {"elements": "output values", "n_in": "input voxels", "points": "points", "edges": "map pairs"}
MAX_CURVE_PANELS = 20  # as many as fit one screen; each group of cases has fewer
MAX_SIZE_LABELS = 3
# All that tells two measurements of one case and mode apart, but for the back end.
INPUT = ["place", "layout", "n", "channels", "dtype"]


def _timed(table: pd.DataFrame) -> pd.DataFrame:
    """With `run` and `series`, which name a row, and `step`: 0 for a layout's smallest size, 1 for its largest."""
    rows = frames.measured(frames.completed(table))
    if rows.empty:
        return rows
    rates = [rows.at[index, f"{unit}_per_s"] for index, unit in rows["unit"].items()]
    rows = rows.assign(place=frames.device_names(rows), rate=np.array(rates, float))
    sizes = rows["n"].groupby(rows["layout"])
    return rows.assign(
        run=_names(rows, ["backend", "dtype", "place"]),
        series=_names(rows, ["layout", "backend", "channels", "dtype", "place"]),
        step=((sizes.rank(method="dense") - 1) / (sizes.transform("nunique") - 1)).fillna(1),
    )


def _looks(rows: pd.DataFrame) -> dots.Looks:
    """From all timed rows, so that the three plots agree."""
    return dots.Looks(list(rows["run"].unique()), list(rows["layout"].unique()))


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


def _finish(figure: Figure, title: str, rows: pd.DataFrame, key: dict) -> Figure:
    heading = ". ".join(filter(None, [title, _conditions(rows)]))
    figure.suptitle(textwrap.fill(heading, int(figure.get_figwidth() * 12)), size="medium")
    style.legend_across(figure, key, "small")
    return figure


def throughput(table: pd.DataFrame) -> Figure:
    """Each case's hot throughput, or that of the one mode that it was timed in."""
    title = "Sparse ops: throughput"
    rows = _timed(table)
    if rows.empty:
        return style.empty(title, "No sparse point was timed.")
    looks, has_hot = _looks(rows), (rows["mode"] == "hot_op").groupby(rows["case"]).transform("any")
    rows = rows[~has_hot | (rows["mode"] == "hot_op")]
    below, above = style.error_bars(rows, rows["rate"], rate=True)
    rows = rows.assign(value=rows["rate"], low=rows["rate"] - below, high=rows["rate"] + above)
    remarks, key = ["Mode hot_op where a case has it.", flagged.remark(rows)], looks.key(rows)
    has_sizes = (rows["step"] < 1).any()
    if has_sizes and rows["case"].nunique() <= MAX_CURVE_PANELS:
        dashes = dict(zip(sorted(set(rows["channels"])), itertools.cycle(style.DASHES)))
        figure, title = _curves(rows, looks, dashes), f"{title} against size"
        if len(dashes) > 1:
            key |= {f"{count} channels": {"color": NEUTRAL, "ls": dash} for count, dash in dashes.items()}
    else:
        sections: dict[str, list[str]] = {}
        for name in _cases(rows):
            sections.setdefault(f"{UNIT_LABELS[CATALOGUE[name].units[0]]} / s", []).append(name)
        figure = dots.dot_plot({"": rows}, sections, looks, "per second, of what the heading names")
        advice = (
            f"narrow `sparse.groups` to {MAX_CURVE_PANELS} cases"
            if has_sizes
            else "set several `sparse.sizes`"
        )
        remarks += [_dots_remark(rows), f"For curves, {advice}."]
    style.caption(figure, table, *remarks)
    return _finish(figure, title, rows, key)


def _curves(rows: pd.DataFrame, looks: dots.Looks, dashes: dict[int, str]) -> Figure:
    """A panel for each case. Those of one unit share a scale."""
    cases = _cases(rows)
    columns = min(
        len(cases), 3 if len(cases) in (5, 6, 9) else 2 if len(cases) == 4 else 4 + (len(cases) > 16)
    )
    across, down = dots.SCREEN_INCHES[0] / columns, dots.SCREEN_INCHES[1] / -(-len(cases) // columns)
    figure, panels = style.panels(len(cases), columns, tuple(np.minimum((across, down), style.PANEL_INCHES)))
    is_small = columns > 3
    size = "xx-small" if columns > 4 else "x-small" if is_small else "small"
    for number, (axes, name) in enumerate(zip(panels, cases, strict=True)):
        own = rows[rows["case"] == name]
        for series, line in own.sort_values("n", kind="stable").groupby("series", sort=False):
            first = line.iloc[0]
            look: dict[str, Any] = looks.of(first["run"], first["layout"]) | {
                "linestyle": dashes[first["channels"]]
            }
            drawn = axes.errorbar(
                line["n"], line["value"], dots.bars(line), ms=3.5 - is_small, lw=0.8, **look
            )
            drawn.lines[0].set_label(series)
            flagged.hollow_marks(axes, line, line["n"], line["value"], look, 4 - is_small)
        unit = own["unit"].iloc[0]
        alike = rows[rows["unit"] == unit]
        axes.set(xlim=facets.log_limits(rows["n"]), ylim=facets.log_limits(alike["value"], dots.bars(alike)))
        style.log_axis(axes, "x", _spaced(rows["n"]))
        style.log_axis(axes, "y", narrow=len(cases) > columns)
        is_lowest = number + columns >= len(cases)
        axes.tick_params(labelsize=size, labelbottom=is_lowest, length=0)
        axes.set_title(name, size=size, pad=3)
        axes.set_xlabel("voxels" * is_lowest, size=size)
        axes.set_ylabel(f"{UNIT_LABELS[unit]} / s", size=size)
    return figure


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
    every = _timed(table)
    mapped = [name for name, entry in CATALOGUE.items() if entry.reuses]
    rows = every[every["case"].isin(mapped)]
    if not rows.empty:
        cold, hot = (rows[rows["mode"] == mode] for mode in ("cold_op", "hot_op"))
        rows = _ratios(cold, hot, ["case", "backend", *INPUT])
    if rows.empty:
        return style.empty(title, "No case that has a map was timed both cold and hot.")
    figure = _ratio_plot({"": rows}, every, "cold time / hot time (cold builds the map, hot reuses it)")
    style.caption(figure, table[table["case"].isin(mapped)], *_ratio_remarks(rows))
    return _finish(figure, title, rows, _looks(every).key(rows))


def backends(table: pd.DataFrame) -> Figure:
    """Each back end's time over the first one's, on the points that both timed."""
    title = "Sparse ops: back end against back end"
    rows = every = _timed(table)
    if not rows.empty:
        base = "builtin" if (rows["backend"] == "builtin").any() else rows["backend"].iloc[0]
        is_base = rows["backend"] == base
        rows = _ratios(rows[~is_base], rows[is_base], ["case", "mode", *INPUT])
    if rows.empty:
        reason = "No point was timed on two back ends. Try `sparse: {backends: [builtin, spconv]}`."
        return style.empty(title, reason)
    parts = {", ".join(own["mode"].unique()): own for _, own in rows.groupby(rows["mode"] == "hot_op")}
    figure = _ratio_plot(parts, every, f"time / {base}'s time")
    style.caption(figure, table, f"Above 1: {base} is faster.", *_ratio_remarks(rows))
    return _finish(figure, title, rows.assign(backend=None), _looks(every).key(rows))


def _ratios(above: pd.DataFrame, below: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """A ratio has the flags of both its rows."""
    cells = ["median_ms", "ci_low_ms", "ci_high_ms", "flags"]
    both = above.merge(below[keys + cells], on=keys, suffixes=("", "_below"))
    return both.assign(
        flags=both["flags"] + " " + both["flags_below"],
        value=both["median_ms"] / both["median_ms_below"],
        low=both["ci_low_ms"] / both["ci_high_ms_below"],
        high=both["ci_high_ms"] / both["ci_low_ms_below"],
    )


def _dots_remark(rows: pd.DataFrame) -> str:
    sizes = "Larger dots are larger sizes." if (rows["step"] < 1).any() else ""
    return " ".join(filter(None, [sizes, "Each channel count has a dot." * (rows["channels"].nunique() > 1)]))


def _ratio_remarks(rows: pd.DataFrame) -> list[str]:
    bars = "A ratio's bar spans the extremes of both intervals." if rows["low"].notna().any() else ""
    return [bars, _dots_remark(rows), flagged.remark(rows)]


def _ratio_plot(parts: dict[str, pd.DataFrame], every: pd.DataFrame, label: str) -> Figure:
    return dots.dot_plot(parts, {"": _cases(pd.concat(parts.values()))}, _looks(every), label, rule=1)
