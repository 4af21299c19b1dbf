"""pareto.png: each variant's loss of quality against its speed and its memory."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from steadybench.files.terminal import clipped, printable
from steadybench.models import captions, ranking
from steadybench.models.names import CHECKPOINT, DTYPE
from steadybench.models.tradeoff import Tradeoff
from steadybench.report import callouts, facets, flagged, frames, style
from steadybench.report.lineup import NAMING, Lineup

TITLE = "Quality against speed and memory"
PANEL_INCHES = (6.4, 5.2)
LEGEND_ROW_INCHES = 0.22
MAX_NAMED, MAX_NAME_CHARS = 14, 28  # past these, the points get numbers and a key
MAX_NUMBERED = 40  # past this, only the fronts and the choice do
LOSS_TICKS = (0, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500)
_CHOSEN: dict[str, Any] = {"marker": "o", "ms": 17, "mfc": "none", "mec": "black", "mew": 1.4, "ls": "none"}
_TIED = _CHOSEN | {"mec": "0.55", "mew": 0.9}
_FRONT: dict[str, Any] = {"color": "0.45", "linewidth": 1}
_LIMIT: dict[str, Any] = {"color": "#b03a00", "linewidth": 1, "linestyle": "--"}


def _points(found: Tradeoff) -> pd.DataFrame:
    """A row for each scored variant, the fastest first, with the cells of its deciding time if it has one."""
    choice = found.choice
    rows = ranking.completed(
        pd.DataFrame([each.timed.cells if each.timed else {} for each in choice.variants])
    )
    subjects = [each.subject for each in choice.variants]
    weights_mb = pd.Series([each.amount("weights_mb") for each in choice.variants], dtype=float)
    with_cache = weights_mb + rows["kv_cache_mb"]
    has_cache = with_cache.count() == weights_mb.count()  # or some would look smaller than they are
    return rows.assign(
        name=list(map(found.names.brief, subjects)),
        loss=[choice.losses[each] for each in subjects],
        speed=[each.timed.tokens_per_s if each.timed else np.nan for each in choice.variants],
        memory=with_cache if has_cache else weights_mb,
        has_cache=has_cache,
        # A variant that was not timed has no cells.
        **{column: [each[at] for each in subjects] for at, column in enumerate(NAMING)},
        shape=[each[DTYPE] for each in subjects],
        is_chosen=[each == choice.fastest for each in subjects],
        is_tied=[each in choice.ties for each in subjects],
    )


def _front(rows: pd.DataFrame, x: str) -> pd.DataFrame:
    """Losses that print alike count as equal, or rounding noise would put slow variants on the front."""
    costs = rows.assign(cost=rows[x] if x == "memory" else -rows[x], level=rows["loss"].round(1))
    return ranking.pareto_front(costs, "cost", "level")


def _loss_axis(axes: Axes, losses: "pd.Series[float]", limit: float) -> None:
    """Linear up to 1% and logarithmic beyond, as 8-bit and 4-bit formats are a hundred times apart."""
    axes.set_yscale("symlog", linthresh=1, linscale=0.6)
    low, high = min(2 * losses.min(), 0) - 0.6, max(losses.max(), limit, 1) * 1.8
    axes.set(ylim=(low, high), ylabel="Loss: rise in perplexity (lower is better)")
    ticks = LOSS_TICKS if high < 1000 else (0, *10.0 ** np.arange(0, np.log10(high), 1 + np.log10(high) // 8))
    ticks = (*(-tick for tick in ticks if tick >= 1), *ticks)
    axes.set_yticks([tick for tick in ticks if low <= tick <= high])
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.yaxis.set_minor_locator(NullLocator())
    axes.axhspan(limit, high, color="0.95", zorder=0)
    axes.axhline(limit, zorder=1, **_LIMIT)


def _draw(axes: Axes, rows: pd.DataFrame, x: str, looks: pd.DataFrame) -> None:
    front, bars = _front(rows, x), style.error_bars(rows, rows[x], rate=True) if x == "speed" else None
    axes.step(front[x], front["loss"], where="post", zorder=1, **_FRONT)
    if bars is not None:
        axes.errorbar(rows[x], rows["loss"], xerr=bars, fmt="none", ecolor="0.6", elinewidth=0.8, zorder=2)
    for index, row in rows.iterrows():
        look = {"color": looks.at[index, "color"], "marker": looks.at[index, "marker"], "linestyle": "none"}
        axes.plot(
            row[x],
            row["loss"],
            label=row["name"],
            markersize=7.5,
            mec="white",
            mew=0.4,
            zorder=3 + row["is_chosen"] / 2,
            **look,
        )
        if x == "speed":
            flagged.hollow_marks(axes, rows.loc[[index]], [row[x]], [row["loss"]], look, 6.5)
        if row["is_chosen"] or row["is_tied"]:
            axes.plot(row[x], row["loss"], zorder=2, **(_CHOSEN if row["is_chosen"] else _TIED))


def _cost_axis(axes: Axes, every: pd.DataFrame, x: str) -> None:
    """To hold the rows of `every` device, so that they compare."""
    bars = style.error_bars(every, every[x], rate=True) if x == "speed" else None
    low, high = facets.log_limits(every[x], bars)
    room = (high / low) ** 0.1  # for the labels
    axes.set_xlim(low / room, high * room)
    style.log_axis(axes, "x")


def _x_label(found: Tradeoff, rows: pd.DataFrame, x: str) -> str:
    timed = next((each.timed for each in found.choice.variants if each.timed), None)
    if x == "speed" and timed:
        return f"Tokens/s for {timed.task} (higher is better)"
    has_cache = timed and rows["has_cache"].all()
    return f"Weights{f' and KV cache at {timed.context:,} tokens' if timed and has_cache else ''} (MB)"


def _labels(rows: pd.DataFrame, sides: list[str]) -> tuple["pd.Series[str]", bool]:
    """The text beside each point that gets one, and whether those are numbers."""
    if len(rows) <= MAX_NAMED and rows["name"].str.len().max() <= MAX_NAME_CHARS:
        return pd.Series(style.labels(rows["name"]), rows.index), False
    kept = rows.index
    if len(rows) > MAX_NUMBERED:
        leading = [rows.index[rows["is_chosen"]], *(_front(rows, x).index for x in sides)]
        kept = pd.Index(sorted(list(dict.fromkeys(np.concatenate(leading)))[:MAX_NUMBERED]))
    return pd.Series([str(count) for count in range(1, len(kept) + 1)], kept), True


def _heading(found: Tradeoff, chars: int) -> str:
    choice = found.choice
    ties = f", too close to call against {len(choice.ties)} more" * bool(choice.ties)
    answer = (
        f"{choice.question}: {choice.answer}{ties}"
        if found.timed
        else "For speeds, add `decode` to `suites`."
    )
    answer = "There is nothing to compare it with." if choice.is_moot else answer
    return textwrap.fill(clipped(printable(answer), 2 * chars - 20), chars)


def quality_fronts(places: list[Tradeoff], *tables: pd.DataFrame) -> Figure:
    """A row of panels for each of `places`, which come from `tables`."""
    points = list(map(_points, places))
    every = pd.concat(points)
    sides = [x for x in ("speed", "memory") if every[x].notna().any()]
    if not sides:
        return style.empty(TITLE, "No scored variant has a speed or a size. Add `decode` to `suites`.")
    lineup = Lineup(*tables)
    shapes = {name: look["marker"] for name, look in style.styles(sorted(every["shape"])).items()}
    figure = Figure((PANEL_INCHES[0] * len(sides), PANEL_INCHES[1] * len(places) + 0.5), layout="constrained")
    grid = figure.subplots(len(places), len(sides), squeeze=False)
    wanted, keys = [], {}
    for found, rows, panels in zip(places, points, grid, strict=True):
        looks = pd.DataFrame({"color": lineup.colours(rows), "marker": rows["shape"].map(shapes)})
        labels, are_numbers = _labels(rows, sides)
        for axes, x in zip(panels, sides, strict=True):
            own = rows.dropna(subset=[x])
            _loss_axis(axes, every["loss"], found.choice.max_loss)
            axes.set_xlabel(_x_label(found, rows, x))
            if len(own):
                _draw(axes, own, x, looks)
            _cost_axis(axes, every, x)
            wanted += [
                callouts.Callout(
                    axes, labels[at], row[x], row["loss"], looks.at[at, "color"], row["is_chosen"]
                )
                for at, row in own[own.index.isin(labels.index)].iterrows()
            ]
        title = panels[0].set_title(
            f"{printable(found.place)}\n{_heading(found, 72 * len(sides))}", loc="left"
        )
        # It spans the panels, so a blank title keeps its room.
        panels[-1].set_title("\n" * title.get_text().count("\n") + " ")
        title.set_in_layout(False)
        if are_numbers:
            keys[panels[-1]] = [
                f"{text}  {clipped(printable(rows['name'][at]), 90)}" for at, text in labels.items()
            ]
    key = lineup.key(every)
    # Where each dtype has a colour, its mark takes that.
    key |= {
        name: {"color": "0.4"} | key.get(name, {}) | {"marker": own, "ls": "none"}
        for name, own in shapes.items()
    }
    key |= {"Pareto front": _FRONT, f"limit: {places[0].choice.max_loss:g}%": _LIMIT}
    key |= {"the choice": _CHOSEN | {"ms": 11}} if every["is_chosen"].any() else {}
    key |= {"too close to call": _TIED | {"ms": 11}} if every["is_tied"].any() else {}
    handles = [Line2D([], [], **look) for look in key.values()]
    columns = 3 * len(sides) if max(map(len, key)) < MAX_NAME_CHARS else 2 * len(sides)
    room = LEGEND_ROW_INCHES * (0.5 - (-len(key) // columns)) / figure.get_figheight()
    figure.set_layout_engine("constrained", rect=(0, room, 1, 1 - room))
    figure.legend(
        handles, style.labels(key), loc="lower center", bbox_to_anchor=(0.5, 0), ncols=columns, frameon=False
    )
    names = {each.subject[CHECKPOINT] for found in places for each in found.choice.variants}
    figure.suptitle(", ".join([TITLE, *(style.labels(names) if len(names) == 1 else ())]), fontweight="bold")
    remarks = [f"Loss: {found.choice.meaning} {found.source}" for found in places]
    remarks += [text for found in places for text in (found.unscored, found.wrong)]
    timed = frames.measured(every)
    shown = pd.concat([ranking.completed(table) for table in tables])
    captions.caption(figure, shown, timed, "The loss axis is logarithmic above 1%.", *dict.fromkeys(remarks))
    callouts.write(figure, wanted)
    for axes, lines in keys.items():  # after the layout: the saved image grows to hold them
        _write_key(figure, axes, lines)
    return figure


def _write_key(figure: Figure, axes: Axes, lines: list[str]) -> None:
    size = "small" if len(lines) <= 26 else "x-small" if len(lines) <= 32 else "xx-small"
    figure.text(1.03, 1, "\n".join(lines), va="top", size=size, transform=axes.transAxes)
