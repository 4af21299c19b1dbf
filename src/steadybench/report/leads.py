"""The one rule for whether a row is ahead of another, and how sure a figure may look.

The terminal, the plots and every answer on the page go by it. Cells may be numbers or text, and it needs no pandas.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steadybench.report.units import figure

# Rounds taken at different times on a shared machine differ by this much for identical code.
CLOSE_RATIO = 1.10
# Single rounds of identical code can differ by most of this.
CLOSE_RATIO_WITHOUT_INTERVAL = 2.0
Cells = Mapping[Any, Any]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Lead:
    factor: float  # how many times as fast
    interval: Interval | None  # its 95% interval, which only a common pacer gives
    is_clear: bool
    is_checked: bool  # whether both rows had an interval


def number(cells: Cells, name: str) -> float:
    """NaN if the cell is empty or absent."""
    try:
        return float(cells[name])
    except (KeyError, TypeError, ValueError):
        return math.nan


def is_paced(cells: Cells) -> bool:
    return number(cells, "relative") > 0 and number(cells, "steady_ms") > 0


def _errors(cells: Cells, middle: str, *ends: str) -> list[float]:
    """The logarithm of each end over the middle."""
    ratios = (number(cells, end) / number(cells, middle) for end in ends)
    return [math.log(ratio) if ratio > 0 else math.nan for ratio in ratios]


def _ratio_errors(cells: Cells) -> list[float]:
    return _errors(cells, "relative", "relative_low", "relative_high")


def half_width(cells: Cells) -> float:
    """How far the time that a row is ranked by may be off, as a logarithm. NaN without an interval."""
    if not is_paced(cells):
        return max(map(abs, _errors(cells, "median_ms", "ci_low_ms", "ci_high_ms")))
    curve = math.log1p(number(cells, "curve_error_pct") / 100)
    return math.hypot(max(map(abs, _ratio_errors(cells))), 0 if math.isnan(curve) else curve)


def _interval(ahead: Cells, behind: Cells, factor: float, is_one_point: bool) -> Interval | None:
    """The two ratios come from separate pairs, so their errors add in quadrature, as do those of the pacer's curve."""
    both = (ahead, behind)
    if not all(map(is_paced, both)):
        return None
    if any(ahead.get(name) != behind.get(name) for name in ("relative_to", "device", "hardware")):
        return None
    curve = [] if is_one_point else [math.log1p(number(row, "curve_error_pct") / 100) for row in both]
    first, second = map(_ratio_errors, both)
    below, above = math.hypot(first[1], second[0], *curve), math.hypot(first[0], second[1], *curve)
    return None if math.isnan(below + above) else (factor / math.exp(below), factor * math.exp(above))


def _reach(cells: Cells) -> Interval | None:
    """How far all of a row's intervals go below and above the time that it is ranked by, as logarithms."""
    paced = is_paced(cells)
    errors = _errors(cells, "steady_ms" if paced else "median_ms", "ci_low_ms", "ci_high_ms")
    errors += _ratio_errors(cells) if paced else []
    return None if math.isnan(sum(errors)) else (min(errors), max(errors))


def lead(ahead: Cells, behind: Cells, factor: float, is_one_point: bool = True) -> Lead:
    """Of a row that seems `factor` times as fast as another."""
    if interval := _interval(ahead, behind, factor, is_one_point):
        return Lead(factor, interval, interval[0] > 1, True)
    first, second = _reach(ahead), _reach(behind)
    if not (first and second):
        return Lead(factor, None, factor >= CLOSE_RATIO_WITHOUT_INTERVAL, False)
    return Lead(factor, None, factor >= CLOSE_RATIO and first[1] < math.log(factor) + second[0], True)


def rounded(factor: float, interval: Interval | None = None) -> list[str]:
    """The factor, then the ends, which are rounded outwards so that they never look surer than they are."""
    is_narrow = interval is not None and 1 < interval[0] < 1.01  # two places would put 1 inside it
    places = 3 if is_narrow or factor < 0.1 else 1 if factor >= 10 else 2
    ends = zip((math.floor, math.ceil), interval or (), strict=False)
    values = [factor, *(outwards(round(end * 10**places, 6)) / 10**places for outwards, end in ends)]
    return [f"{value:,.{places}f}" for value in values]


def with_interval(value: float, unit: str, cells: Cells, is_rate: bool = True) -> str:
    """A row's rate or time. A paced row's has no brackets: its ratio's interval says nothing of the machine's speed."""
    errors = [math.nan] if is_paced(cells) else _errors(cells, "median_ms", "ci_low_ms", "ci_high_ms")
    text = f"{figure(value, 3)} {unit}"
    if math.isnan(sum(errors)):
        return text
    low, high = sorted(value * math.exp(-error if is_rate else error) for error in errors)
    return f"{text} ({figure(low, 3)} to {figure(high, 3)})"


def flagged(cells: Cells) -> list[str]:
    """The sentence that goes with any figure of a flagged row."""
    flags = cells.get("flags")
    return [f"Flagged {', '.join(flags.split())}"] if flags and isinstance(flags, str) else []
