"""Finding the arrays inside a case's input or output, to wait for them and to count them."""

import dataclasses
import itertools
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from types import ModuleType
from typing import Any

TENSOR_COUNTS = ("N", "n_in", "channels_in", "n_out", "channels_out", "elements")
_SCALARS = (str, bytes, bytearray, range, int, float, complex, type, type(None), ModuleType)
_SCALAR_TYPES = {*_SCALARS, bool}
LONG = 32  # from here on, it is quicker to look at a sequence's types than at its items
_FLOAT_BITS = re.compile(r"float(\d+)")


def arrays(value: Any) -> Iterator[Any]:
    """In order, and without recursion: a linked list may be nested thousands deep."""
    waiting, seen = [iter((value,))], {}
    while waiting:
        for value in waiting[-1]:
            if type(value) in _SCALAR_TYPES:
                continue
            if type(value) not in (list, tuple, dict):
                if isinstance(value, _SCALARS) or hasattr(
                    type(value), "__dask_graph__"
                ):  # it has every attribute
                    continue
                if hasattr(value, "block_until_ready") or (
                    hasattr(value, "shape") and hasattr(value, "dtype") and not hasattr(value, "feats")
                ):
                    yield value
                    continue
            elif (
                len(value) > LONG
                and type(value) is not dict
                and all(issubclass(of, _SCALARS) for of in set(map(type, value)))
            ):
                continue
            if id(value) not in seen:
                seen[id(value)] = value
                waiting.append(iter(value if type(value) in (list, tuple) else _children(value)))
                break
        else:
            waiting.pop()


def _children(value: Any) -> Any:
    if hasattr(value, "feats"):  # a sparse tensor counts as its features
        return [value.feats]
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, Sequence | Set):
        return value
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    jax = sys.modules.get("jax")
    return jax.tree.leaves(value) if jax and not isinstance(value, Iterator) else ()  # a registered pytree


def is_asynchronous(array: Any) -> bool:
    return (
        hasattr(array, "block_until_ready")
        or getattr(array, "is_cuda", False)
        or getattr(array, "is_mps", False)
    )


def wait(output: Any) -> None:
    """Return once every array in `output` is computed."""
    busy = set()
    for array in arrays(output):
        if hasattr(array, "block_until_ready"):
            if not (hasattr(array, "is_deleted") and array.is_deleted()):  # donated to a later call
                array.block_until_ready()
        elif is_asynchronous(array):
            busy.add(array.device)
    for device in busy:
        sys.modules["torch"].accelerator.synchronize(device)


def framework_of(*values: Any) -> str | None:
    for array in arrays(values):
        if hasattr(array, "block_until_ready"):
            return "jax"
        if hasattr(array, "is_cuda"):
            return "torch"
    return None


def tensor_counts(params: Mapping[str, Any], prepared: Any, output: Any) -> dict[str, int]:
    """Rows and channels of the first array on each side, and the elements of all arrays in the output."""
    counts = {"N": params["N"]} if isinstance(params.get("N"), int) else {}
    for side, value in (("in", prepared), ("out", output)):
        shapes = [tuple(array.shape) for array in arrays(value) if hasattr(array, "shape")]
        if shapes and shapes[0]:
            counts[f"n_{side}"] = int(shapes[0][0])
        if shapes and len(shapes[0]) > 1:
            counts[f"channels_{side}"] = int(shapes[0][-1])
        if shapes and side == "out":
            counts["elements"] = int(sum(map(math.prod, shapes)))
    return counts


def dtypes(value: Any) -> set[str]:
    """Of its first arrays, with a complex type as that of its parts."""
    found = (array for array in itertools.islice(arrays(value), 1000) if hasattr(array, "dtype"))
    names = {str(array.dtype).removeprefix("torch.") for array in found}
    return {{"complex64": "float32", "complex128": "float64"}.get(name, name) for name in names}


def _bits(dtype: str) -> int:
    return int(found[1]) if (found := _FLOAT_BITS.search(dtype)) else 0


def computed_in(prepared: Any, output: Any) -> str | None:
    """Mixed inputs are widened. An output that is narrower still shows a cast, and a wider one only a sum."""
    widest = [max(sorted(names), key=_bits) for names in map(dtypes, (prepared, output)) if names]
    integers = (name for name in widest if "int" in name)
    return min(filter(_bits, widest), key=_bits, default=next(integers, None))
