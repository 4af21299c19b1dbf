"""Compares an output with its reference, for suites whose references are the user's."""

from typing import Any

import numpy as np

from steadybench.errors import WrongOutput


def require_close(actual: Any, expected: Any, tolerance: float, label: str) -> None:
    """Integers must be equal. A float may differ by `tolerance` of its own size plus the array's typical one.

    The typical size is there because rounding errors do not shrink where a sum happens to cancel.
    """
    actual, expected = _as_array(actual), _as_array(expected)
    if actual.shape != expected.shape:
        raise WrongOutput(f"{label} has shape {actual.shape}, and the reference {expected.shape}")
    if actual.dtype.kind in "fc" and expected.dtype.kind in "fciub":
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)].astype(np.complex128))
        typical = float(np.median(sizes)) if sizes.size else 0.0
        agrees = np.isclose(actual, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
    else:
        agrees = np.asarray(actual == expected)
    if not agrees.all():
        first = tuple(int(index) for index in np.argwhere(~agrees)[0])
        raise WrongOutput(
            f"{label} differs from the reference in {np.count_nonzero(~agrees)} of {agrees.size} values: "
            f"{f'at {list(first)} ' if first else ''}it is {actual[first]}, not {expected[first]}"
        )


def _as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor, perhaps of a type or on a device that NumPy lacks
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    array = np.asarray(value)
    narrow_float = "float" in array.dtype.name and array.dtype.itemsize < 8
    return array.astype(np.float64) if narrow_float else array
