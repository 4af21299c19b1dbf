"""Times and other figures as people read them."""

import math

SIGNIFICANT_DIGITS = 4


def duration(ms: float) -> str:
    """Three digits, in the unit that suits them."""
    ms = float(f"{ms:.3g}")
    scale, unit = next(pair for pair in ((1e3, "s"), (1, "ms"), (1e-3, "µs"), (0, "ns")) if ms >= pair[0])
    return f"{ms / (scale or 1e-6):.4g} {unit}"


def figure(value: float, digits: int = SIGNIFICANT_DIGITS) -> str:
    """Whole numbers in full, and others to `digits` significant digits with no exponent."""
    if not math.isfinite(value):
        return ""
    if value == int(value):
        return f"{value:,.0f}"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f}"
