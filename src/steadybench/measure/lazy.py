"""Results whose work is still to be done when the call returns: coroutines, iterators and futures."""

import copy
import dataclasses
import itertools
import resource
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Iterator
from functools import cache
from time import perf_counter
from types import SimpleNamespace
from typing import Any

from steadybench.errors import BenchmarkError

# An iterator that passes either of these is taken to be endless.
MAX_ITEMS, MAX_SECONDS = 100_000_000, 30.0
MAX_KEPT_BYTES = 256e6  # past this, its items are counted and dropped
IDLE_CALL_S = 5e-6  # a call this short has done no more than make an object
MAX_DEPTH = 4  # of containers around a lazy value
MAX_SEARCHED = 256  # items of one container; a longer one is judged by a few

AWAITABLE, ITERATOR, ASYNC_ITERATOR, FUTURE, UNFINISHED, CONTAINER = range(6)
_DONE = {
    AWAITABLE: "awaiting the coroutine or other awaitable",
    ITERATOR: "consuming the generator or other iterator",
    ASYNC_ITERATOR: "consuming the async iterator",
    FUTURE: "waiting for the future",
}
_FUTURES = {"concurrent.futures._base.Future", "multiprocessing.pool.ApplyResult"}
_RUNNING = {"threading.Thread", "multiprocessing.process.BaseProcess", "subprocess.Popen"}
_PLANS = {"LazyFrame", "LazyGroupBy", "DuckDBPyRelation", "QuerySet"}
_NO_RECIPE = ("__len__", "readline", "__pydantic_fields__")  # signs of a finished structure or a handle
_loops: list[Any] = []


@cache
def _kind(of: type) -> int | None:
    bases = {f"{base.__module__}.{base.__name__}" for base in of.__mro__}
    if issubclass(of, list | tuple | dict | deque | set | SimpleNamespace):
        return CONTAINER
    if hasattr(of, "readline") or hasattr(of, "write"):  # a handle, though it can be iterated
        return None
    if bases & _FUTURES:
        return FUTURE
    if bases & _RUNNING or of.__name__ in _PLANS or hasattr(of, "__dask_graph__"):
        return UNFINISHED
    kinds = {Awaitable: AWAITABLE, AsyncIterator: ASYNC_ITERATOR, Iterator: ITERATOR}
    otherwise = CONTAINER if dataclasses.is_dataclass(of) else None
    return next((kind for base, kind in kinds.items() if issubclass(of, base)), otherwise)


def _fields(record: Any) -> list[str]:
    if isinstance(record, SimpleNamespace):
        return list(vars(record))
    return [field.name for field in dataclasses.fields(record)]


def _contents(container: Any) -> Any:
    if isinstance(container, list | tuple | deque | set):
        return container
    if isinstance(container, dict):
        return container.values()
    return [getattr(container, name, None) for name in _fields(container)]


def kind_of(value: Any) -> int | None:
    return _kind(type(value))  # type: ignore[arg-type]


def is_lazy(value: Any, depth: int = MAX_DEPTH) -> bool:
    """Whether it is lazy itself, or holds something that is."""
    kind = kind_of(value)
    if kind != CONTAINER or not depth:
        return kind not in (None, CONTAINER)
    items = _contents(value)
    if len(items) > MAX_SEARCHED:
        last = () if isinstance(items, set) else reversed(items)
        items = [*itertools.islice(items, 4), *itertools.islice(last, 4)]
    if all(_kind(of) is None for of in set(map(type, items))):
        return False
    return any(is_lazy(item, depth - 1) for item in items)


def unsized_iterable(value: Any) -> str | None:
    """Its type's name. It may be a recipe or a finished structure, so only the call's time can tell."""
    of = type(value)
    is_unsized = hasattr(of, "__iter__") and not any(hasattr(of, name) for name in _NO_RECIPE)
    return of.__name__ if is_unsized else None


def run(awaitable: Any) -> Any:
    """On one event loop for all calls, since locks and connections belong to the loop that first used them."""
    import asyncio

    if asyncio.isfuture(awaitable):
        _loops[:] = [awaitable.get_loop()]
    elif not _loops or _loops[0].is_closed():
        _loops[:] = [asyncio.new_event_loop()]
    if asyncio._get_running_loop() is not None:
        return _run_aside(_loops[0], awaitable)
    asyncio.set_event_loop(_loops[0])
    return _loops[0].run_until_complete(awaitable)


def _run_aside(loop: Any, awaitable: Any) -> Any:
    """This thread's own loop is busy, as in a notebook."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(loop.run_until_complete, awaitable).result()


def cancel_tasks() -> None:
    """What one point left on the loop would run in the next one's time."""
    if _loops and not _loops[0].is_closed() and not _loops[0].is_running():
        import asyncio

        if tasks := asyncio.all_tasks(_loops[0]):
            for task in tasks:
                task.cancel()
            run(asyncio.wait(tasks, timeout=1))


async def exhaust(iterator: Any) -> None:
    async for _ in iterator:
        pass


async def _together(awaitables: list[Any]) -> list[Any]:
    import asyncio

    return await asyncio.gather(*awaitables)


async def _take(iterator: Any, count: int) -> list[Any]:
    items = []
    async for item in iterator:
        items.append(item)
        if len(items) == count:
            break
    return items


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _is_running(value: Any) -> bool:
    if hasattr(type(value), "is_alive"):
        return bool(value.is_alive())
    return value.poll() is None if hasattr(type(value), "poll") else True


class Forcing:
    """Call it with a result to get the real values, with a list for each iterator. It remembers what it met."""

    def __init__(self) -> None:
        self.done: list[int] = []  # the kinds, once for each lazy value
        self.unfinished: str | None = None  # the type of something whose work it could not finish
        self.dropped = False  # whether an iterator gave too much to keep

    def __call__(self, value: Any, depth: int = MAX_DEPTH) -> Any:
        if not is_lazy(value, depth):
            return value
        kind = kind_of(value)
        if kind == CONTAINER:
            return self._within(value, depth - 1)
        if kind == UNFINISHED:
            self.unfinished = type(value).__name__ if _is_running(value) else self.unfinished
            return value
        assert kind is not None
        self.done.append(kind)
        if kind == AWAITABLE:
            return self(run(value), depth)
        if kind == FUTURE:
            return self(value.result() if hasattr(value, "result") else value.get(), depth)
        if isinstance(value, itertools.groupby):  # a group is gone once the next is taken
            value = ((key, list(group)) for key, group in value)
        return self(self._items(value, kind), depth)

    def require_kept(self) -> None:
        if self.dropped:
            raise BenchmarkError(
                f"an iterator's items take over {MAX_KEPT_BYTES / 1e6:.0f} MB, too much to keep for the check. "
                "Reduce them in the function, as with sum()."
            )

    def notes(self) -> list[str]:
        done = " and ".join(_DONE[kind] for kind in sorted(set(self.done)))
        notes = [f"the time includes {done} that the call returns"] if done else []
        if self.unfinished:
            notes.append(
                f"the call returns a lazy or running {self.unfinished}, whose work is not in the time. "
                "Compute, collect or join it in the function"
            )
        return notes

    def _within(self, container: Any, depth: int) -> Any:
        items = list(_contents(container))
        # Together, since one may wait for another.
        if places := [place for place, item in enumerate(items) if kind_of(item) == AWAITABLE]:
            self.done += [AWAITABLE] * len(places)
            waiting = [items[place] for place in places]
            if hasattr(waiting[0], "get_loop"):
                _loops[:] = [waiting[0].get_loop()]
            for place, result in zip(places, run(_together(waiting)), strict=True):
                items[place] = result
        items = [self(item, depth) for item in items]
        if isinstance(container, dict):
            filled = copy.copy(container)
            for key, item in zip(container, items, strict=True):
                filled[key] = item
            return filled
        if isinstance(container, tuple):
            return getattr(container, "_make", tuple)(items)
        if isinstance(container, list | deque | set):
            return items
        filled = copy.copy(container)
        for name, item in zip(_fields(container), items, strict=True):
            object.__setattr__(filled, name, item)
        return filled

    def _items(self, iterator: Any, kind: int) -> list[Any]:
        items: list[Any] = []
        count, largest, start, most_bytes = 0, 1 << 16, perf_counter(), 0.0
        while True:
            wanted = min(max(16, count // 8), largest)
            more = (
                list(itertools.islice(iterator, wanted)) if kind == ITERATOR else run(_take(iterator, wanted))
            )
            count += len(more)
            items += [] if self.dropped else more
            if len(more) < wanted:
                return items
            del more
            most_bytes = most_bytes or _peak_bytes() + MAX_KEPT_BYTES
            if not self.dropped and _peak_bytes() > most_bytes:
                items, largest, self.dropped = [], min(wanted, largest), True
            if count > MAX_ITEMS or perf_counter() - start > MAX_SECONDS:
                raise BenchmarkError(
                    f"the call returns a {type(iterator).__name__} that seems endless: it had not ended after "
                    f"{count:,} items and {perf_counter() - start:.0f} s. Take the items to be timed in the "
                    "function, as with list(itertools.islice(...))."
                )
