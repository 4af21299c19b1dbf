"""The plot of matmul rates."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.report import flagged, frames, style
from steadybench.report.bars import ROW_INCHES, draw_bars, share_lengths
from steadybench.report.units import duration

NAMES = {"jax": "JAX x @ y", "pallas": "Pallas", "torch": "torch.matmul"}
MAX_PANELS = 24


def matmul_plot(table: pd.DataFrame) -> Figure:
    rows = frames.measured(table)
    if rows.empty:
        return style.empty("Matrix products", "Nothing was measured; see the notes in matmul.csv.")
    groups = list(rows.groupby([frames.device_names(rows), "n", "k", "m", "dtype"], sort=False))
    shown = groups[:MAX_PANELS]
    tallest = max(len(group) for _, group in shown)
    figure, panels = style.panels(len(shown), 2, (7.0, 1.4 + 1.5 * ROW_INCHES * tallest))
    for axes, ((device, n, k, m, dtype), group) in zip(panels, shown, strict=True):
        _draw(axes, group)
        axes.set_title(f"{n}x{k} @ {k}x{m}, {dtype}\n{device}")
    apart = "" if share_lengths(panels) else "The panels differ too much to share one scale."
    for device in dict.fromkeys(key[0] for key, _ in shown) if apart else ():
        share_lengths([axes for axes, (key, _) in zip(panels, shown, strict=True) if key[0] == device])
    interpreted = "Hatched: Pallas's interpreter, not a compiled kernel." if _interpreted(rows).any() else ""
    cut = f"Only {MAX_PANELS} of {len(groups)} panels are drawn." if len(groups) > MAX_PANELS else ""
    hollow = flagged.remark(pd.concat(group for _, group in shown))
    remarks = ("Kernel time is from a separate, profiled pass.", interpreted, hollow, apart, cut)
    style.caption(figure, table, *remarks, intervals="Lines")
    return figure


def _interpreted(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["interpreted"].astype(str) == "True"


def _draw(axes: Axes, rows: pd.DataFrame) -> None:
    names, texts = [], []
    for row, interpreted in zip(rows.itertuples(), _interpreted(rows), strict=True):
        tiles = f" {row.tiles}" if row.implementation == "pallas" else ""
        names.append(NAMES[row.implementation] + tiles + " (interpreted)" * interpreted)
        kernel = f"\n{duration(row.kernel_ms)} kernel" if pd.notna(row.kernel_ms) else ""
        texts.append(f"{duration(row.median_ms)} wall{kernel}")
    colours = [style.COLOURS[list(NAMES).index(name)] for name in rows["implementation"]]
    bars = draw_bars(axes, rows, names, rows["gflops_per_s"].to_numpy(float), texts, rate=True, color=colours)
    for bar, interpreted in zip(bars, _interpreted(rows), strict=True):
        bar.set_hatch("//" if interpreted else "")
    axes.set_xlabel("GFLOP/s by wall time (higher is better)")
