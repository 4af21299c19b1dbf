"""Type and lines at the size in which a paper prints them."""

import functools
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from steadybench.files.terminal import visible, width
from steadybench.report import style  # noqa: F401  (importing it sets the look that SETTINGS adjust)

POINTS = 8
SMALL_POINTS = 7
NOTE_POINTS = 6
SETTINGS: dict[Any, Any] = {
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), POINTS),
    **dict.fromkeys(
        ("legend.fontsize", "legend.title_fontsize", "xtick.labelsize", "ytick.labelsize"), SMALL_POINTS
    ),
    **{"axes.linewidth": 0.6, "grid.linewidth": 0.4, "grid.color": ".88"},
    **{"lines.linewidth": 1.0, "lines.markersize": 3.5, "savefig.pad_inches": 0.02},
    **{"xtick.major.size": 0, "ytick.major.size": 0, "xtick.minor.size": 0, "ytick.minor.size": 0},
}


@functools.lru_cache(4096)
def inches(text: str, points: float = POINTS) -> float:
    """Its width. Other scripts may end up in another font, or spelled out, so they get room to spare."""
    text = visible(text)
    usual = "".join(
        each if each < "\u0250" or "\u2010" <= each <= "\u2026" else "MM" * width(each) for each in text
    )
    return text_to_path.get_text_width_height_descent(usual, FontProperties(size=points), False)[0] / 72


def wrapped(text: str, room_inches: float, points: float) -> str:
    if not text.strip():
        return ""
    count = len(text)
    while (
        count > 8
        and (widest := max(inches(line, points) for line in textwrap.wrap(text, count))) > room_inches
    ):
        count = min(count - 1, int(count * (room_inches / widest) ** 0.5))
    return textwrap.fill(text, max(count, 8))


def add_notes(figure: Figure, notes: Sequence[str]) -> None:
    """Below the figure, whose file grows to hold them."""
    text = wrapped(" ".join(notes), figure.get_figwidth() - 0.1, NOTE_POINTS)
    figure.text(0.005, -0.03 / figure.get_figheight(), text, va="top", size=NOTE_POINTS, color="0.3")
