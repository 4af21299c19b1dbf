"""The UNet's time by layer: a table with a row for each, and a plot."""

import re
import textwrap

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from steadybench.files.terminal import visible
from steadybench.report import flagged, frames, style
from steadybench.sparse.catalogue import LAYER_COLUMN, LAYERS_SUM_COLUMN

TITLE = "Sparse UNet: time by layer"
_POINT = ("case", "device", "backend", "mode", "layout", "n", "channels", "dtype")
_WHERE_SET = ("shuffle", "batches", "bin_format", "results", "hardware")
_OWN = ("layer", "layer_ms", "share_pct", "median_ms", LAYERS_SUM_COLUMN, "flags")
# Blue on the way down and orange on the way up; a change of level is lighter than the block that follows it.
COLOURS = {
    **{
        "stem": "#737373",
        "down1": "#b5d8f0",
        "encoder1": "#56a0d8",
        "down2": "#9aa8e0",
        "encoder2": "#2c3172",
    },
    **{"up2": "#e8b0a0", "decoder2": "#b03a10", "up1": "#fbdca8", "decoder1": "#e69f00", "head": "#222222"},
}
MAX_BARS = 40
TOLERANCE_PCT = 25


def table(sparse: pd.DataFrame) -> pd.DataFrame:
    """Each share is its own median over rounds, so they are brought back to a sum of 100."""
    named = (re.fullmatch(LAYER_COLUMN.format("(.+)"), column) for column in sparse.columns)
    layers = {found[1]: found[0] for found in named if found}
    point = [*_POINT, *(column for column in _WHERE_SET if column in sparse)]
    rows = []
    for row in sparse.dropna(subset=list(layers.values())).to_dict("records") if layers else ():
        total = sum(row[column] for column in layers.values())
        for layer, column in layers.items():
            share = row[column] / total
            rows.append(
                row | {"layer": layer, "layer_ms": share * row["median_ms"], "share_pct": 100 * share}
            )
    return pd.DataFrame(rows, columns=[*point[: len(_POINT)], *_OWN, *point[len(_POINT) :]]).round(6)


def _names(rows: pd.DataFrame) -> tuple["pd.Series[str]", str]:
    """What tells each row's point from the others, and what all share."""
    forms = {
        "backend": "{}",
        "layout": "{}",
        "n": "{:,.0f} voxels",
        "channels": "{:.0f} channels",
        "dtype": "{}",
    }
    parts = [rows[column].map(form.format) for column, form in forms.items()]
    parts += [frames.device_names(rows), rows["mode"]]
    varied = [part for part in parts if part.nunique() > 1] or parts[-1:]
    shared = ", ".join(part.iloc[0] for part in parts if part.nunique() == 1)
    return pd.concat(varied, axis=1).agg(", ".join, axis=1), shared


def plot(layers: pd.DataFrame) -> Figure:
    if layers.empty:
        return style.empty(TITLE, "The case `unet` was not timed.")
    names, shared = _names(layers)
    every = layers.assign(point=names).pivot_table("layer_ms", "point", "layer", sort=False)
    every = every.loc[names.unique(), layers["layer"].unique()]
    ms = every.iloc[:MAX_BARS]
    figure, (axes,) = style.panels(inches=(9, 2.2 + 0.28 * len(ms)))
    ends = np.zeros(len(ms))
    for layer in ms.columns:
        bars = axes.barh(range(len(ms)), ms[layer], 0.72, ends, color=COLOURS.get(layer), linewidth=0.4)
        ends = ends + ms[layer].to_numpy()
    axes.bar_label(
        bars, [f"{end:,.3g}" if end < 1000 else f"{end:,.0f}" for end in ends], padding=6, size="small"
    )
    points = layers[~names.duplicated()].iloc[:MAX_BARS]
    flagged.hollow_marks(axes, points, ends, range(len(ms)), {"color": "0.1", "marker": "D"}, 5)
    axes.set_yticks(range(len(ms)), style.labels(ms.index))
    axes.set(ylim=(len(ms) - 0.4, -0.6), xlim=(0, 1.08 * ends.max()), xlabel="Time of one forward pass (ms)")
    axes.grid(False, axis="y")
    figure.suptitle(textwrap.fill(f"{TITLE}. {visible(shared)}", 100), size="medium")
    style.legend_across(figure, {layer: Patch(color=COLOURS.get(layer)) for layer in ms.columns}, "small")
    off = names[(layers[LAYERS_SUM_COLUMN] - 100).abs() > TOLERANCE_PCT].nunique()
    remarks = [
        "A bar is the timed call, split as in further calls with a clock around each layer.",
        "When cold, a map counts in the first layer that needs it.",
        f"At {off} of the points those calls differed from the timed one by over {TOLERANCE_PCT}%."
        * bool(off),
        flagged.remark(points),
        f"Only {MAX_BARS} of {len(every)} points are drawn." * (len(every) > MAX_BARS),
    ]
    text = textwrap.fill(" ".join(filter(None, remarks)), 140)
    figure.text(0.01, 0, text, va="top", fontsize="small", color="0.35")
    return figure
