"""Flame graphs as one SVG, which needs no script, font or other file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

import numpy as np

from steadybench.explain import views
from steadybench.explain.changes import stack_changes
from steadybench.explain.explanation import Explanation
from steadybench.explain.wording import signed
from steadybench.files.terminal import printable, shortened
from steadybench.report.units import duration
from steadybench.traces.stacks import FUNCTION, MODULE, SCOPE, Frame, Stack

WIDTH, MARGIN, ROW, CHARACTER = 1100, 12, 19, 6.7  # pixels
MIN_WIDTH = 0.5
SLOWER, FASTER, UNCHANGED = (222, 84, 46), (44, 130, 201), "#dddddd"
MIN_TINT = 0.3
COLOURS = {FUNCTION: "#f2b36b", MODULE: "#8fcbb0", SCOPE: "#8fcbb0"}
DIFFERENCE_KEY = (
    "Width: time in one call. Red: slower in B. Blue: faster. Grey: no change of its own that stands out."
)
PLAIN_KEY = "Width: time in one call. Orange: your functions. Green: layers. Grey: ops and library functions."


@dataclass
class _Node:
    ms: list[float]  # for each side, with all that it calls
    change_ms: float = 0.0  # of its own, where that stands out
    callees: dict[Frame, "_Node"] = field(default_factory=dict)


@dataclass(frozen=True)
class Flame:
    """One point: a graph for each of its sides, on one scale."""

    title: str
    sides: Sequence[str]
    ms: Mapping[Stack, Sequence[float]]  # own time on each side
    changes_ms: Mapping[Stack, float] | None = None

    @staticmethod
    def of_change(title: str, sides: Sequence[str], found: Explanation) -> "Flame":
        times = found.times
        assert times is not None
        a, b, change = *map(views.typical, times.ms), stack_changes(times)
        clear = {row.name for row in found.functions if row.stands_out}
        own = np.column_stack([a, np.where(b > 0, np.maximum(0.0, a + change), 0.0)])
        rows = {(row.name, row.kind): (row.a_ms, row.b_ms) for row in found.functions}
        for group in views.groups(times, views.owner):  # medians do not add up, and the table's are the surer
            totals = own[group.members].sum(0)
            wanted = rows.get((group.frame.name, group.kind), totals)
            own[group.members] *= np.divide(wanted, totals, out=np.ones(2), where=totals > 0)
        ms = dict(zip(times.stacks, own.tolist(), strict=True))
        changed = {stack: two - one for stack, (one, two) in ms.items() if views.owner(stack).name in clear}
        return Flame(title, sides, ms, changed)

    def tree(self) -> _Node:
        root = _Node([0.0] * len(self.sides))
        for stack, ms in self.ms.items():
            path = [root]
            for frame in stack:
                path.append(path[-1].callees.setdefault(frame, _Node([0.0] * len(ms))))
            for depth, node in enumerate(path):
                node.ms = [total + own for total, own in zip(node.ms, ms, strict=True)]
                node.change_ms += (self.changes_ms or {}).get(stack, 0.0) * (
                    depth >= views.owner_depth(stack)
                )
        return root


def _boxes(node: _Node, frame: Frame, side: int, start: float = 0.0, depth: int = 0) -> Iterator[tuple]:
    """Callees stand in the order of their names, so that each keeps its place on both sides."""
    yield node, frame, start, depth
    for callee, below in sorted(node.callees.items(), key=lambda item: item[0].name):
        yield from _boxes(below, callee, side, start, depth + 1)
        start += below.ms[side]


def _tint(share: float) -> str:
    if not share:
        return UNCHANGED
    strength = MIN_TINT + (1 - MIN_TINT) * abs(share)
    return "#" + "".join(
        f"{round(255 - strength * (255 - part)):02x}" for part in (SLOWER if share > 0 else FASTER)
    )


def _text(x: float, y: float, text: str, room: float, weight: str = "normal") -> str:
    fitted = escape(shortened(printable(text), int(room / CHARACTER)))
    return f'<text x="{x:.1f}" y="{y:.1f}" font-weight="{weight}" pointer-events="none">{fitted}</text>'


def _drawn(flame: Flame, top: float) -> tuple[list[str], float]:
    """Its elements, and where they end."""
    root, whole = flame.tree(), WIDTH - 2 * MARGIN
    scale = whole / (max(root.ms) or 1)
    largest = max(abs(node.change_ms) for node, *_ in _boxes(root, views.OUTSIDE, 0)) or 1
    parts, top = [_text(MARGIN, top + 14, flame.title, whole, "bold")], top + 24
    for side, name in enumerate(flame.sides):
        boxes = [box for box in _boxes(root, Frame("", name), side) if box[0].ms[side] * scale >= MIN_WIDTH]
        top += ROW * (1 + max((depth for *_, depth in boxes), default=0))
        for node, frame, start, depth in boxes:
            x, y, width = MARGIN + start * scale, top - ROW * (depth + 1), node.ms[side] * scale
            colour = (
                COLOURS.get(frame.kind, UNCHANGED)
                if flame.changes_ms is None
                else _tint(node.change_ms / largest)
            )
            own = f" ({signed(node.change_ms)})" * bool(node.change_ms and side)
            hover = f"{frame.name}: {' to '.join(map(duration, node.ms))}{own}"
            parts.append(
                f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{ROW - 1}" fill="{colour}" '
                f'stroke="white" stroke-width="0.6"><title>{escape(printable(hover))}</title></rect>'
            )
            labels = (f"{frame.name} {duration(node.ms[side])}{own}", f"{frame.name}{own}", frame.name)
            label = next((each for each in labels if len(each) * CHARACTER <= width - 6), frame.name)
            parts += [_text(x + 3, y + 13, label, width - 6)] if width > 6 + 4 * CHARACTER else []
        top += 14
    return parts, top


def as_svg(flames: Sequence[Flame]) -> str:
    parts, bottom = list[str](), float(MARGIN)
    for flame in flames:
        own, bottom = _drawn(flame, bottom)
        parts += own
    key = DIFFERENCE_KEY if any(flame.changes_ms is not None for flame in flames) else PLAIN_KEY
    height = round(bottom + 8 + MARGIN)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="11" fill="#111111">',
        '<rect width="100%" height="100%" fill="white"/>',
        *parts,
        _text(MARGIN, bottom + 6, f"{key} A callee stands on its caller.", WIDTH),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
