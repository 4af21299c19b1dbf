"""A summary of an output, small enough to send, from which another process can tell whether its own agrees.

It maps the path of each part, such as `['loss'][0]`, to a JSON object. `form` is the part's kind and size in
words. `hash` covers what must be equal. Numbers are cut into blocks, and each block gives a randomly weighted
sum and a norm: rounding errors mostly cancel in such a sum, while one wrong value does not. A part with `opaque`
holds something that has no value to compare. Taking a fingerprint only reads the output.
"""

import dataclasses
import math
import random
import zlib
from collections import deque
from collections.abc import Mapping, Set
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np

Part = dict[str, Any]
Fingerprint = dict[str, Part]

# The error allowed in a float, as a share of its size plus the array's typical size. Other types get the last.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2, "float8": 0.25}
BLOCKS = 1024  # in each array
CHUNK = 1 << 16  # numbers that are converted at once
MAX_BRANCHES, MAX_PARTS = 32, 256  # past either, a container's items are pooled in one part
MAX_POOLED = 200_000  # items looked at one by one
MAX_SHOWN = 40
_EXACT = (str, bytes, int, type(None), range, Enum, Decimal, Fraction, date, timedelta)


def fingerprint(output: Any) -> Fingerprint:
    parts: Fingerprint = {}
    try:
        _visit(output, "", parts)
    except Exception:  # such as a list that holds itself; the point can still be timed
        return {"": _opaque(output)}
    for part in parts.values():
        if (numbers := part.pop("numbers", None)) is not None and numbers.size:
            part |= _summary(numbers)
    return parts


def _opaque(value: Any) -> Part:
    return {"form": type(value).__name__, "opaque": True}


def _visit(value: Any, path: str, parts: Fingerprint) -> None:
    value, tolerance = _plain(value)
    if isinstance(value, np.ndarray):
        parts[path] = _array(value, tolerance)
    elif isinstance(value, _EXACT):
        form = f"text of length {len(value)}" if isinstance(value, str | bytes) else "a value"
        text = _text(value)
        shown = {"shown": text} if len(text) <= MAX_SHOWN else {}
        parts[path] = {"form": "None" if value is None else form, "hash": _hash(text), **shown}
    elif (items := _items(value)) is None:
        parts[path] = _opaque(value)
    else:
        parts[path] = {"form": f"{len(items)} item{'s' * (len(items) != 1)}"}
        if len(items) > MAX_BRANCHES or len(parts) > MAX_PARTS:
            parts[path] |= _pooled(items)
        else:
            for step, item in items:
                _visit(item, path + step, parts)


def _hash(text: str, so_far: int = 0) -> int:
    return zlib.crc32(text.encode(errors="replace"), so_far)


def _text(value: Any) -> str:
    """Equal in every process: no address, and no order that depends on hashes."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) and value.bit_length() > 64:
        return hex(value)  # Python refuses to write a long one in decimal
    if isinstance(value, (*_EXACT, float, complex)):
        return repr(value)
    if isinstance(value, tuple | frozenset):
        texts = map(_text, value)
        return f"({', '.join(texts if isinstance(value, tuple) else sorted(texts))})"
    raise TypeError(type(value))


def _items(value: Any) -> list[tuple[str, Any]] | None:
    """A container's items, each with the step of the path that leads to it."""
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    try:
        if isinstance(value, Mapping):
            return sorted(
                ((f"[{_text(key)}]", item) for key, item in value.items()), key=lambda item: item[0]
            )
        if isinstance(value, Set):
            return [(f"[{index}]", item) for index, item in enumerate(sorted(value, key=_text))]
    except TypeError:
        return None
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field.name for field in dataclasses.fields(value) if field.compare)
        return [(f".{name}", getattr(value, name, None)) for name in fields]
    return None


def tolerance_of(dtype: Any) -> float:
    name = str(dtype).removeprefix("torch.")
    name = {"complex64": "float32", "complex128": "float64", "float128": "float64"}.get(name, name)
    return TOLERANCES.get(name, TOLERANCES["float8"]) if "float" in name else 0.0


def _plain(value: Any) -> tuple[Any, float]:
    """Numbers as a NumPy array, with their tolerance; sparse data as a dict; anything else as it is."""
    if isinstance(value, bytearray | memoryview):
        return bytes(value), 0.0
    if isinstance(value, float | complex) or (type(value) in (int, bool) and abs(value) < 2**63):
        return _from_python(np.asarray(value))
    if isinstance(value, list | tuple) and value and {*map(type, value)} <= {int, float, bool, complex}:
        array = np.asarray(value)
        return (value, 0.0) if array.dtype == object else _from_python(array)
    if isinstance(value, list) and len({*map(type, value)}) == 1 and isinstance(value[0], np.number):
        return np.asarray(value), tolerance_of(value[0].dtype)  # as a loop over an array gives
    if isinstance(value, (*_EXACT, list, tuple, dict, type)):
        return value, 0.0
    try:
        return _from_library(value)
    except Exception:  # such as an array that was donated, or a key of a random generator
        return value, 0.0


def _from_python(array: np.ndarray) -> tuple[np.ndarray, float]:
    """A Python float that float32 holds exactly was most likely computed in float32, unless it is a count."""
    if array.dtype.kind == "f":
        with np.errstate(all="ignore"):
            counts = (array == array.round()) & (np.abs(array) < 2**23)
            if (array.astype(np.float32) == array).all() and not counts.all():
                return array, TOLERANCES["float32"]
    return array, tolerance_of(array.dtype)


def _from_library(value: Any) -> tuple[Any, float]:
    if hasattr(value, "feats") and hasattr(value, "coords"):  # its rows may come in any order
        order = np.lexsort(_from_library(value.coords)[0].T)
        return {"coords": value.coords[order], "feats": value.feats[order]}, 0.0
    if hasattr(value, "tocsr"):
        rows = value.tocsr(copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return {"shape": rows.shape, "rows": rows.indptr, "columns": rows.indices, "values": rows.data}, 0.0
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        if "sparse" in str(tensor.layout):
            tensor = tensor.to_sparse_coo().coalesce()
            return {"shape": tuple(tensor.shape), "indices": tensor.indices(), "values": tensor.values()}, 0.0
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if narrow else tensor).resolve_conj().numpy(), tolerance_of(tensor.dtype)
    if hasattr(value, "__array__") and hasattr(value, "shape"):
        array = np.asarray(value.filled(0) if hasattr(value, "filled") else value)
        if array.dtype.kind in "mM":
            return array.astype(np.int64), 0.0
        if array.dtype.names or array.dtype.kind in "OUST":
            return array.tolist(), 0.0
        return array, tolerance_of(array.dtype)
    return value, 0.0


def _flat(array: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(array).reshape(-1)
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def _whole_hash(flat: np.ndarray, so_far: int = 0) -> int:
    for start in range(0, flat.size, CHUNK):
        so_far = zlib.crc32(flat[start : start + CHUNK].astype(np.int64).tobytes(), so_far)
    return so_far


def _array(array: np.ndarray, tolerance: float) -> Part:
    flat = _flat(array)
    part = {"form": f"shape {array.shape}" if array.ndim else "a number", "tolerance": tolerance}
    part |= {"numbers": flat, "count": flat.size} | ({} if tolerance else {"whole": _whole_hash(flat)})
    if flat.size == array.size:
        part |= {"shape": list(array.shape)} | ({} if array.ndim else {"shown": str(array)})
    return part


def _pooled(items: list[tuple[str, Any]]) -> Part:
    """Many items as one part: a hash of their structure and exact values, and all their floats in a row."""
    waiting, floats = items[::-1], list[np.ndarray]()
    exact, tolerance, opaque = 0, 0.0, False
    for _ in range(MAX_POOLED):
        if not waiting:
            break
        step, item = waiting.pop()
        item, own = (item, 0.0) if isinstance(item, _EXACT) else _plain(item)
        if isinstance(item, np.ndarray):
            exact = _hash(f"{step}{item.shape or ''}", exact)
            if own:
                floats.append(_flat(item))
                tolerance = max(tolerance, own)
            else:
                exact = _whole_hash(_flat(item), exact) if item.ndim else _hash(_text(item.item()), exact)
        elif isinstance(item, _EXACT):
            exact = _hash(step + _text(item), exact)
        elif (inner := _items(item)) is None:
            opaque = True
        else:
            exact = _hash(f"{step}{len(inner)}", exact)
            waiting += inner[::-1]
    part: Part = {"hash": exact, "partial": opaque or bool(waiting)}
    if floats:
        numbers = np.concatenate(floats, dtype=np.float64, casting="unsafe")
        part |= {"numbers": numbers, "count": numbers.size, "tolerance": tolerance}
    return part


def _summary(flat: np.ndarray) -> Part:
    """`odd` hashes where the values are NaN or infinite; they count as 0 in the sums."""
    length = math.ceil(flat.size / BLOCKS)
    draws = np.frombuffer(random.Random(0).randbytes(length), np.int8) + 0.5
    weights = np.sign(draws) * 0.5 + draws / 128 if length > 1 else np.ones(1)
    sums, norms, total, odd = list[float](), list[float](), 0.0, 0
    step = length * max(1, CHUNK // length)
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, step):
            chunk = flat[start : start + step].astype(np.float64)
            if not math.isfinite(chunk.sum()):
                where = np.flatnonzero(~np.isfinite(chunk))
                kinds = np.nan_to_num(chunk[where], nan=0, posinf=1, neginf=2).astype(np.int64)
                odd = _whole_hash((where + start) * 3 + kinds, odd)
                chunk[where] = 0
            total += float(chunk.sum())
            rows = (np.pad(chunk, (0, -chunk.size % length)) if chunk.size % length else chunk).reshape(
                -1, length
            )
            sums += np.einsum("ij,j->i", rows, weights).tolist()
            norms += np.sqrt(np.einsum("ij,ij->i", rows, rows)).tolist()
    return {"block": length, "sums": sums, "norms": norms, "mean": total / flat.size, "odd": odd}
