"""Labels for the marks of a scatter plot, each where it covers the least."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from steadybench.report import lettering

# In points. From the second ring on, a line leads to the mark.
RINGS = (5.5, 11, 18, 27, 38, 52, 70)
MAX_BOXES = 1000  # along one line, as a wild interval reaches far outside its panel
_ANGLES = np.arange(16) * np.pi / 8
_STEPS = np.linspace(0.15, 0.95, 12)[:, None, None]  # along a line, to see what it crosses


@dataclass(frozen=True)
class Callout:
    axes: Axes
    text: str
    x: float
    y: float
    colour: str = "0.15"
    is_bold: bool = False


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How many of `others` each of `boxes` meets. A box is [low or high, x or y]."""
    low, high = boxes[..., None, 0, :], boxes[..., None, 1, :]
    return ((low < others[:, 1]) & (high > others[:, 0])).all(-1).sum(-1)


def _as_boxes(points: np.ndarray, half: float | np.ndarray) -> np.ndarray:
    return np.stack([points - half, points + half], -2)


def _strokes(axes: Axes) -> np.ndarray:
    """Small boxes along the lines and bars of a panel."""
    found = [np.empty((0, 2))]
    drawn = [(line, line.get_path()) for line in axes.lines if line.get_linestyle() != "None"]
    for artist, path in [*drawn, *((bars, path) for bars in axes.collections for path in bars.get_paths())]:
        corners = artist.get_transform().transform(path.vertices)
        for start, end in pairwise(corners) if np.isfinite(corners).all() else ():
            found.append(np.linspace(start, end, 2 + int(min(np.abs(end - start).max() / 6, MAX_BOXES))))
    return _as_boxes(np.concatenate(found), 0.5)


@lettering.quietly()
def write(figure: Figure, wanted: Sequence[Callout]) -> None:
    """Call it last: it fixes the layout, so that the labels stay where they fit."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    scale = figure.dpi / 72
    lines = [line for axes in figure.axes for line in axes.lines if line.get_linestyle() == "None"]
    centres = [line.get_transform().transform(line.get_xydata()) for line in lines]
    radii = [line.get_markersize() * scale / 2 for line in lines]
    marks = np.concatenate([np.empty((0, 2, 2)), *map(_as_boxes, centres, radii)])
    strokes = {axes: _strokes(axes) for axes in figure.axes}
    texts = leaders = np.empty((0, 2, 2))
    ways = np.tile(np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], -1), (len(RINGS), 1))
    reach = np.repeat(RINGS, len(_ANGLES)) * scale
    for each in sorted(wanted, key=lambda each: not each.is_bold):
        weight = "bold" if each.is_bold else "normal"
        note = each.axes.text(0, 0, each.text, size="small", color=each.colour, weight=weight, zorder=6)
        half, own = (
            np.array(note.get_window_extent().size) / 2 + 1,
            each.axes.transData.transform((each.x, each.y)),
        )
        ends = own + ways * reach[:, None]
        middles = ends + half * np.sign(ways.round(6))
        boxes, paths = _as_boxes(middles, half), _as_boxes(own + _STEPS * (ends - own), 0.5)
        frame = each.axes.get_window_extent().get_points()
        others = marks[~((marks[:, 0] < own) & (marks[:, 1] > own)).all(-1)]
        has_line = reach > RINGS[0] * scale
        cost = reach / scale + 3 * (np.abs(ways).min(-1) > 0.01)
        cost += 1000 * ((boxes[:, 0] < frame[0]) | (boxes[:, 1] > frame[1])).any(-1)
        cost += 400 * _overlaps(boxes, texts) + 200 * _overlaps(boxes, marks) + 8 * _overlaps(boxes, leaders)
        cost += 14 * (_overlaps(boxes, strokes[each.axes]) > 0)
        cost += 25 * _overlaps(paths, texts).sum(0) + 6 * _overlaps(paths, others).sum(0)
        # Without a line, a label near another mark could be taken for that mark's.
        cost += 15 * ~has_line * _overlaps(_as_boxes(middles, half + 5 * scale), others)
        best, to_data = int(cost.argmin()), each.axes.transData.inverted().transform
        note.set(position=to_data(middles[best]), ha="center", va="center")
        texts = np.concatenate([texts, boxes[[best]]])
        if has_line[best]:
            line = {"arrowstyle": "-", "color": each.colour, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
            each.axes.annotate("", (each.x, each.y), tuple(to_data(ends[best])), arrowprops=line)
            leaders = np.concatenate([leaders, paths[:, best]])
