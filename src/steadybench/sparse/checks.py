"""Compares an output with what the reference says it must be."""

from __future__ import annotations

from typing import Any

import numpy as np

from steadybench.errors import WrongOutput
from steadybench.sparse import reference
from steadybench.sparse.reference import Array

# Each bounds the largest error, as a share of the array's largest value.
FP32_TOLERANCE = 1e-5
# For a sum over all rows, whose rounding grows with their number.
FP32_REDUCTION_TOLERANCE = 1e-4
# fp16 and TF32 keep 11 bits, and some kernels also sum in fp16. One lost neighbour of 27 shows as 0.05.
NARROW_TOLERANCE = 1e-2


def as_array(tensor: Any) -> Array:
    return np.asarray(tensor.detach().cpu().numpy())


def require_values(actual: Array, expected: Array, tolerance: float, label: str = "the output") -> None:
    """A tolerance of 0 asks for equality. NaN never passes."""
    if actual.shape != expected.shape:
        raise WrongOutput(f"{label} has shape {actual.shape}, and the reference {expected.shape}")
    if expected.size == 0:
        return
    actual, expected = actual.reshape(len(actual), -1), expected.reshape(len(expected), -1)
    bound = tolerance * max(float(expected.max()), -float(expected.min()))
    wrong_rows = []
    for start in range(0, len(actual), reference.BLOCK_ROWS):
        ours, theirs = (array[start : start + reference.BLOCK_ROWS] for array in (actual, expected))
        with np.errstate(invalid="ignore"):
            agrees = np.abs(ours.astype(np.float64) - theirs) <= bound if tolerance else ours == theirs
        wrong_rows.append(start + np.flatnonzero(~agrees.all(1)))
    wrong = np.concatenate(wrong_rows)
    if len(wrong):
        row = wrong[0]
        column = np.argmax(np.abs(actual[row].astype(np.float64) - expected[row]))
        raise WrongOutput(
            f"{label} differs from the reference in {len(wrong):,} of {len(actual):,} rows: "
            f"at [{row}, {column}] it is {actual[row, column]:.7g}, not {expected[row, column]:.7g}"
        )


def matching_rows(actual: Array, expected: Array, ordered: bool) -> Array | slice:
    """Where each expected voxel is in the output, which must hold those voxels and no others."""
    if actual.shape != expected.shape:
        raise WrongOutput(f"the output has {len(actual):,} voxels, and the reference {len(expected):,}")
    if np.array_equal(actual, expected):
        return slice(None)
    rows = reference.positions(actual, expected)
    if missing := np.count_nonzero(rows < 0):
        raise WrongOutput(f"the output lacks {missing:,} of the reference's {len(expected):,} voxels")
    if ordered:
        raise WrongOutput("the output has the right voxels, but not in the order that the op must keep")
    return rows


def require_pairs(actual: Array, expected: Array) -> None:
    """Both have a row (tap, output row, input row) for each pair; `expected` is sorted."""
    if len(actual) != len(expected):
        raise WrongOutput(f"the map has {len(actual):,} pairs, and the reference {len(expected):,}")
    require_values(actual[np.lexsort(actual.T[::-1])], expected, 0, "the sorted list of pairs")
