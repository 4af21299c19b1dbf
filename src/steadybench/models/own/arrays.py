"""The arrays that any object holds, of torch, JAX or NumPy: where they are, how large, and what changed in them."""

from __future__ import annotations

import functools
import gc
import math
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from steadybench.files.bundle import is_local

MAX_OBJECTS = 500_000
SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)
SIZED = (list, tuple, dict, set, deque, bytearray)
_DEAD_ENDS = (*SCALARS, ModuleType, CodeType, FrameType)


def library_of(value: Any) -> str | None:
    """None if it is no array. It asks the value nothing, since a proxy may answer to any name."""
    of = type(value)
    if issubclass(of, np.ndarray):
        return "numpy" if value.dtype != object else None
    if (torch := sys.modules.get("torch")) and issubclass(of, torch.Tensor):
        return "torch"
    return "jax" if of.__name__ == "ArrayImpl" else None


def reachable(root: Any, stop: Any = None, through_code: bool = False) -> Iterator[Any]:
    """All that `root` holds, in a fixed order, short of `stop`. `through_code`: the globals of its methods too."""
    waiting, seen = [root], {} if root is stop else {id(stop): stop}
    while waiting and len(seen) < MAX_OBJECTS:
        value = waiting.pop()
        if id(value) not in seen and not issubclass(type(value), _DEAD_ENDS):
            seen[id(value)] = value
            yield value
            waiting += _held_by(value, through_code)


def _held_by(value: Any, through_code: bool) -> Iterable[Any]:
    of = type(value)
    if library_of(value):
        return [getattr(value, name) for name in value.__tensor_flatten__()[0]] if _is_wrapper(value) else ()
    if issubclass(of, np.ndarray):
        return value.ravel().tolist()
    if of is dict:
        return () if "__builtins__" in value else value.values()
    if of is FunctionType:
        is_followed = through_code and is_users_file(value.__code__.co_filename)
        named = [value.__globals__.get(name) for name in _names(value.__code__)] if is_followed else []
        return [*(value.__closure__ or ()), value.__defaults__, vars(value), *named]
    if issubclass(of, type):
        module = sys.modules.get(value.__module__)
        is_followed = through_code and module is not None and is_users_file(vars(module).get("__file__"))
        return [*vars(value).values(), *value.__bases__] if is_followed else ()
    return gc.get_referents(value)


@functools.cache
def is_users_file(file: str | None) -> bool:
    return file is not None and Path(file).is_file() and is_local(Path(file))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _is_wrapper(array: Any) -> bool:
    """As a quantised tensor of torch is, whose own type and size are those that it stands for."""
    return hasattr(type(array), "__tensor_flatten__")


@dataclass(frozen=True, eq=False)
class Block:
    """An array, and the memory that it keeps alive. Views of one block have one `key`."""

    array: Any
    key: Hashable
    bytes: int
    dtype: str
    place: str  # cpu, cuda, tpu, ...

    @property
    def values(self) -> int:
        return math.prod(self.array.shape)

    def bits(self) -> np.ndarray:
        """A copy on the host that can be compared whatever the type, NaN included."""
        array = self.array
        if library_of(array) == "torch":
            torch = sys.modules["torch"]
            array = array.detach().cpu().clone(memory_format=torch.contiguous_format)
            raw, shape = array.reshape(-1).view(torch.uint8).numpy(), tuple(array.shape)
        else:
            array = np.array(array, order="C")
            raw, shape = array.reshape(-1).view(np.uint8), array.shape
        width = len(raw) // max(math.prod(shape), 1) or 1
        return raw.view(f"u{width}" if width in (1, 2, 4, 8) else f"V{width}").reshape(shape)


def _block(array: Any) -> Block | None:
    library, dtype = library_of(array), str(array.dtype).removeprefix("torch.")
    if library == "numpy":
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        return Block(array, whole.ctypes.data, whole.nbytes, dtype, "cpu")
    if library == "jax":
        if array.is_deleted():  # donated
            return None
        place = next(iter(array.devices())).platform.replace("gpu", "cuda")
        return Block(array, ("jax", id(array)), array.nbytes, dtype, place)
    if _is_wrapper(array) or array.is_meta or array.is_quantized or str(array.layout) != "torch.strided":
        return None
    storage = array.untyped_storage()
    return Block(array, storage.data_ptr(), storage.nbytes(), dtype, array.device.type)


def blocks(values: Iterable[Any]) -> list[Block]:
    return [block for value in values if library_of(value) and (block := _block(value)) and block.values]


def total_bytes(found: Iterable[Block]) -> int:
    return sum({block.key: block.bytes for block in found}.values())


def as_float32(array: Any) -> np.ndarray:
    """A copy, as the model may write its next logits to the same place."""
    return np.array(
        array.detach().float().cpu().numpy() if library_of(array) == "torch" else array, np.float32
    )


def changed_bytes(before: np.ndarray, after: np.ndarray) -> int:
    """Of the smallest grid that holds all changes, so that a value which stays the same by chance counts too."""
    if before.shape != after.shape or before.dtype != after.dtype:
        return after.nbytes
    if not (differs := np.atleast_1d(before != after)).any():
        return 0
    size = after.itemsize
    for axis in range(differs.ndim):
        used = differs.any(tuple(other for other in range(differs.ndim) if other != axis))
        size *= int(used.sum())
    return size
