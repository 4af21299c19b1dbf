"""The largest parts of each profiled point."""

import textwrap

import pandas as pd
from matplotlib.figure import Figure

from steadybench.explain.closing import by_point
from steadybench.files.terminal import visible
from steadybench.report import flagged, style
from steadybench.report.palette import COLOURS, NEUTRAL

TITLE = "Where a call's time goes"
MAX_PANELS, MAX_BARS = 12, 10


def own_times(table: pd.DataFrame) -> Figure:
    every = by_point(table.astype(object).where(table.notna(), None).to_dict("records"))
    if not every:
        return style.empty(TITLE, "No point was profiled. The table's notes say why.")
    points = dict(list(every.items())[:MAX_PANELS])
    bars = min(MAX_BARS + 1, max(map(len, points.values())))
    figure, panels = style.panels(len(points), 2, (6.4, 1.3 + 0.24 * bars))
    for axes, (title, parts) in zip(panels, points.items(), strict=True):
        shown = [(str(part["name"]), part["own_ms"], part["share_pct"]) for part in parts[:MAX_BARS]]
        colours = [COLOURS[0]] * len(shown)
        if rest := parts[MAX_BARS:]:
            rest_ms, rest_pct = (sum(part[key] for part in rest) for key in ("own_ms", "share_pct"))
            shown.append((f"{len(rest)} more", rest_ms, rest_pct))
            colours.append(NEUTRAL)
        names, ms, shares = zip(*shown, strict=True)
        drawn = axes.barh(range(len(ms)), ms, color=colours)
        flagged.hollow_bars(drawn, pd.DataFrame(parts[:1] * len(ms)))
        axes.bar_label(drawn, [f"{own:.0f}%" for own in shares], padding=3)
        axes.set_yticks(range(len(ms)), [style.label(name) for name in names])
        axes.set(ylim=(bars - 0.4, -0.6), xlim=(0, 1.15 * max(ms)), xlabel="Own time in one call (ms)")
        axes.set_title(textwrap.fill(visible(title), 52, max_lines=2), size="small")
        axes.grid(False, axis="y")
    figure.suptitle(TITLE)
    fewer = f" Only {MAX_PANELS} of {len(every)} points are drawn." * (len(every) > MAX_PANELS)
    remark = f"From a profiled pass. Own time includes the ops and library calls that a part makes.{fewer}"
    remark = textwrap.fill(f"{remark} {flagged.remark(table)}", int(figure.get_figwidth() * 15))
    figure.text(0.01, 0, remark, va="top", fontsize="small", color="0.35")
    return figure
