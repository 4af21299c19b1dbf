"""An asv benchmark with one choice of its parameters, as a point."""

import contextlib
import inspect
import itertools
import pickle
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any, NoReturn

from steadybench.cases.adopted.asv_files import Benchmark, Sources, benchmarks_in
from steadybench.cases.adopted.asv_raw import raw_case
from steadybench.cases.adopted.calls import Call, Rehearsal, timed_case
from steadybench.cases.adopted.listed import Adopted, listed
from steadybench.errors import BenchmarkError, SkipCase, TimedOut
from steadybench.measure import lazy, outputs
from steadybench.measure.case import DOUBTS, LESS_WORK, BenchmarkCase
from steadybench.measure.shortcuts import USED_UP_RATIO

MIN_SAVED_S = 1e-3  # cold caches cost a call after its set-up less than this
AFTER_SETUP = (
    "later calls do far less than the first after `setup`. Set `number = 1` to have a set-up for each"
)
_WALL_CLOCKS = (time.perf_counter, time.monotonic, time.time)
OWN_TIMER = "this is wall time, not that of the benchmark's own `timer`"
UNSUPPORTED = {
    "mem": "`mem_` gives the size of an object, not a time. `peakmem_` is supported",
    "track": "`track_` gives a value of its own, not a time",
}


def cases_in(module: ModuleType) -> Iterator[Adopted]:
    """One at a time, as a grid may be huge."""
    caches = _Caches()
    for benchmark in benchmarks_in(module):
        try:
            sources = benchmark.sources()
            names, axes = _grid(sources)
        except Exception as error:
            cause = SkipCase(str(error)) if isinstance(error, NotImplementedError) else error
            yield listed(benchmark.name, benchmark.group, {}, partial(_refuse, cause))
            continue
        columns = {"measures": "memory"} if benchmark.kind == "peakmem" else {}
        if pretty_name := getattr(sources.function, "pretty_name", None):
            columns["pretty_name"] = str(pretty_name)
        for values in itertools.product(*axes):
            params = dict(zip(names, map(_shown, values), strict=True))
            yield listed(
                benchmark.name,
                benchmark.group,
                params,
                partial(_within, benchmark, values, caches),
                **columns,
            )


def _refuse(error: Exception, _: bool) -> NoReturn:
    raise error


def _grid(sources: Sources) -> tuple[list[str], list[list[Any]]]:
    if not isinstance(params := sources.get("params", ()), Iterable):
        raise BenchmarkError(f"`params` is {params!r:.60}. Give a list of values, or one for each parameter.")
    params = list(params)
    axes = [list(axis) for axis in params] if not params or isinstance(params[0], list | tuple) else [params]
    given = [str(name) for name in sources.get("param_names", ())]
    names = [name if name not in given[:place] else f"{name}{place + 1}" for place, name in enumerate(given)]
    return [*names, *(f"param{place + 1}" for place in range(len(names), len(axes)))][: len(axes)], axes


def _shown(value: Any) -> Any:
    """An array by its shape, since its values may be random."""
    shape = getattr(value, "shape", None)
    return f"{type(value).__name__}{list(shape)}" if isinstance(shape, tuple) and shape else value


class _Caches:
    """What each `setup_cache` returned, and the folder that it wrote in, which its benchmarks then run in."""

    def __init__(self) -> None:
        self._made: dict[Any, tuple[Path, bytes]] = {}
        self._folders: list[Path] = []

    def of(self, sources: Sources) -> tuple[Path, bytes]:
        make = sources.get("setup_cache")
        key = getattr(make, "__func__", make)
        if key not in self._made:
            self._folders.append(folder := Path(tempfile.mkdtemp(prefix="steadybench-asv-")))
            with contextlib.chdir(folder), _limited(getattr(make, "timeout", None), "`setup_cache`"):
                for setup in sources.hooks("setup")[::-1] if make else ():
                    if not inspect.ismethod(setup) and _takes(setup, ()):
                        setup()
                self._made[key] = folder, pickle.dumps(make() if make else None)
        return self._made[key]

    def clear(self) -> None:
        self._made.clear()
        while self._folders:
            shutil.rmtree(self._folders.pop(), ignore_errors=True)


def _takes(function: Callable[..., Any], arguments: Sequence[Any]) -> bool:
    with contextlib.suppress(TypeError, ValueError):
        inspect.signature(function).bind(*arguments)
        return True
    return False


@contextlib.contextmanager
def _limited(seconds: Any, what: str) -> Iterator[None]:
    def overrun(*_: Any) -> NoReturn:
        raise TimedOut(f"{what} took over its `timeout` of {seconds:g} s")

    if not isinstance(seconds, int | float) or not 0 < seconds < 1e6:
        yield
        return
    handler = signal.signal(signal.SIGALRM, overrun)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


class _SetUps:
    """Of one point, one after another. Each has a new instance of the class and its own copy of the cache."""

    def __init__(self, benchmark: Benchmark, values: tuple[Any, ...], cache: bytes) -> None:
        self._benchmark, self._values, self._cache = benchmark, values, cache
        self.sources: Sources | None = None
        self._arguments: tuple[Any, ...] = ()

    def next(self) -> Call:
        self.end()
        self.sources = sources = self._benchmark.sources()
        cache = pickle.loads(self._cache)
        self._arguments = self._values if cache is None else (cache, *self._values)
        try:
            self._run(sources.hooks("setup")[::-1])
        except BaseException as error:
            with contextlib.suppress(Exception):  # it may need what `setup` did not get to
                self.end()
            if isinstance(error, NotImplementedError):
                raise SkipCase(str(error) or "`setup` raised NotImplementedError") from error
            raise
        return Call(sources.function, self._arguments, shared=(*self._values, *self._class_data()))

    def _class_data(self) -> Iterator[Any]:
        for base in self._benchmark.owner.__mro__ if self._benchmark.owner else ():
            for name, value in vars(base).items():
                if not (name.startswith("_") or name in ("params", "param_names") or callable(value)):
                    yield from () if hasattr(type(value), "__get__") else [value]

    def end(self) -> None:
        sources, self.sources = self.sources, None
        if sources is not None:
            self._run(sources.hooks("teardown"))
        self._arguments = ()

    def _run(self, hooks: Sequence[Callable[..., Any]]) -> None:
        for hook in hooks:
            is_bare = self._arguments and not _takes(hook, self._arguments) and _takes(hook, ())
            hook(*(() if is_bare else self._arguments))


def _is_skipped(sources: Sources, values: tuple[Any, ...]) -> bool:
    with contextlib.suppress(ValueError):  # arrays cannot be compared
        if values in sources.get("skip_params", ()):
            return True
    return bool(getattr(sources.function, "skip_benchmark", False))


@contextlib.contextmanager
def _within(
    benchmark: Benchmark, values: tuple[Any, ...], caches: _Caches, is_last: bool
) -> Iterator[BenchmarkCase]:
    with contextlib.ExitStack() as stack:
        if is_last:
            stack.callback(caches.clear)
        sources = benchmark.sources()
        if benchmark.kind in UNSUPPORTED:
            raise SkipCase(UNSUPPORTED[benchmark.kind])
        if _is_skipped(sources, values):
            raise SkipCase("the suite marks it as skipped")
        try:
            folder, cache = caches.of(sources)
        except NotImplementedError as error:
            raise SkipCase(str(error) or "`setup_cache` raised NotImplementedError") from error
        stack.enter_context(contextlib.chdir(folder))
        set_ups = _SetUps(benchmark, values, cache)
        stack.callback(set_ups.end)
        try:
            if benchmark.kind == "timeraw":
                with _limited(sources.get("timeout"), "the first run"):
                    case = raw_case(benchmark.name, benchmark.group, set_ups.next().make())
            else:
                case = _case(benchmark, set_ups, sources)
        except NotImplementedError as error:
            if type(error).__name__ != "SkipNotImplemented":
                raise
            raise SkipCase(str(error) or "it raised SkipNotImplemented") from error
        yield case


def _rehearsed(call: Call, weighed: bool = False) -> Rehearsal:
    rehearsal = Rehearsal(call, weighed)
    rehearsal.run(lambda: lazy.Forcing()(call.make()))
    return rehearsal


def _seconds_again(call: Call, first: Rehearsal) -> float | None:
    """Of a second call on one set-up. None if it raises."""
    try:
        start = perf_counter()
        outputs.wait(lazy.Forcing()(call.make()))
        return perf_counter() - start
    except Exception:
        return None
    finally:
        first.undo()


def _is_far_longer(rehearsal: Rehearsal, again_s: float) -> bool:
    return rehearsal.work_s > max(USED_UP_RATIO * again_s, again_s + MIN_SAVED_S)


def _case(benchmark: Benchmark, set_ups: _SetUps, declared: Sources) -> BenchmarkCase:
    with _limited(declared.get("timeout"), "the set-up and first call"):
        call = set_ups.next()
        rehearsal = _rehearsed(call, weighed=benchmark.kind == "peakmem")
    assert set_ups.sources is not None
    fresh, notes, details = declared.get("fresh_inputs"), [], dict[str, Any]()
    if fresh is not False:
        rehearsal.undo()
    if fresh is None and declared.hooks("setup"):
        # Only the suite's own set-up can undo what the harness does not see. It may also be what sets `number`.
        needs_it = set_ups.sources.get("number") == 1 or rehearsal.unseen or rehearsal.uses_up_state
        again_s = None if needs_it or rehearsal.spent else _seconds_again(call, rehearsal)
        fresh = True if again_s is None else None
        # A time never decides how a point is timed, since two sides could then be timed in different ways.
        if again_s and _is_far_longer(rehearsal, again_s):
            second = _rehearsed(set_ups.next())
            second.undo()
            if _is_far_longer(second, again_s):
                notes, details = [AFTER_SETUP], {DOUBTS: LESS_WORK}
    del call
    notes += [rehearsal.unseen_note] if fresh is None and rehearsal.unseen else []
    notes += [OWN_TIMER] if callable(timer := declared.get("timer")) and timer not in _WALL_CLOCKS else []
    if rehearsal.added_bytes is not None:
        details["call_peak_mb"] = rehearsal.added_bytes / 1e6
    return timed_case(
        benchmark.name,
        benchmark.group,
        rehearsal,
        set_ups.next,
        fresh_inputs=fresh,
        own_renewal=fresh is True,
        details=details | {"note": "; ".join(notes) or None},
    )
