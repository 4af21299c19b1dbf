"""Tells when later calls do far less than the first, because of a cache or of state outside their inputs.

A slow first call is usually honest: it imports, compiles, starts threads or touches new pages. So a ratio is never
enough. It takes state that only the first call changed, or a later call that does next to nothing.
"""

import contextlib
import gc
import re
import resource
import sys
from collections.abc import Callable, Iterator, Mapping, Set
from enum import Enum
from functools import cache, partial
from itertools import chain
from time import perf_counter, process_time
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from steadybench.measure import pieces
from steadybench.measure.pieces import ATOMS, Piece
from steadybench.measure.snapshot import Snapshot, is_plain, is_users

MIN_SAVED_S = 2e-4  # cold code and caches cost a first call less than this
MANY_ENTRIES = 10  # a cache that gains these in one call holds its work, however short that was
# Of the first call to a later one: if it used state up, if it filled a cache and they do next to nothing, and if they
# still do some work of their own.
USED_UP_RATIO, CACHED_RATIO, MOSTLY_CACHED_RATIO = 4, 20, 100
# With no state to point at, the first call must be this long, and this many times a later one.
UNEXPLAINED_S, UNEXPLAINED_RATIO = 2e-3, 1000
EMPTY_CALL_S = 2e-6  # no more than a few look-ups
PAGE_FAULT_S = 2.5e-6
MAX_REACHED = 300  # variables that are followed from the timed function
COMPILERS = ("numba", "taichi", "warp", "cupy", "triton", "tensorflow", "pythran", "cppyy")
JITTED = ("PjitFunction", "Compiled", "OptimizedModule", "ScriptFunction")
# State that was found out, with its first call's seconds: for the next point that uses it, every call is a later one.
_found: dict[int, tuple["Change", float]] = {}
_MEMOISED = type(cache(int))
# What a first call did to some state. To set something up once, such as a table, is usually honest.
USED_UP, FILLED, SET_UP = "changed or used up", "filled a cache in", "set"


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _variables(function: Any) -> Iterator[tuple[str, Any]]:
    """What a function can reach without being given it."""
    if isinstance(function, partial):
        yield from (
            ("a bound argument", item)
            for item in (function.func, *function.args, *function.keywords.values())
        )
    elif isinstance(function, MethodType):
        yield from (("self", function.__self__), ("", function.__func__))
    elif isinstance(function, FunctionType):
        own = is_users(function.__module__ or "")
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not yet assigned
                if own or callable(cell.cell_contents):
                    yield name, cell.cell_contents
        if own:
            defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
            yield from (("a default argument", item) for item in defaults)
            yield from vars(function).items()
            names = dict.fromkeys(_names_in(function.__code__))
            spaces = [function.__globals__]
            for space in spaces:
                for name in filter(space.__contains__, names):
                    item = space[name]
                    if not isinstance(item, ModuleType):
                        yield name, item
                    elif is_users(item.__name__) and not any(vars(item) is each for each in spaces):
                        spaces.append(vars(item))
    elif _is_memoised(function):
        yield "", function.__wrapped__
    elif isinstance(function, type):
        if is_users(function.__module__):
            yield from ((name, item) for name, item in vars(function).items() if not name.startswith("__"))
            yield "", vars(function).get("__call__")
    elif isinstance(function, staticmethod | classmethod):
        yield "", function.__func__
    elif is_plain(type(function)):  # type: ignore[arg-type]
        yield "", type(function)
    elif type(function).__name__ == "builtin_function_or_method":
        yield "self", function.__self__
    elif callable(function) and is_users(type(function).__module__):  # such as a torch module
        held = getattr(function, "__dict__", {})
        yield from ((name, item) for name, item in held.items() if not name.endswith("_hooks"))


def _is_memoised(value: Any) -> bool:
    return type(value) is _MEMOISED


class Change(NamedTuple):
    name: str
    kind: str  # one of the three above
    holder: Any  # kept, so that its id stays its own
    gained: int = 0  # entries


class _State:
    """Of all that some functions reach."""

    def __init__(self, *roots: Any) -> None:
        reached, seen = [("", root) for root in roots], set(map(id, roots))
        self._owners = []
        for _, value in reached:
            if len(reached) < MAX_REACHED and (variables := list(_variables(value))):
                self._owners.append((value, dict(variables)))
                for name, item in variables:
                    if type(item) not in ATOMS and id(item) not in seen:
                        seen.add(id(item))
                        reached.append((name, item))
        self._caches = {item: item.cache_info().misses for _, item in reached if _is_memoised(item)}
        named: dict[str, tuple[Any, ...]] = {}
        for name, item in reached:
            named[name] = (*named.get(name, ()), item)
        self._snapshot = Snapshot(named, copies=False)
        self.known, self.moving = set(self._snapshot.seen), self._snapshot.moving

    def holds_compiled(self) -> bool:
        cached = (gc.get_referents(each, *gc.get_referents(each)) for each in self._caches)
        types = set(map(type, chain(self._snapshot.seen.values(), *cached)))
        return any(of.__name__ in JITTED or str(of.__module__).partition(".")[0] in COMPILERS for of in types)

    def changes(self) -> dict[int, Change]:
        """By the id of what changed, or of the function whose variable did. Output buffers are left out."""
        found = {}
        for owner, before in self._owners:
            for name, item in dict(_variables(owner)).items():
                if item is not (old := before.get(name)) and name and not callable(item):
                    was_unset = old is None or isinstance(old, bool)
                    found[id(owner)] = Change(name, SET_UP if was_unset else USED_UP, owner)
        for each, misses in self._caches.items():
            if (gained := each.cache_info().misses - misses) > 0:
                code = getattr(each.__wrapped__, "__code__", None)
                kind = SET_UP if code and not code.co_argcount else FILLED
                found[id(each)] = Change(getattr(each, "__name__", ""), kind, each, gained)
        for piece in self._snapshot.changed():
            if not (isinstance(piece, pieces.Stream) or (isinstance(piece, pieces.Array) and piece.blank)):
                kind = FILLED if isinstance(piece.value, Mapping | Set) else SET_UP
                kind = SET_UP if piece.was_marked() else kind if piece.grew() else USED_UP
                gained = piece.gained() if isinstance(piece, pieces.Entries) else 0
                found[id(piece.value)] = Change(piece.name, kind, piece.value, gained)
        return found


def _start_up_marks() -> tuple[Any, ...]:
    """These move when a call imports, compiles a pattern, starts a thread or reads code from the disk."""
    patterns, threading = getattr(re, "_cache", {}), sys.modules.get("threading")
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_majflt
    return len(sys.modules), next(reversed(patterns), None), threading and threading.active_count(), faults


def _is_constant(value: Any) -> bool:
    """Whether honest calls, too, would return the very same object."""
    if isinstance(value, int):
        return abs(value) <= 256
    short = isinstance(value, str | bytes | tuple) and len(value) < 2
    return short or value is None or isinstance(value, Enum | ModuleType) or callable(value)


class FirstCall:
    """Use as a context manager around the first call of `function`."""

    def __init__(self, function: Callable[..., Any], prepare: Callable[..., Any] | None) -> None:
        timed = function if _is_memoised(function) else getattr(function, "__wrapped__", function)
        self._roots, self._collecting_s = (timed, function, prepare), 0.0
        self._state = _State(*self._roots)
        self.moving = self._state.moving

    def _on_collection(self, phase: str, _: Any) -> None:
        self._collecting_s += perf_counter() * (1 if phase == "stop" else -1)

    def __enter__(self) -> None:
        gc.callbacks.append(self._on_collection)
        self._marks, self._usage = _start_up_marks(), resource.getrusage(resource.RUSAGE_SELF)
        self._start, self._cpu_start = perf_counter(), process_time()

    def __exit__(self, *_: object) -> None:
        seconds, cpu_s = perf_counter() - self._start, process_time() - self._cpu_start
        before, usage = self._usage, resource.getrusage(resource.RUSAGE_SELF)
        gc.callbacks.remove(self._on_collection)
        if usage.ru_nvcsw == before.ru_nvcsw and usage.ru_nivcsw > before.ru_nivcsw:  # it only lost its core
            seconds = min(seconds, cpu_s)
        faults = usage.ru_minflt - before.ru_minflt
        faults_s = max(faults * PAGE_FAULT_S, usage.ru_stime - before.ru_stime if faults > 8 else 0)
        self._work_s = seconds - self._collecting_s - faults_s
        self._started_up = _start_up_marks() != self._marks
        self._known, self._changes = self._state.known, self._state.changes()
        del self._state
        for key in (_found.keys() & self._known) - self._changes.keys():
            self._changes[key], earlier_s = _found[key]
            self._work_s = max(self._work_s, earlier_s)

    @property
    def work_s(self) -> float:
        return self._work_s

    @property
    def uses_up_state(self) -> bool:
        return any(change.kind == USED_UP for change in self._changes.values())

    def follows(self, earlier: "FirstCall") -> None:
        """The function had been called once already, and that call stands for the first. It is then let go."""
        self._changes |= {key: change for key, change in earlier._changes.items() if key in self._known}
        self._work_s = max(self._work_s, earlier._work_s)
        self._started_up |= earlier._started_up
        vars(earlier).clear()

    def shortcut(
        self, later_s: float, call: Callable[[], Any], inputs: Any, filled: list[Piece], framework: str | None
    ) -> str | None:
        """A note, if later calls skip the work. `filled` are the caches in the inputs that the first call filled."""
        function: Any = self._roots[0]
        if _is_memoised(function) and (hits := function.cache_info().hits):
            misses = function.cache_info().misses
            call()
            if function.cache_info()[:2] == (hits + 1, misses):
                return _note("the function is memoised, so they only read its cache")
        ratio = self._work_s / later_s
        many = any(change.gained >= MANY_ENTRIES for change in self._changes.values())
        if (self._work_s - later_s < MIN_SAVED_S and not many) or ratio < USED_UP_RATIO:
            return None
        excused = self._started_up or framework is not None
        may_compile = any(name in sys.modules for name in COMPILERS)
        stark = self._work_s >= UNEXPLAINED_S and ratio >= UNEXPLAINED_RATIO and not (excused or may_compile)
        if not (stark or self._changes or filled):
            return None

        state = _State(*self._roots)
        one, other = call(), call()
        compiled, moving = state.holds_compiled(), state.changes()
        given = self._known | (Snapshot({"": inputs}, copies=False).seen.keys() - _held_by(filled))
        same = one is other and not _is_constant(one) and id(one) not in given
        empty = later_s < EMPTY_CALL_S and not compiled
        excused |= compiled
        trivial = ratio >= CACHED_RATIO and (same or (empty and not self._started_up))
        enough = {
            USED_UP: empty or not excused,
            FILLED: trivial or (ratio >= MOSTLY_CACHED_RATIO and (empty or not excused)),
            SET_UP: trivial,
        }
        for key, change in self._changes.items():
            if key not in moving and enough[change.kind]:
                _found[key] = (change, self._work_s)
                name = f"`{change.name}`" if change.name.isidentifier() else change.name or "its own state"
                return _note(f"the first one {change.kind} {name}")
        if any(
            enough[FILLED if isinstance(piece.value, Mapping) and not piece.was_marked() else SET_UP]
            for piece in filled
        ):
            return _note("the first one left its result in an input")
        if stark and (same or empty):
            return _note("they return the very same object" if same else "they take as long as an empty call")
        return None


def _held_by(filled: list[Piece]) -> set[int]:
    return set(Snapshot({"": tuple(piece.value for piece in filled)}, copies=False).seen)


def _note(cause: str) -> str:
    return (
        f"later calls do far less than the first call: {cause}. Clear the cache in the function, or make "
        "the state an input. If this is what you mean to time, pass fresh_inputs=False"
    )
