"""The plots of the model suites."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from steadybench.models import captions, layout, listed, ranking
from steadybench.models.fronts import quality_fronts
from steadybench.models.own import OWN
from steadybench.models.scaling import scaling
from steadybench.report import callouts, facets, flagged, frames, paced, style
from steadybench.report.lineup import Lineup
from steadybench.report.palette import NEUTRAL
from steadybench.report.sweeps import natural

DEVICE_POINTS = 10  # between a model's marks for two devices
MAX_NAMED_IN_CAPTION = 5


def decode_scaling(decode: pd.DataFrame) -> Figure:
    title = "Decode: one token, batch of 1"
    return scaling(decode, title, ("context", "Context (tokens)"), ("rank_ms", "Time per token (ms)"))


def prefill_scaling(prefill: pd.DataFrame) -> Figure:
    title = "Prefill: one prompt"
    return scaling(prefill, title, ("context", "Prompt length (tokens)"), ("rank_ms", "Prefill time (ms)"))


def batch_scaling(batch: pd.DataFrame) -> Figure:
    contexts = ranking.timed(batch)["context"]
    title = f"Batched decode at a context of {contexts.max():,.0f}" if len(contexts) else "Batched decode"
    return scaling(
        batch, title, ("batch_size", "Batch size (sequences)"), ("rank_tokens_per_s", "Throughput (tokens/s)")
    )


def kv_cache(decode: pd.DataFrame) -> Figure:
    title = "KV cache of one sequence"
    rows = ranking.timed(decode).dropna(subset=["kv_cache_mb"])
    if rows.empty:
        return captions.no_data(title, decode)
    rows, fewer = captions.fewer(rows.assign(kb_per_token=ranking.cache_kb_per_token(rows)), "kb_per_token")
    lineup = Lineup(decode)
    rows = lineup.ordered(ranking.named(rows))
    entries = rows.loc[rows.groupby("name", sort=False)["context"].idxmin()]
    if not any(member.is_swept for member in lineup.of(entries)):
        entries = entries.sort_values("kb_per_token", kind="stable")
    figure, (formula, allocated), names = listed.panels(lineup, entries, 2)

    sizes = entries["kb_per_token"]
    bars = formula.barh(range(len(entries)), sizes, height=0.65, color=list(lineup.colours(entries)))
    texts = [f"{size:,.4g}  {kind}".strip() for size, kind in zip(sizes, entries["type"], strict=True)]
    formula.bar_label(bars, texts, padding=3, size="small")
    for bar, name in zip(bars, names, strict=True):
        bar.set_label(name)
    has_own = (rows["engine"] == OWN).any()
    heading = "Needed" if has_own else "By formula"
    formula.set(title=heading, xlabel="Size per token (kB)", xlim=(0, 1.35 * sizes.max()))
    formula.grid(False, axis="y")
    if key := _draw_allocated(allocated, rows.assign(colour=lineup.colours(rows)), names):
        style.legend(figure, key)
    figure.suptitle(", ".join(filter(None, [title, captions.sameness(rows)])), fontweight="bold")
    place = f"Allocated on {'; '.join(frames.device_names(rows).unique())}."
    hollow = flagged.remark(rows[rows["kv_cache_allocated_mb"] > 0])
    exact = "Flags concern times: sizes are exact." if hollow else "Sizes are exact."
    own = (
        "A model with an adapter needs what its step was seen to write, or what it states." if has_own else ""
    )
    remarks = (hollow, exact, own, "1 kB is 1,000 bytes.", place, captions.random_remark(rows), fewer)
    style.caption(figure, ranking.completed(decode), *remarks, intervals="")
    return figure


def _draw_allocated(axes: Axes, rows: pd.DataFrame, names: Sequence[str]) -> dict[str, Any]:
    """Returns the legend of its marks."""
    axes.set(title="As allocated", xlabel="Size (MB)")
    rows = rows[rows["kv_cache_allocated_mb"] > 0].sort_values("flags", ascending=False, kind="stable")
    rows = rows.drop_duplicates(["name", "context", "kv_cache_allocated_mb"])
    if rows.empty:
        axes.text(0.5, 0.5, "not reported", ha="center", color="0.35", transform=axes.transAxes)
        return {}
    looks = style.marks(sorted(rows["context"].unique()))
    for (name, context), own in rows.groupby(["name", "context"]):
        x, y = own["kv_cache_allocated_mb"], own["name"].map(names.index)
        look = looks[context] | {"color": own["colour"].iloc[0]}
        axes.plot(x, y, markersize=5, label=f"{name}, context {context:,.0f}", **look)
        flagged.hollow_marks(axes, own, x, y, look, 5)
    axes.set_xlim(facets.log_limits(rows["kv_cache_allocated_mb"]))
    style.log_axis(axes, "x")
    return {f"context {context:,.0f}": look | {"color": NEUTRAL} for context, look in looks.items()}


def _left_out(reason: str, rows: pd.DataFrame, drawn: pd.DataFrame) -> str:
    names = sorted(set(rows["checkpoint"]) - set(drawn["checkpoint"]), key=natural)
    if len(names) > MAX_NAMED_IN_CAPTION:
        return f"{reason}: {len(names)} checkpoints."
    return f"{reason}: {', '.join(map(style.label, names))}." if names else ""


def pareto(decode: pd.DataFrame, quality: pd.DataFrame | None = None) -> Figure:
    if places := ranking.tradeoffs({"decode": decode, "quality": quality}):
        return quality_fronts(places, decode, pd.DataFrame(quality))
    return _validation_fronts(decode, captions.how_to_score(quality))


def _validation_fronts(decode: pd.DataFrame, advice: str) -> Figure:
    title = "Validation loss against speed and cache"
    measured = ranking.timed(decode)
    if decode.empty:
        return style.empty(title, f"No decode step was timed: add `decode` to `suites`. {advice}")
    if measured.empty:
        return captions.no_data(title, decode)
    scored = measured[np.isfinite(measured["val_loss"])]
    if scored.empty and (measured["weights"] == "random").all():
        return style.empty(title, "No checkpoint has a validation loss: all weights are random.")
    if scored.empty:
        return style.empty(title, f"No checkpoint has a validation loss or a score. {advice}")
    shared = ranking.at_shared(scored)
    rows = shared.assign(place=frames.device_names(shared), kb_per_token=ranking.cache_kb_per_token(shared))
    rows["name"] = ranking.entry_names(rows)
    context = f"a context of {rows['context'].iloc[0]:,.0f}"
    # Past the number of distinct looks, only the fronts are named, and the rest are grey.
    parts = [(place, own, "rank_ms") for place, own in rows.groupby("place", sort=False)]
    parts += [("Cache", rows.drop_duplicates(["checkpoint", "dtype", "kb_per_token"]), "kb_per_token")]
    parts = [part for part in parts if part[1][part[2]].notna().any()]
    fronts = [ranking.pareto_front(own, cost) for _, own, cost in parts]
    named = rows if rows["name"].nunique() <= captions.MAX_CHECKPOINTS else pd.concat(fronts)
    lineup = Lineup(decode)
    named = lineup.ordered(named)
    looks = {name: look | {"linestyle": "none"} for name, look in lineup.looks(named, named["name"]).items()}

    inches = (4.8, 4.2) if len(looks) <= style.LEGEND_ROWS else (6.4, 5.4)
    figure, panels = style.panels(len(parts), 2 if len(parts) == 4 else 3, inches)
    notes = []
    for axes, (heading, own, cost), front in zip(panels, parts, fronts, strict=True):
        x = "rank_tokens_per_s" if cost == "rank_ms" else cost
        _draw_front(axes, own, front, x, looks)
        _scale_front(axes, rows, x)
        facets.set_title(axes, heading)
        axes.set_xlabel(f"Decode at {context} (tokens/s)" if x != cost else "KV cache per token (kB)")
        notes += [
            callouts.Callout(axes, style.label(row["name"]), row[x], row["val_loss"])
            for _, row in front.iterrows()
        ]
    style.legend(figure, looks)
    figure.suptitle(", ".join(filter(None, [title, captions.sameness(rows)])), fontweight="bold")
    remarks = (
        "Line and large marks: the Pareto front. Losses compare only on the same data and vocabulary.",
        captions.rounding_remark(rows, advice),
        _left_out("No loss", measured, scored),
        _left_out(f"Not measured at {context}", scored, rows),
    )
    captions.caption(figure, ranking.completed(decode), rows, *remarks)
    callouts.write(figure, notes)
    return figure


def _draw_front(axes: Axes, rows: pd.DataFrame, front: pd.DataFrame, x: str, looks: dict[str, Any]) -> None:
    axes.step(front[x], front["val_loss"], where="post", color="0.45", linewidth=1, zorder=1)
    bars = style.error_bars(rows, rows[x], rate=True) if x == "rank_tokens_per_s" else None
    if bars is not None:
        axes.errorbar(
            rows[x], rows["val_loss"], xerr=bars, fmt="none", ecolor="0.7", elinewidth=0.8, zorder=1
        )
    for index, row in rows.iterrows():
        look = looks.get(row["name"], {"color": "0.75", "marker": ".", "linestyle": "none"})
        size = 9 if index in front.index else 5.5
        axes.plot(
            row[x],
            row["val_loss"],
            markersize=size,
            markeredgecolor="white",
            markeredgewidth=0.4,
            label=row["name"],
            **look,
        )
        if row["flags"]:
            flagged.hollow_marks(axes, rows.loc[[index]], [row[x]], [row["val_loss"]], look, size - 1)


def _scale_front(axes: Axes, every: pd.DataFrame, x: str) -> None:
    """To hold the rows of `every` panel, so that they compare."""
    bars = style.error_bars(every, every[x], rate=True) if x == "rank_tokens_per_s" else None
    low, high = every["val_loss"].min(), every["val_loss"].max()
    margin = 0.1 * (high - low or abs(high) or 1)
    axes.set(
        ylabel="Validation loss", xlim=facets.log_limits(every[x], bars), ylim=(low - margin, high + margin)
    )
    style.log_axis(axes, "x")


def devices(prefill: pd.DataFrame, decode: pd.DataFrame, batch: pd.DataFrame) -> Figure:
    title = "Devices compared"
    parts = {}
    for table, parameter, heading in (
        (prefill, "context", "Prefill of {:,.0f} tokens"),
        (decode, "context", "Decode at a context of {:,.0f}"),
        (batch, "batch_size", "Decode in batches of {:,.0f}"),
    ):
        if len(shared := ranking.at_shared(ranking.timed(table), parameter)):
            parts[heading.format(shared[parameter].iloc[0])] = shared
    if not parts:
        return captions.no_data(title, prefill, decode, batch)
    rows, fewer = captions.fewer(
        pd.concat([own.assign(part=part) for part, own in parts.items()], ignore_index=True)
    )
    rows = ranking.named(rows).assign(place=frames.device_names(rows))
    loose = rows["place"].nunique() > 1 or rows["name"].nunique() == 1  # no pacer links two devices
    rows = paced.loosely(rows) if loose else rows
    lineup, x = Lineup(prefill, decode, batch), "rank_tokens_per_s"
    looks: dict[str, Any] = {
        place: look | {"color": NEUTRAL} for place, look in style.marks(rows["place"]).items()
    }
    row_inches = 0.08 + DEVICE_POINTS / 72 * len(looks)
    figure, panels, names = listed.panels(lineup, lineup.ordered(rows), rows["part"].nunique(), row_inches)
    for axes, (heading, part) in zip(panels, rows.groupby("part", sort=False), strict=True):
        for number, (place, look) in enumerate(looks.items()):
            own, down = part[part["place"] == place], DEVICE_POINTS * (number - (len(looks) - 1) / 2)
            texts = list(map(layout.figure, own[x]))
            listed.draw_marks(axes, lineup, own, names, x, True, texts, look["marker"], down)
        axes.set(title=heading, xlabel="Throughput (tokens/s)")
        listed.scale(axes, rows, x, rate=True, room=0.2)
    heading = ", ".join(filter(None, [title, captions.sameness(rows)]))
    figure.suptitle(heading if len(looks) > 1 else f"{heading}\n{rows['place'].iloc[0]}", fontweight="bold")
    if len(looks) > 1:
        handles = [Line2D([], [], **look) for look in looks.values()]
        labels = [place.replace(": ", ":\n", 1) for place in looks]
        figure.legend(handles, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    alone = "Only one device was measured: list more under `devices`." if len(looks) == 1 else ""
    every = pd.concat([ranking.completed(table) for table in (prefill, decode, batch) if len(table)])
    captions.caption(figure, every, rows, captions.random_remark(rows), alone, fewer, loose=loose)
    return figure
