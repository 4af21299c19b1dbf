"""What a function's reference returns and writes, and whether the function does the same."""

import contextlib
import copy
import inspect
import itertools
import pickle
import re
import tempfile
import weakref
from collections.abc import Callable, Mapping
from typing import IO, Any

from steadybench.errors import BenchmarkError, WrongOutput
from steadybench.measure import lazy, outputs, pieces
from steadybench.measure.case import Params
from steadybench.measure.pieces import ATOMS, Piece
from steadybench.measure.snapshot import Snapshot, is_cache_fill

Call = tuple[tuple[Any, ...], Params]
MAX_HELD_BYTES = 2_000_000  # more waits on disk for the late check, to stay out of the point's peak memory
_OUTPUT = re.compile(r"out(?![a-z])|output|dst|dest|result", re.IGNORECASE)
_SCRATCH = re.compile(r"tmp|temp|scratch|work|buf|memo|cache|seen|visited|stack|heap", re.IGNORECASE)
NOTHING_COMPARED = (
    "nothing was compared: the reference returns None and writes to no argument that can be seen"
)


def _arguments(call: Call) -> dict[Any, Any]:
    """By position or keyword."""
    return {**dict(enumerate(call[0])), **call[1]}


def _as_call(arguments: Mapping[Any, Any]) -> Call:
    positional = tuple(value for key, value in arguments.items() if isinstance(key, int))
    return positional, {key: value for key, value in arguments.items() if not isinstance(key, int)}


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """Itself if it cannot be copied, like an open file or a tensor inside an autograd graph."""
    if type(value) is list and id(value) not in memo and ATOMS.issuperset(map(type, value)):
        memo[id(value)] = value.copy()
    try:
        return copy.deepcopy(value, memo)
    except Exception:
        memo.clear()  # it may hold half-made copies
        return value


def with_own_iterators(positional: tuple[Any, ...], keywords: Params) -> Call:
    """Fixed arguments serve every call, so a call must not use up the original."""
    arguments = _arguments((positional, keywords))
    own = {
        key: _copied(value, {})
        for key, value in arguments.items()
        if lazy.kind_of(value) == lazy.ITERATOR
        and type(value).__module__ in ("builtins", "itertools")
        and not isinstance(value, itertools.count | itertools.cycle)
    }
    return _as_call(arguments | own) if own else (positional, keywords)


def _is_written(piece: Piece) -> bool:
    """To read from a stream is not to write to it."""
    if isinstance(piece, pieces.File):
        return piece.was_written()
    return (piece.restorable() or piece.lacks_copy) and not is_cache_fill(piece)


def _size(value: Any, depth: int) -> int:
    """Roughly, in bytes."""
    if isinstance(value, list | tuple | dict) and depth:
        some = list(itertools.islice(value.values() if isinstance(value, dict) else value, 8))
        return len(value) * sum(32 + _size(item, depth - 1) for item in some) // max(1, len(some))
    if isinstance(value, str | bytes | bytearray | set):
        return value.__sizeof__()
    if hasattr(type(value), "untyped_storage") and not value.is_sparse:
        return int(value.untyped_storage().nbytes())
    if hasattr(type(value), "nbytes"):  # a view keeps its whole base alive
        return max(int(value.nbytes), _size(getattr(value, "base", None), 0))
    if hasattr(type(value), "iloc"):
        return 8 * int(value.size)
    return _size(pieces.attributes(value), depth - 1) if depth > 1 and type(value) not in ATOMS else 0


class _Spill(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is object:
            raise pickle.PicklingError("a copy of a sentinel would not equal it")
        return NotImplemented


class Expected:
    def __init__(
        self, function: Callable[..., Any], reference: Callable[..., Any], tolerance: float | None
    ) -> None:
        self._reference, self._tolerance, self.note = reference, tolerance, ""
        self._names: dict[Any, str] = {}
        with contextlib.suppress(TypeError, ValueError):  # a built-in function may have no signature
            named = inspect.signature(function).parameters.values()
            self._names = {n: each.name for n, each in enumerate(named) if each.kind < each.VAR_POSITIONAL}
        self._outputs: set[Any] = set()  # the written arguments that are surely not scratch
        self._likely: dict[Any, Snapshot] = {}  # the arrays that it wrote over, while it only read another
        self._values: tuple[Any, dict[Any, Any]] | None = None  # the result, and the arguments written
        self._file: IO[bytes] | None = None

    def learn(self, make: Callable[[], Call], fixed: bool) -> Call:
        """Call the reference on copies of new arguments, and return the arguments as they were made."""
        from steadybench.measure.closeness import packed

        call, memo = make(), dict[int, Any]()
        arguments = _arguments(call)
        copies = {key: _copied(value, memo) for key, value in arguments.items()}
        for key, value in arguments.items():
            if (
                copies[key] is value
                and lazy.kind_of(value) == lazy.ITERATOR
                and not hasattr(value, "execute")
            ):
                if fixed:
                    raise BenchmarkError(
                        f"the reference would use up the fixed {type(value).__name__}. Make it in `inputs`."
                    )
                arguments[key], copies[key] = itertools.tee(value)
                call = _as_call(arguments)
        shared = {key for key in arguments if copies[key] is arguments[key]}
        arrays = {key for key, value in arguments.items() if hasattr(value, "dtype")}
        kept = shared | (arrays if len(arrays) > 1 else set())
        snapshots = {key: Snapshot({"": value}, copies=key in kept) for key, value in copies.items()}
        positional, keywords = _as_call(copies)
        forcing = lazy.Forcing()
        result = forcing(self._reference(*positional, **keywords))
        forcing.require_kept()
        outputs.wait(result)

        written, spent = {}, False
        for key, snapshot in snapshots.items():
            changed = snapshot.changed()
            if own := list(filter(_is_written, changed)):
                written[key] = _apart(copies[key]) if key in shared else copies[key]
                name = self._name(key)
                if _OUTPUT.match(name) or (all(piece.blank for piece in own) and not _SCRATCH.search(name)):
                    self._outputs.add(key)
            for piece in changed if key in shared else ():
                spent |= not piece.restorable()
                if piece.restorable():
                    piece.restore()
        for key in arrays & written.keys() - self._outputs if arrays - written.keys() else ():
            if not any(isinstance(p, pieces.Array) and p.was_reordered() for p in snapshots[key].pieces):
                self._likely[key] = Snapshot({"": arguments[key]}, copies=False)
        self._values = packed(result), written
        return make() if spent else call

    def _name(self, key: Any) -> str:
        return self._names.get(key, "") if isinstance(key, int) else str(key)

    def check(self, call: Call, output: Any) -> Any:
        """If the reference returns None, what it writes is its result. Otherwise an argument may be mere scratch."""
        from steadybench.measure.closeness import require_same, tolerance_for

        (result, written), arguments = self._recall(), _arguments(call)
        least = tolerance_for([value for value in arguments.values() if hasattr(value, "dtype")])
        if result is not None or not written:
            require_same(output, result, self._tolerance, "the output", least)
        for key, expected in written.items():
            name = self._name(key)
            label = f"the argument `{name}`" if name else f"argument {key + 1}"
            try:
                require_same(arguments[key], expected, self._tolerance, label, least)
            except WrongOutput:
                scratch, is_status = _SCRATCH.search(name), isinstance(result, int)  # or a count
                both_wrote = not scratch and key in self._likely and self._likely[key].changed()
                is_result = result is None and not (scratch and len(written) > 1)
                if key in self._outputs or is_result or (both_wrote and is_status):
                    raise
                if both_wrote or (is_status and not scratch):
                    self.note = f"{label} ends up unlike the reference's, and was taken to be scratch"
        if result is None and not written:
            self.note = NOTHING_COMPARED
            return NotImplemented
        return None

    def _recall(self) -> tuple[Any, dict[Any, Any]]:
        if self._values is None:
            assert self._file is not None
            self._file.seek(0)
            return pickle.load(self._file)
        values = self._values
        with contextlib.suppress(Exception):  # what cannot be written stays in memory
            if _size(values, 5) > MAX_HELD_BYTES:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the point)
                weakref.finalize(self, self._file.close)
                _Spill(self._file, pickle.HIGHEST_PROTOCOL).dump(values)
                self._values = None
        return values


def _apart(value: Any) -> Any:
    """What the reference left in an argument that could not be copied for it."""
    if hasattr(value, "detach"):
        return value.detach().clone()
    twin = copy.copy(value)
    if hasattr(twin, "__dict__"):
        vars(twin).update({name: _copied(item, {}) for name, item in vars(value).items()})
    return twin
