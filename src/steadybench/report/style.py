"""What all plots share: one look, colours that colour-blind readers can tell apart, and honest labels."""

import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from steadybench.files.atomic import replacing
from steadybench.files.terminal import visible
from steadybench.report import lettering
from steadybench.report.frames import measured
from steadybench.report.marks import noting
from steadybench.report.palette import COLOURS, DASHES, MARKERS

RAMP = ("#a5cd90", "#61aa90", "#33858d", "#1e5d86", "#2c3172")  # light to dark, for values in order
PANEL_INCHES = (5.6, 4.0)
LEGEND_ROWS = 20
MAX_LABEL_CHARS = 44
DPI = 150
_MEDIAN_COLUMNS = ("median_ms", "ci_low_ms", "ci_high_ms")

# seaborn's "whitegrid" theme for a paper, written out because importing seaborn takes longer than a plot.
matplotlib.rcParams.update(
    {
        **{
            "figure.facecolor": "white",
            "axes.facecolor": "white",
            "axes.edgecolor": ".8",
            "axes.linewidth": 1,
        },
        **{"axes.grid": True, "axes.axisbelow": True, "grid.color": ".8", "grid.linewidth": 0.8},
        "axes.prop_cycle": cycler(color=COLOURS),
        "font.family": "sans-serif",
        "font.sans-serif": ["Arial", "DejaVu Sans", "Liberation Sans", "Bitstream Vera Sans", "sans-serif"],
        **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize", "legend.title_fontsize"), 10.56),
        **dict.fromkeys(("legend.fontsize", "xtick.labelsize", "ytick.labelsize"), 9.68),
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), ".15"),
        **{"lines.linewidth": 1.2, "lines.markersize": 4.8, "lines.solid_capstyle": "round"},
        **{"patch.edgecolor": "w", "patch.force_edgecolor": True, "patch.linewidth": 0.8},
        **{"xtick.bottom": False, "ytick.left": False, "xtick.major.size": 4.8, "ytick.major.size": 4.8},
        **{"xtick.major.width": 1, "ytick.major.width": 1, "xtick.minor.size": 3.2, "ytick.minor.size": 3.2},
    }
)
# A name with `$` in it is text, not a formula. Fonts stay editable in a paper.
matplotlib.rcParams.update({"text.parse_math": False, "pdf.fonttype": 42, "svg.fonttype": "none"})


def panels(
    count: int = 1, columns: int = 3, inches: tuple[float, float] = PANEL_INCHES
) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(inches[0] * columns, inches[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def empty(title: str, reason: str) -> Figure:
    """Stands in for a plot that has no data."""
    figure, (axes,) = panels(inches=(PANEL_INCHES[0], 1.4))
    axes.set_axis_off()
    axes.set_title(title)
    axes.text(0.5, 0.5, textwrap.fill(reason, 70), ha="center", va="center", color="0.35")
    return figure


def label(name: object) -> str:
    """Short enough for a legend or a tick, keeping both ends."""
    text = " ".join(visible(str(name)).split())
    half = MAX_LABEL_CHARS // 2
    return text if len(text) <= MAX_LABEL_CHARS else f"{text[: half - 1]}…{text[-half:]}"


def _shared(texts: list[str]) -> int:
    """The length of the start that all have."""
    return len(list(itertools.takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))))


def _apart(names: list[str]) -> list[str]:
    """Labels for names that `label` makes alike: the part where they differ, with its spaces shown."""
    marked = [re.sub(r"\s", "\N{OPEN BOX}", visible(name).replace("\n", "\\n")) for name in names]
    texts = names if len({" ".join(name.split()) for name in names}) == len(names) else marked
    edge = MAX_LABEL_CHARS // 4
    start = max(_shared(texts) - edge, 0)
    end = max(_shared([text[::-1] for text in texts]) - edge, 0)
    short = [
        label(text[:edge] + "…" + text[start : len(text) - end] + "…" * bool(end))
        if start > edge
        else label(text)
        for text in texts
    ]
    return short if len(set(short)) == len(short) else marked


def labels(names: Iterable[object]) -> list[str]:
    """The `label` of each, such that names that differ never look the same."""
    texts = list(map(str, names))
    alike = defaultdict(list)
    for text in dict.fromkeys(texts):
        alike[label(text)].append(text)
    found: dict[str, str] = {}
    for short, group in alike.items():
        found.update(zip(group, _apart(group) if len(group) > 1 else [short], strict=True))
    return [found[text] for text in texts]


def styles(names: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """Keywords for `plot` or `errorbar`, a different look for each distinct name."""
    looks = zip(itertools.cycle(COLOURS), itertools.cycle(MARKERS))
    return {
        name: {"color": colour, "marker": marker, "linestyle": DASHES[number // len(COLOURS) % len(DASHES)]}
        for number, (name, (colour, marker)) in enumerate(zip(dict.fromkeys(names), looks, strict=False))
    }


def marks(names: Iterable[Any]) -> dict[Any, dict[str, Any]]:
    """As `styles`, for points that no line joins."""
    return {name: look | {"linestyle": "none"} for name, look in styles(names).items()}


def ramp(count: int) -> list[Any]:
    colours = LinearSegmentedColormap.from_list("ramp", RAMP)
    return [tuple(colour) for colour in colours(np.linspace(0, 1, count + 2)[1:-1])]


def error_bars(rows: pd.DataFrame, values: Any, rate: bool = False) -> np.ndarray:
    """The rows' intervals as `yerr` or `xerr` for `values`, which are proportional to the time or, for a
    `rate`, to its inverse. A row of one round has no bar. `paced.ranked` rows give the intervals to rank by."""
    columns = ("rank_ms", "rank_low_ms", "rank_high_ms") if "rank_ms" in rows else _MEDIAN_COLUMNS
    low, high = (rows[end].astype(float) / rows[columns[0]].astype(float) for end in columns[1:])
    if rate:
        low, high = 1 / high, 1 / low
    return np.clip(np.array([1 - low, high - 1]) * np.asarray(values, float), 0, None)


def _plain_number(value: float, _: object = None) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size and value >= 1e4:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def log_axis(axes: Axes, which: str, ticks: Iterable[float] | None = None, narrow: bool = False) -> None:
    """A logarithmic "x" or "y" axis with plain numbers, at `ticks` if they are few. Call it after plotting.

    A `narrow` axis gets fewer.
    """
    axis = axes.xaxis if which == "x" else axes.yaxis
    (axes.set_xscale if which == "x" else axes.set_yscale)("log")
    low, high = sorted(axis.get_view_interval())
    chosen = sorted(set(ticks)) if ticks is not None else []
    if 0 < len(chosen) <= 10:
        axis.set_ticks(chosen, [f"{tick:,.10g}" for tick in chosen])
        axis.set_minor_locator(NullLocator())
        return
    # Labels side by side need more room.
    fine, coarse = (1, 25) if narrow else (15, 300) if which == "y" else (8, 300)
    steps = (1,) if high > coarse * low else (1, 2, 5) if high > fine * low else (1, 1.5, 2, 3, 4, 5, 7)
    evenly = MaxNLocator(4 if narrow else 6)
    axis.set_major_locator(
        LogLocator(subs=steps, numticks=12) if high > (4 if narrow else 2.5) * low else evenly
    )
    axis.set_major_formatter(FuncFormatter(_plain_number))
    axis.set_minor_formatter(NullFormatter())


def legend(figure: Figure, looks: Mapping[Any, Any]) -> None:
    """Each name's artist or look, to the right of the panels; the saved image grows to hold it."""
    figure.legend(
        [Line2D([], [], **look) if isinstance(look, dict) else look for look in looks.values()],
        labels(looks),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=max(1, -(-len(looks) // LEGEND_ROWS)),
        frameon=False,
        fontsize="small" if len(looks) > LEGEND_ROWS // 2 else None,
    )


def legend_across(figure: Figure, looks: Mapping[Any, Any], size: str = "medium") -> None:
    """As `legend`, but below the panels and within the figure's own size."""
    names, font = labels(looks), FontProperties(size=size)
    widths = font.get_size_in_points() / 72 * (4 + 0.6 * np.array(list(map(len, names))))

    def fits(columns: int) -> bool:
        return sum(column.max() for column in np.array_split(widths, columns)) <= figure.get_figwidth()

    counts = (-(-len(names) // rows) for rows in range(1, len(names)))
    columns = next(filter(fits, counts), 1)
    rows = -(-len(names) // columns)
    # An "outside" legend would move onto the caption when the saved image grows.
    room = font.get_size_in_points() / 72 * (1.55 * rows + 1) / figure.get_figheight()
    figure.set_layout_engine("constrained", rect=(0, room, 1, 1 - room))
    figure.legend(
        [Line2D([], [], **look) if isinstance(look, dict) else look for look in looks.values()],
        names,
        loc="lower center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=0.2,
        ncols=columns,
        frameon=False,
        fontsize=size,
        columnspacing=1.2,
    )


def caption(figure: Figure, table: pd.DataFrame, *remarks: str, intervals: str = "Bars") -> None:
    """A footnote that says what shows the `intervals`, if any, and how many of `table`'s rows are not drawn."""
    has_interval = measured(table)["ci_low_ms"].notna().any()
    missing = table.loc[table["status"] != "ok", "status"].value_counts()
    bars = f"{intervals}: 95% interval over rounds." if has_interval else "One round: no interval."
    counts = ", ".join(f"{n} {status}" for status, n in missing.items())
    parts = [bars if intervals else "", *remarks, f"Not drawn: {counts}." if counts else ""]
    text = textwrap.fill(" ".join(filter(None, parts)), int(figure.get_figwidth() * 17))
    figure.text(0.01, 0, text, va="top", fontsize="small", color="0.35")


def save(figure: Figure, path: Path) -> None:
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):  # its labels are formulas, which are off
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
    with lettering.quietly(), replacing(path) as temporary:
        lettering.make_drawable(figure, has_viewers_fonts=path.suffix == ".svg")
        with noting(figure, temporary):
            figure.savefig(temporary, format=path.suffix[1:], dpi=DPI, bbox_inches="tight")
