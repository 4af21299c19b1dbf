"""Compares an output with its reference, for suites whose references are the user's."""

import ctypes
import dataclasses
import io
import queue
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from steadybench.errors import WrongOutput
from steadybench.measure.fingerprint import tolerance_of
from steadybench.measure.outputs import dtypes
from steadybench.measure.pieces import ATOMS, attributes
from steadybench.measure.snapshot import is_plain

LEAST_TOLERANCE = 1e-4  # allows for float32 sums taken in another order
MAX_SEPARATE_FLOATS = 32  # a longer list of them is an array in all but name
_SEQUENCES = list | tuple | deque | range | ctypes.Array
_FLOATS: Any = (float, complex, np.inexact)
_SINGLES: Any = (*ATOMS, np.number, np.bool_)
_OPENED = io.BytesIO | io.StringIO | queue.Queue | ctypes.Array
_Pair = tuple[Any, Any, str]


def tolerance_for(*values: Any) -> float:
    """That of the narrowest float type among their arrays."""
    return max([LEAST_TOLERANCE, *map(tolerance_of, dtypes(values))])


@cache
def _tolerance_of(*types: Any) -> float:
    return tolerance_for([np.zeros(1, np.dtype(of)) for of in types])


def require_close(actual: Any, expected: Any, tolerance: float, label: str) -> None:
    """Integers must be equal. A float may differ by `tolerance` of its own size plus the array's typical one.

    The typical size is there because rounding errors do not shrink where a sum happens to cancel.
    """
    actual, expected = _as_array(actual), _as_array(expected)
    if actual.shape != expected.shape:
        raise WrongOutput(f"{label} has shape {actual.shape}, and the reference {expected.shape}")
    agrees = np.asarray(actual == expected)
    if actual.dtype.kind in "fc" and expected.dtype.kind in "fciub" and not agrees.all():
        sizes = expected[np.isfinite(expected) & (expected != 0)]
        sizes = np.abs(sizes if sizes.dtype.kind in "fc" else sizes.astype(np.float64))
        typical = float(np.median(sizes)) if sizes.size else 0.0
        agrees = np.isclose(actual, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
    if not agrees.all():
        first = tuple(int(index) for index in np.argwhere(~agrees)[0])
        raise WrongOutput(
            f"{label} differs from the reference in {np.count_nonzero(~agrees)} of {agrees.size} values: "
            f"{f'at {list(first)} ' if first else ''}it is {actual[first]}, not {expected[first]}"
        )


def packed(value: Any) -> Any:
    """A long list of floats as the array that it is compared as, which is far quicker to keep."""
    is_long = type(value) is list and len(value) > MAX_SEPARATE_FLOATS
    return (
        np.array(value) if is_long and all(issubclass(of, _FLOATS) for of in set(map(type, value))) else value
    )


def require_same(actual: Any, expected: Any, tolerance: float | None, label: str, least: float = 0.0) -> None:
    """For values of any structure. Without a `tolerance`, an array gets that of its type, or `least` if more."""
    waiting: list[Iterator[_Pair]] = [iter([(actual, expected, label)])]
    opened = {}  # a structure may lead back to itself
    while waiting:
        for actual, expected, where in waiting[-1]:
            if isinstance(actual, _SINGLES) and isinstance(expected, _SINGLES) and actual == expected:
                continue
            if isinstance(actual, _FLOATS) and isinstance(expected, _FLOATS):
                own = (
                    max(least, _tolerance_of(actual.__class__, expected.__class__))
                    if tolerance is None
                    else tolerance
                )
                if abs(complex(actual) - complex(expected)) < 2 * own * abs(complex(expected)):
                    continue
            if (id(actual), id(expected)) in opened:
                continue
            if (parts := _parts(actual, expected, where)) is not None:
                opened[id(actual), id(expected)] = (actual, expected)
                waiting.append(parts)
                break
            own = max(least, tolerance_for(actual, expected)) if tolerance is None else tolerance
            _require_same_leaf(actual, expected, own, where)
        else:
            waiting.pop()


def _parts(actual: Any, expected: Any, where: str) -> Iterator[_Pair] | None:
    if isinstance(expected, range) and isinstance(actual, range):
        return None
    if isinstance(expected, _SEQUENCES) and isinstance(actual, _SEQUENCES):
        if len(actual) != len(expected):
            raise WrongOutput(f"{where} has {len(actual)} items, and the reference {len(expected)}")
        types = {*map(type, actual), *map(type, expected)}
        if types <= ATOMS and actual == expected:
            return iter(())
        if len(actual) > MAX_SEPARATE_FLOATS and all(issubclass(of, _FLOATS) for of in types):
            return iter([(np.array(actual), np.array(expected), where)])
        return ((*pair, f"{where}[{index}]") for index, pair in enumerate(zip(actual, expected, strict=True)))
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        if actual.keys() != expected.keys():
            raise WrongOutput(f"{where} and the reference have different keys")
        return ((actual[key], expected[key], f"{where}[{key!r}]") for key in expected)
    of: Any = expected.__class__
    if actual.__class__ is not of:
        return None
    if isinstance(expected, io.BytesIO | io.StringIO):
        return iter([(actual.getvalue(), expected.getvalue(), where)])
    if isinstance(expected, queue.Queue):
        return iter([(actual.queue, expected.queue, where)])
    if dataclasses.is_dataclass(of):
        names = [field.name for field in dataclasses.fields(of) if field.compare]
    elif is_plain(of) and of.__eq__ is object.__eq__ and not hasattr(of, "__array__"):
        names = [name for name in attributes(expected) if hasattr(actual, name) or not name.startswith("_")]
    else:
        return None
    names = [name for name in names if _has_value(type(getattr(expected, name, None)))]
    return ((getattr(actual, name, None), getattr(expected, name, None), f"{where}.{name}") for name in names)


def _has_value(of: Any) -> bool:
    """A lock or a random generator that an object keeps is equal only to itself."""
    return of in ATOMS or of.__eq__ is not object.__eq__ or is_plain(of) or issubclass(of, _OPENED)


def _require_same_leaf(actual: Any, expected: Any, tolerance: float, where: str) -> None:
    if hasattr(actual, "iloc") and actual.equals(expected):  # pandas, whose missing values equal nothing
        return
    if any(isinstance(side, float | complex) or hasattr(side, "__array__") for side in (actual, expected)):
        require_close(actual, expected, tolerance, where)
    elif actual != expected:
        raise WrongOutput(f"{where} is {actual!r:.60}, and the reference gives {expected!r:.60}")


def _as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor, perhaps of a type or on a device that NumPy lacks
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value
    array = np.asarray(value)
    narrow_float = "float" in array.dtype.name and array.dtype.itemsize < 8
    return array.astype(np.float64) if narrow_float else array
