"""Makes the text of a figure drawable, whatever script a user's names are in."""

import functools
import logging
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axis import Axis, YAxis
from matplotlib.category import StrCategoryFormatter
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, FuncFormatter

from steadybench.files.terminal import visible, width

CHARACTER_INCHES = 0.08
MAX_MORE_INCHES = 60
MAX_WORD_CHARS = 16
LEGEND_COLUMNS = 4  # at most, under a panel
REMARK = "In [ ]: characters that no font on this machine has. Install the Noto fonts to see them."


@contextmanager
def quietly() -> Iterator[None]:
    """Without matplotlib's remark on each glyph, or bold face, that a font lacks."""
    logger = logging.getLogger("matplotlib.font_manager")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            yield
    finally:
        logger.setLevel(level)


@functools.cache
def _installed() -> list[Any]:
    """With those that are newer than matplotlib's cache. Regular faces without serifs come first."""
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(Exception):  # a bitmap font, or a damaged one
            manager.addfont(path)
    # Its own are for formulas, or have a box for every character.
    fonts = (font for font in manager.ttflist if not font.fname.startswith(matplotlib.get_data_path()))
    return sorted(fonts, key=lambda font: ("Sans" not in font.name, font.weight != 400, font.name))


def _lacking(path: str, characters: set[str]) -> set[str]:
    with suppress(OSError, RuntimeError):
        font = FT2Font(path)
        return {each for each in characters if not font.get_char_index(ord(each))}
    return characters


def _fallbacks(characters: set[str]) -> tuple[list[str], set[str]]:
    """(families that have what the usual font lacks, the characters that none has)."""
    missing = _lacking(font_manager.findfont(font_manager.FontProperties()), characters)
    families: dict[str, None] = {}
    usual = [("DejaVu Sans", font_manager.findfont("DejaVu Sans"))]  # where Arial took its place
    for name, path in [*usual, *((font.name, font.fname) for font in _installed())] if missing else ():
        if missing and (left := _lacking(path, missing)) != missing:
            families[name], missing = None, left
    return list(families), missing


def _spellings(characters: set[str]) -> dict[int, str]:
    """Each by its sound or name, as `[ka]` or `[rocket]`, where that tells it from the others; else by number."""
    words = {
        each: re.split(" (?:LETTER|SYLLABLE|CHARACTER|SIGN) ", unicodedata.name(each, ""))[-1].lower()
        for each in characters
    }
    counts = Counter(words.values())
    return {
        ord(each): f"[{word}]"
        if 0 < len(word) <= MAX_WORD_CHARS and counts[word] == 1
        else f"[U+{ord(each):04X}]"
        for each, word in words.items()
    }


def _names_on(axis: Axis) -> list[str]:
    formatter = axis.get_major_formatter()
    if not isinstance(formatter, FixedFormatter | FuncFormatter | StrCategoryFormatter):
        return []
    return list(map(str, formatter.format_ticks(list(axis.get_majorticklocs()))))


def _rewrite_ticks(axis: Axis, rewrite: Callable[[str], str]) -> None:
    formatter: Any = axis.get_major_formatter()
    axis.set_major_formatter(lambda value, place: rewrite(str(formatter(value, place))))


def make_drawable(figure: Figure, has_viewers_fonts: bool) -> None:
    """Control characters are spelled out. So are those that no font has, unless the viewer brings the fonts."""
    texts = figure.findobj(Text)
    ticks = {axis: _names_on(axis) for axis in figure.findobj(Axis)}
    written = "".join(
        [*(text.get_text() for text in texts), *(name for own in ticks.values() for name in own)]
    )
    families, missing = _fallbacks({each for each in visible(written) if not each.isascii()})
    spelled = {} if has_viewers_fonts else _spellings(missing)
    if not (families or spelled) and visible(written) == written:
        return

    def rewrite(text: str) -> str:
        return visible(text).translate(spelled)

    def growth(names: Iterable[str], count: int = 1) -> int:
        return sum(sorted(width(rewrite(name)) - width(name) for name in names)[-count:])

    # Longer text would squeeze the panels.
    more = sum(growth(names) for axis, names in ticks.items() if isinstance(axis, YAxis))
    for axes in figure.axes:
        legend = axes.get_legend()
        more += max(
            growth(text.get_text() for text in (axes.title, *axes.texts)),
            growth((text.get_text() for text in legend.get_texts()), LEGEND_COLUMNS) if legend else 0,
        )
    figure.set_figwidth(figure.get_figwidth() + min(CHARACTER_INCHES * more, MAX_MORE_INCHES))
    for text in texts:
        text.set(text=rewrite(text.get_text()), fontfamily=[*text.get_fontfamily(), *families])
    for axis, names in ticks.items():
        if names != list(map(rewrite, names)):
            _rewrite_ticks(axis, rewrite)
    if spelled:
        top = max([figure.bbox.y1, *(text.get_window_extent().y1 for text in figure.texts)])  # of a title
        figure.text(0.01, top / figure.bbox.y1, REMARK, va="bottom", fontsize="small", color="0.35")
