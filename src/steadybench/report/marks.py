"""What each mark of a figure stands for, and where it lies in the saved picture.

It is read from the figure's own artists and kept inside the PNG, so the page can show a mark's value for any plot.
A value is the artist's data, whatever a transform does to its place. A name is its label, or else its legend entry.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.category import StrCategoryLocator
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, ScalarFormatter

from steadybench.errors import warn
from steadybench.files.terminal import visible
from steadybench.report import notes
from steadybench.report.units import figure as rounded

MAX_MARKS = 20_000  # a denser plot stays a picture
REACH_PIXELS = 10  # around a mark's centre
_NUMBER = re.compile(r"(-?[\d,]*\.?\d+(?:e[-+]?\d+)?)(.*)")
_POWERS = {"": 0, "k": 3, "M": 6, "G": 9, "T": 12}
_NO_MARKER = ("None", "none", "", " ", None)
_WHITE, _CLEAR = "#ffffff", "none"
_described: "WeakKeyDictionary[Artist, list[str]]" = WeakKeyDictionary()


def describe(artist: Artist, remarks: Iterable[object]) -> None:
    """Adds a line to what each point of a line or a scatter says, for what neither its label nor the axes tell."""
    _described[artist] = list(map(str, remarks))


@dataclass
class _Mark:
    name: str
    at: tuple[float, float]  # in data
    box: np.ndarray  # two corners on the display, which are the same for a point
    is_cover: bool = False  # hollow and nameless
    width: tuple[int, float] | None = None  # a bar's, with the axis along which it is wide
    remark: str = ""
    intervals: dict[int, tuple[float, float]] = field(default_factory=dict)  # by axis


def _parsed(text: str) -> tuple[float, str]:
    """The number that a tick's label starts with, and the rest."""
    found = _NUMBER.fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    return (float(found[1].replace(",", "")), found[2]) if found else (math.nan, text)


def _spells(text: str, value: float) -> bool:
    """Whether it is that value to three digits. After a unit, such as µs or %, it may be off by a power of ten."""
    shown, unit = _parsed(text)
    if not (value and shown / value > 0):
        return shown == value
    power = math.log10(shown / value)
    return abs(power + _POWERS.get(unit, -round(power))) < 0.0025


def _one_line(text: str) -> str:
    return ", ".join(filter(None, map(str.strip, text.splitlines())))


class _Scale:
    """Reads values off an axis, which may list names in place of numbers."""

    def __init__(self, axes: Axes, which: int) -> None:
        self._axis = (axes.xaxis, axes.yaxis)[which]
        others = [(each.xaxis, each.yaxis)[which] for each in axes.figure.axes if each is not axes]
        self._ticks = self._ticks_of(self._axis)
        if self._ticks and not any(self._ticks.values()):  # the names are beside the first panel
            alike = (own for own in map(self._ticks_of, others) if own.keys() == self._ticks.keys())
            self._ticks = next((own for own in alike if any(own.values())), self._ticks)
        shared = (axes.get_shared_x_axes, axes.get_shared_y_axes)[which]().get_siblings(axes)
        labels = [axis.get_label_text() for axis in (self._axis, *others) if axis.axes in (axes, *shared)]
        labels.append((axes.figure.get_supxlabel, axes.figure.get_supylabel)[which]())
        spelled = [_spells(text, tick) for tick, text in self._ticks.items() if text]
        self._has_names = (
            bool(self._ticks) and self._axis.get_scale() == "linear" and not (spelled and all(spelled))
        )
        self.label = " ".join(next(filter(None, labels), "" if self._has_names else "xy"[which]).split())

    @staticmethod
    def _ticks_of(axis: Any) -> dict[float, str]:
        if not isinstance(axis.get_major_locator(), FixedLocator | StrCategoryLocator):
            return {}
        ticks = list(axis.get_majorticklocs())
        return dict(zip(ticks, map(str, axis.get_major_formatter().format_ticks(ticks)), strict=True))

    def _number(self, value: float) -> str:
        """With the unit that the ticks have, if they have one."""
        formatter = self._axis.get_major_formatter()
        if not isinstance(formatter, ScalarFormatter) and self._axis.get_scale() != "function":
            text = str(formatter(float(f"{value:.4g}")))
            if _parsed(text)[1] not in _POWERS and _spells(text, value):
                return text
        return rounded(float(f"{value:.12g}"))

    def read(self, value: float, interval: Sequence[float] = (), width: float = 0) -> str:
        """A bar that has a `width` may stand beside its tick."""
        if self._has_names or (width and self._ticks):
            return _one_line(self._ticks[min(self._ticks, key=lambda tick: abs(tick - value))])
        if width and not math.isclose(value, round(value)):
            return f"{self._number(value - width / 2)} to {self._number(value + width / 2)}"
        ends = " to ".join(map(self._number, interval)) if len(set(interval)) > 1 else ""
        return self._number(value) + f" ({ends})" * bool(ends)


def _colour(colour: Any) -> str:
    return _CLEAR if isinstance(colour, str) and colour.lower() == _CLEAR else to_hex(colour)


def _look(artist: Any) -> tuple[Any, ...]:
    """What a legend shows of it, the most telling first."""
    if isinstance(artist, Line2D):
        return _colour(artist.get_color()), artist.get_marker(), artist.get_linestyle()
    if isinstance(artist, Patch):
        face = _colour(artist.get_facecolor())
        return (_colour(artist.get_edgecolor()) if face == _WHITE else face,)
    faces = set(map(_colour, artist.get_facecolor())) if isinstance(artist, PathCollection) else set()
    return (faces.pop() if len(faces) == 1 else None,)


def _label(*artists: Any) -> str:
    labels = (str(artist.get_label() or "") for artist in artists if artist is not None)
    return next(
        (label for label in labels if label and not re.match(r"_(child|container|nolegend)", label)), ""
    )


def _in_legend(axes: Axes, artist: Artist) -> str:
    """The one entry that looks like it."""
    look = _look(artist)
    legends = [axes.get_legend()] if axes.get_legend() else axes.figure.legends
    entries = [
        (_look(handle), text.get_text())
        for legend in filter(None, legends)
        for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=False)
    ]
    for length in range(1, len(look) + 1) if look[0] else ():
        if len(names := {name for own, name in entries if own[:length] == look[:length]}) == 1:
            return " ".join(names.pop().split())
    return ""


def _segments(bars: ErrorbarContainer | None) -> list[list[np.ndarray]]:
    """For each direction, the two ends of each point's bar; fewer where it has none."""
    return [list(map(np.asarray, lines.get_segments())) for lines in bars.lines[2]] if bars else []


def _interval(ends: np.ndarray, at: Sequence[float]) -> dict[int, tuple[float, float]] | None:
    """By axis. None if that bar does not pass through the point."""
    if ends.shape != (2, 2) or not np.isfinite(ends).all():
        return {}
    low, high, slack = ends.min(0), ends.max(0), 1e-9 * np.abs(at)
    if not ((low - slack <= at) & (at <= high + slack)).all():
        return None
    return {which: (low[which], high[which]) for which in (0, 1) if high[which] > low[which]}


def _give_intervals(marks: Sequence[_Mark], segments: Sequence[np.ndarray]) -> bool:
    """To as many marks as there are bars, if each bar passes through its own."""
    if len(marks) != len(segments) or (segments and _interval(segments[0], marks[0].at) is None):
        return False
    found = [_interval(ends, mark.at) for ends, mark in zip(segments, marks, strict=True)]
    if None in found:
        return False
    for mark, own in zip(marks, found, strict=True):
        mark.intervals |= own or {}
    return True


def _bars(axes: Axes, bars: BarContainer) -> list[_Mark]:
    marks, across = [], int(bars.orientation == "horizontal")
    values = np.asarray(() if bars.datavalues is None else bars.datavalues, float)
    for bar, value in zip(bars.patches, values, strict=False):
        place, width = float(bar.get_center()[across]), (bar.get_width(), bar.get_height())[across]
        name = _label(bar, bars) or _in_legend(axes, bar)
        at = (value, place) if across else (place, value)
        marks.append(_Mark(name, at, bar.get_window_extent().get_points(), width=(across, width)))
    for segments in _segments(bars.errorbar):
        _give_intervals(marks, segments)
    return marks


def _points(axes: Axes, artist: Line2D | PathCollection, owner: Any) -> list[_Mark]:
    if isinstance(artist, Line2D):
        data, transform = artist.get_xydata(), artist.get_transform()
        is_hollow = _colour(artist.get_markerfacecolor()) in (_WHITE, _CLEAR)
    else:
        data, transform, is_hollow = artist.get_offsets(), artist.get_offset_transform(), False
    if any(
        transform is other
        for other in (axes.transAxes, axes.get_xaxis_transform(), axes.get_yaxis_transform())
    ):
        return []
    data, label = np.ma.filled(np.ma.asarray(data, float), np.nan), _label(artist, owner)
    name, remarks = label or _in_legend(axes, artist), _described.get(artist, [""] * len(data))
    return [
        _Mark(name, (x, y), np.array([place, place]), is_hollow and not label, remark=remark)
        for remark, (x, y), place in zip(remarks, data, transform.transform(data), strict=True)
    ]


def _spot(mark: _Mark) -> tuple[str, ...]:
    return tuple(f"{value:.9g}" for value in mark.at)


def _dots(axes: Axes) -> list[_Mark]:
    """The marks of lines and scatters. A line without marks or a label is a guide, unless all are such."""
    bars = [each for each in axes.containers if isinstance(each, ErrorbarContainer)]
    owners: dict[Artist, ErrorbarContainer] = {each.lines[0]: each for each in bars}
    caps = {cap for each in bars for cap in each.lines[1]}
    order = {child: number for number, child in enumerate(axes.get_children())}
    drawn = [each for each in order if isinstance(each, Line2D | PathCollection) and each not in caps]
    chosen = [
        each
        for each in drawn
        if not isinstance(each, Line2D)
        or each.get_marker() not in _NO_MARKER
        or _label(each, owners.get(each))
    ]
    chosen = chosen or ([] if axes.containers or axes.texts else drawn)
    found = {each: _points(axes, each, owners.get(each)) for each in chosen if each.get_visible()}
    filled = {_spot(mark) for own in found.values() for mark in own if not mark.is_cover}
    found = {
        artist: own
        for artist, own in found.items()
        if not all(mark.is_cover and _spot(mark) in filled for mark in own)
    }
    of_bars = [each.errorbar for each in axes.containers if isinstance(each, BarContainer)]
    for each in (each for each in bars if each.lines[2] and not any(each is other for other in of_bars)):
        # Bars that were drawn by themselves belong to the marks that come next.
        start = order[each.lines[0] or each.lines[2][0]]
        following = [mark for artist, own in found.items() if order[artist] >= start for mark in own]
        for segments in _segments(each):
            _give_intervals(following[: len(segments)], segments)
    return [mark for own in found.values() for mark in own]


def _panel(axes: Axes, to_picture: Any) -> Iterator[dict[str, Any]]:
    marks = [mark for each in axes.containers if isinstance(each, BarContainer) for mark in _bars(axes, each)]
    scales = [_Scale(axes, which) for which in (0, 1)]
    frame, seen = axes.bbox.padded(1).get_points(), set()
    for mark in [*marks, *_dots(axes)]:
        low, high = np.maximum(mark.box.min(0), frame[0]), np.minimum(mark.box.max(0), frame[1])
        if not (np.isfinite(mark.at).all() and (low <= high).all()):
            continue
        names, values = [mark.name], [mark.remark] * bool(mark.remark)
        for which, scale in enumerate(scales):
            width = mark.width[1] if mark.width and mark.width[0] == which else 0
            text = scale.read(mark.at[which], mark.intervals.get(which, ()), width)
            values += [f"{scale.label}: {text}"] if scale.label and text else []
            names = names if scale.label or mark.name.startswith(f"{text}, ") else [text, *names]
        name = visible(", ".join(dict.fromkeys(filter(None, names))))
        corners = to_picture.transform([low, high])
        reach = 0 if mark.width else REACH_PIXELS
        if (key := (name, *values)) not in seen:
            seen.add(key)
            box = (corners + np.array([[-reach], [reach]])).round(1).ravel().tolist()
            yield {"name": name, "values": list(map(visible, values)), "box": box}


def _title(axes: Axes) -> str:
    return visible(_one_line("\n".join(axes.get_title(side) for side in ("left", "center", "right"))))


def _read(figure: Figure, to_picture: Any) -> notes.Notes:
    drawn = [axes for axes in figure.axes if axes.axison and axes.name == "rectilinear"]
    count = sum(np.size(line.get_xdata()) for axes in drawn for line in axes.lines)
    count += sum(np.size(each.get_offsets()) // 2 for axes in drawn for each in axes.collections)
    panels = [
        {"title": _title(axes), "marks": marks}
        for axes in drawn
        if count <= MAX_MARKS and (marks := list(_panel(axes, to_picture)))
    ]
    titles = [visible(_one_line(figure.get_suptitle())), *map(_title, figure.axes)]
    return {"title": next(filter(None, titles), ""), "panels": panels}


@contextmanager
def noting(figure: Figure, path: Path) -> Iterator[None]:
    """Around saving `figure` to `path`. A PNG then holds its marks, each with a box in pixels from the bottom left."""
    saved: list[Any] = []  # a tight picture has other bounds than its figure, and only while it is drawn
    watch = figure.canvas.mpl_connect("draw_event", lambda _: saved.append(figure.transFigure.frozen()))
    try:
        yield
    finally:
        figure.canvas.mpl_disconnect(watch)
    if saved and notes.is_png(picture := path.read_bytes()):
        try:
            found = _read(figure, figure.transFigure.inverted() + saved[-1])
        except Exception as error:  # a plug-in may draw anything, and its picture is sound
            warn(f"the report will not show the values of a plot's marks: {type(error).__name__}: {error}")
        else:
            path.write_bytes(notes.added(picture, found))
