"""Adjusts an architecture until it has a given number of parameters."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence

from steadybench.errors import BenchmarkError
from steadybench.measure.suite import Json
from steadybench.models.architecture import Architecture

NEAR = 0.01  # well inside what a timing can tell, so no rounder size is given up to come closer
FAR = 0.05  # further off, an architecture would not be a fair rival
_LARGEST = 1 << 24  # of a width

Count = Callable[[Architecture], int]


def _size_and_steps(key: str, model: Architecture) -> tuple[int, list[int]]:
    """The coarsest step first: kernels are slower at odd widths, which would pass for the varied key's cost."""
    if key == "num_blocks":
        return model.num_blocks, [1]
    if key == "dim":  # more heads, or larger ones; the base allows one of the two
        heads = model.n_heads
        return model.dim, [model.dim // heads * model.kv_heads, 8 * heads, model.dim // heads, 2 * heads]
    return (model.experts and model.experts.hidden_dim) or model.hidden_dim, [64, 32, 16, 8, 4, 2, 1]


def matched(
    build: Callable[[Json], Architecture], count: Count, target: int, keys: Sequence[str]
) -> dict[str, int]:
    """The values of those of `keys` that need to change. `build` takes such values."""
    chosen: dict[str, int] = {}
    for key in keys:
        model = build(chosen)
        size, steps = _size_and_steps(key, model)

        def excess(value: int, key: str = key, size: int = size) -> float:
            try:
                return count(build({**chosen, key: value})) / target - 1
            except BenchmarkError:
                return float("inf" if value > size else "-inf")

        best = abs(count(model) / target - 1)
        for step in steps:
            if best <= NEAR:
                break
            most = max(size, step)
            while most < _LARGEST and excess(most) < 0:
                most *= 2
            values = range(step, most + step, step)
            above = bisect_left(values, 0.0, key=excess)
            for value in values[max(above - 1, 0) : above + 1]:
                if (miss := abs(excess(value))) < best:
                    best, chosen[key] = miss, value
    return chosen
