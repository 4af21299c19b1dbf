"""Finds the pieces of a call's inputs, to tell afterwards which of them the call changed.

It looks into containers, arrays, frames, files, iterators and the user's own objects. A library's objects are left
alone: what changes in a module, a pool or a connection is its own business, and putting it back could break it.
"""

import array
import ctypes
import dataclasses
import gc
import inspect
import io
import math
import operator
import re
import sys
from collections import deque
from collections.abc import (
    AsyncIterator,
    Collection,
    Iterator,
    Mapping,
    MutableMapping,
    MutableSequence,
    MutableSet,
)
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from steadybench.files.bundle import is_local
from steadybench.measure import pieces
from steadybench.measure.pieces import ATOMS, Piece

# A first look stays within these, so that inputs which no call changes cost little.
MAX_COPIED_BYTES = 16_000_000
MAX_VISITS = 2000
MAX_SHARED_BYTES, MAX_SHARED_VISITS = 256_000_000, 50_000
_PLAIN_BASES = {"builtins", "abc", "typing", "types", "collections", "collections.abc"}
_CACHE = re.compile("^_|cache|memo(?!ry)", re.IGNORECASE)
# Their state is meant to move on, and the work of a call does not depend on it.
_MOVING = {"Generator", "RandomState", "Random", "Module", "Optimizer", "Rngs", "count", "cycle"}


class Shared(tuple[Any, ...]):
    """Values that cannot be made again, so that the first look at them goes further."""


@cache
def is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return is_local(Path(file)) if file else module == "__main__" or module not in sys.modules


@cache
def is_plain(of: type) -> bool:
    """Whether all the state of such an object is in its attributes."""
    if of.__name__ in ("SimpleNamespace", "Namespace", "UserList", "UserDict") or dataclasses.is_dataclass(
        of
    ):
        return True
    if of.__new__ is not object.__new__ and not inspect.isfunction(of.__new__):  # it keeps state in C
        return False
    bases = (base.__module__ for base in of.__mro__)
    return is_users(of.__module__) and all(base in _PLAIN_BASES or is_users(base) for base in bases)


@cache
def _names(of: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in of.__mro__ if not is_users(base.__module__))


def _is_data(name: str, value: Any) -> bool:
    return not _CACHE.search(name) and is_plain(type(value))  # type: ignore[arg-type]


def _progress(iterator: Any) -> Piece:
    if inspect.isgenerator(iterator) and not iterator.gi_suspended:
        return Piece(iterator, inspect.getgeneratorstate)
    if inspect.iscoroutine(iterator):
        return Piece(iterator, inspect.getcoroutinestate)
    if hasattr(iterator, "__length_hint__"):
        return Piece(iterator, operator.length_hint)
    return pieces.Stream(iterator)


class Snapshot:
    """Of `roots`, by name. A `thorough` one has no bounds, and one without `copies` cannot restore arrays."""

    def __init__(self, roots: Mapping[str, Any], thorough: bool = False, copies: bool = True) -> None:
        self.pieces: list[Piece] = []
        self.seen: dict[int, Any] = {}
        self.sampled: set[int] = set()  # ids of pieces that stand for others which were passed over
        self._moving: list[Any] = []
        self._bytes_left = math.inf if thorough else MAX_COPIED_BYTES * copies
        self._visits_left = sys.maxsize if thorough else MAX_VISITS
        was_collecting = gc.isenabled()
        gc.disable()  # so many new objects would start full collections, which take as long as the walk
        try:
            for name, root in roots.items():
                self._walk(name, root)
        finally:
            if was_collecting:
                gc.enable()

    @property
    def moving(self) -> list[Any]:
        """The values whose state is meant to move on: random generators, modules, and tensors that sum gradients."""
        return [value for value in self._moving if not hasattr(value, "data_ptr") or value.requires_grad]

    def changed(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.changed()]

    def _affordable(self, size: int) -> bool:
        if size > self._bytes_left:
            return False
        self._bytes_left -= size
        return True

    def _walk(self, name: str, root: Any) -> None:
        waiting = deque([(root, False, False)])
        while waiting:
            value, private, sampled = waiting.popleft()
            if type(value) in ATOMS or id(value) in self.seen:
                continue
            self.seen[id(value)] = value
            if isinstance(value, Shared):
                self._bytes_left = self._bytes_left and max(self._bytes_left, MAX_SHARED_BYTES)
                self._visits_left = max(self._visits_left, MAX_SHARED_VISITS)
            try:
                piece = self._piece(value)
            except Exception:  # such as a tensor without storage; it can still be timed
                continue
            children: Any = value if isinstance(value, tuple | frozenset) else ()
            if piece is not None:
                piece.name, piece.private, children = name, private, piece.children()
                self.pieces.append(piece)
                self.sampled.update([id(piece)] * sampled)
            if isinstance(piece, pieces.Attributes):
                named, foreign = piece.named(), not is_users(type(value).__module__)
                foreign &= dataclasses.is_dataclass(value)
                self._visits_left -= 1
                if self._visits_left > 0:
                    waiting += (
                        (item, private or foreign or bool(_CACHE.search(key)), sampled)
                        for key, item in named.items()
                    )
                else:
                    self.sampled.update(map(id, self.pieces[-1:]))
            elif children:
                some, whole = self._some(children)
                waiting += ((item, private, sampled or not whole) for item in some)

    def _some(self, children: Collection[Any]) -> tuple[list[Any], bool]:
        """Those to visit, evenly spaced if there are too many, and whether they are all."""
        step = -(-len(children) // max(8, self._visits_left // 2))
        spaced = children[::step] if isinstance(children, list | tuple) else islice(children, 0, None, step)
        some = [item for item in spaced if type(item) not in ATOMS]
        self._visits_left -= len(some)
        return (some, step == 1) if self._visits_left > -MAX_VISITS else ([], False)

    def _piece(self, value: Any) -> Piece | None:
        of: Any = type(value)
        names = _names(of)
        if isinstance(value, list | set | deque | bytearray | array.array):
            return pieces.Items(value)
        if isinstance(value, dict):
            return pieces.Entries(value)
        if isinstance(value, tuple | frozenset | type):
            return None
        if "ndarray" in names:
            return pieces.Array(value, self._affordable) if value.flags.writeable else None
        if "Tensor" in names and hasattr(value, "data_ptr"):
            self._moving.append(value)
            if not value.numel():  # an output that torch will size
                return None
            on_host = value.device.type == "cpu" and value.data_ptr()
            return (pieces.HostTensor if on_host else pieces.DeviceTensor)(value, self._affordable)
        if hasattr(of, "is_deleted"):  # a JAX array, which a call may be given to keep
            return Piece(value, of.is_deleted)
        if "NDFrame" in names:
            return pieces.Frame(value, self._affordable)
        if names & _MOVING and not inspect.isgenerator(value):
            self._moving.append(value)
            return None
        if is_plain(of) or ("Queue" in names and hasattr(value, "all_tasks_done")):
            return pieces.Attributes(value, _is_data)
        if isinstance(value, memoryview) or (isinstance(value, ctypes.Array) and type(value[0]) in ATOMS):
            return None if memoryview(value).readonly else pieces.Buffer(value, self._affordable)
        if isinstance(value, io.IOBase) or names & {"mmap", "_TemporaryFileWrapper"}:
            if "mmap" in names or (value.readable() and value.seekable()):
                return pieces.File(value)
            return pieces.Pipe(value) if value.readable() and value.fileno() > 0 else None
        if isinstance(value, Iterator | AsyncIterator) or inspect.iscoroutine(value):
            return None if hasattr(of, "execute") else _progress(value)  # a cursor is a handle
        if size := getattr(of, "qsize", None) or getattr(of, "number_of_edges", None):
            return pieces.Size(value, size)
        return (
            pieces.Size(value, len)
            if isinstance(value, MutableSequence | MutableSet | MutableMapping)
            else None
        )


def is_cache_fill(piece: Piece) -> bool:
    """An attribute that was made on demand, or a private mapping that only gained."""
    keyed = piece.private and isinstance(piece.value, Mapping)
    return (keyed or isinstance(piece, pieces.Attributes)) and piece.grew()
