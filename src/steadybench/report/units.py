"""Times as people read them."""


def duration(ms: float) -> str:
    """Three digits, in the unit that suits them."""
    ms = float(f"{ms:.3g}")
    scale, unit = next(pair for pair in ((1e3, "s"), (1, "ms"), (1e-3, "µs"), (0, "ns")) if ms >= pair[0])
    return f"{ms / (scale or 1e-6):.4g} {unit}"
