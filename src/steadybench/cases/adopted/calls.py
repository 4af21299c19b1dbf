"""From a call that another tool would time to a case that the harness can guard."""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from time import perf_counter
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.measure import lazy, outputs, pieces
from steadybench.measure.case import BenchmarkCase, Params
from steadybench.measure.checks import summary
from steadybench.measure.memory import PeakMemory, release_freed_memory
from steadybench.measure.shortcuts import FirstCall
from steadybench.measure.snapshot import Shared, Snapshot

MAX_LIBRARY_OBJECTS = 100  # among a call's inputs, that are read to see whether it changes them
_WITHOUT_STATE = (tuple, frozenset, type, ModuleType, FunctionType, MethodType, BuiltinMethodType)


class Call:
    """`function(*args, **kwargs)`. Closures count as its inputs only if they were written in `file`."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Any = (),
        kwargs: Mapping[str, Any] | None = None,
        file: str = "",
        shared: tuple[Any, ...] = (),
    ) -> None:
        self.function, self.args, self.kwargs, self.file = function, tuple(args), dict(kwargs or {}), file
        self.shared = shared  # inputs that no set-up makes anew
        self.make = partial(function, *self.args, **self.kwargs)

    def inputs(self) -> tuple[Any, ...]:
        found, seen = [self.function, *self.args, *self.kwargs.values(), *self.shared], set()
        for value in found:
            if id(value) not in seen:
                seen.add(id(value))
                found += self._held_by(value)
        return tuple(found)

    def _held_by(self, value: Any) -> Iterator[Any]:
        if isinstance(value, partial):
            yield from (value.func, *value.args, *value.keywords.values())
        elif isinstance(value, MethodType | BuiltinMethodType):
            yield value.__self__
        elif isinstance(value, FunctionType) and value.__code__.co_filename == self.file:
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # not yet assigned
                    yield cell.cell_contents

    def runner(self) -> Callable[[Any], Any]:
        """Calls `make` without a Python frame between, and shows the guards whose code that runs."""
        run = partial(operator.call)
        run.__wrapped__ = getattr(self.function, "__func__", self.function)  # type: ignore[attr-defined]
        return run


class Rehearsal:
    """The very first call, which precedes the harness's own, and what it did to its inputs."""

    def __init__(self, call: Call, weighed: bool = False) -> None:
        self._before = _resident() if weighed else None
        self._snapshot: Snapshot | None = Snapshot({"": Shared(call.inputs())})
        self._library = [(value, summary(value)) for value in _library_objects(self._snapshot)]
        self.watch = FirstCall(call.runner(), None)
        self.seconds: float | None = None
        self.work_s = 0.0  # the same without page faults and garbage collection
        self.added_bytes: int | None = None  # to the resident memory, at most, if it is `weighed`
        self.changes_inputs = self.uses_up_state = False
        self.unseen: str | None = None  # the type of a changed input that the harness does not look into
        self.spent: list[pieces.Piece] = []  # changed beyond restoring
        self._changed: list[pieces.Piece] = []

    @property
    def peak_bytes(self) -> int | None:
        """Of the process, without the copies that were taken of the inputs."""
        return None if self._before is None or self.added_bytes is None else self._before + self.added_bytes

    @property
    def unseen_note(self) -> str:
        return f"the call changes an input ({self.unseen}) that is not renewed between calls"

    def run(self, make: Callable[[], Any]) -> Any:
        start_bytes = self._before and _resident()
        peak = PeakMemory() if start_bytes else None
        with self.watch:
            start = perf_counter()
            output = make()
            if not lazy.is_lazy(output):  # else its work is still to come
                outputs.wait(output)
                self.seconds = perf_counter() - start
        if start_bytes and peak and (most := peak.host()):
            self.added_bytes = max(0, most - start_bytes)
        self.uses_up_state, self.work_s = self.watch.uses_up_state, self.watch.work_s
        if self.seconds is not None:
            self._look()
        return output

    def _look(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot is None:
            return
        self._changed = snapshot.changed()
        self.changes_inputs = bool(self._changed)
        self.spent = [
            piece for piece in self._changed if not piece.restorable() or id(piece) in snapshot.sampled
        ]
        changed = (value for value, before in self._library if summary(value) != before)
        self.unseen, self._library = next((type(value).__name__ for value in changed), None), []

    def undo(self) -> None:
        """Inputs may outlive their set-up, as a module's fixture or a parameter does."""
        self._look()
        for piece in self._changed:
            if piece.restorable():
                piece.restore()

    def forget_inputs(self) -> None:
        self._snapshot, self._library, self._changed = None, [], []

    def require_renewed(self, call: Call) -> None:
        """The harness would take what the rehearsal left of an input for the input."""
        spent, self.spent = self.spent, []
        seen = Snapshot({"": Shared(call.inputs())}, copies=False).seen if spent else {}
        for piece in spent:
            if id(piece.value) in seen and _is_exhausted(piece):
                raise BenchmarkError(
                    f"the call changes or uses up an input ({type(piece.value).__name__}) that a new set-up does "
                    "not renew, so later calls would not do the same work. Make it in a fixture or in `setup`."
                )


def _is_exhausted(piece: pieces.Piece) -> bool:
    return not piece.restorable() and piece.sure and not getattr(piece.value, "gi_suspended", False)


def _resident() -> int | None:
    release_freed_memory()
    return PeakMemory().host()


def _library_objects(snapshot: Snapshot) -> Iterator[Any]:
    known = {id(piece.value) for piece in snapshot.pieces if not isinstance(piece, pieces.Size)}
    known |= set(map(id, snapshot.moving))
    rest = (
        value
        for key, value in snapshot.seen.items()
        if key not in known and not isinstance(value, (*_WITHOUT_STATE, partial))
    )
    return islice(rest, MAX_LIBRARY_OBJECTS)


def timed_case(
    name: str,
    group: str,
    rehearsal: Rehearsal,
    set_up: Callable[[], Call],
    *,
    fresh_inputs: bool | None,
    own_renewal: bool = False,
    checked: bool = False,
    details: Mapping[str, Any],
) -> BenchmarkCase:
    """`set_up` ends the last set-up and makes a new one. With `own_renewal`, the harness leaves the inputs to it."""
    rehearsal.forget_inputs()
    unused = [set_up()]
    if fresh_inputs is not False and not own_renewal:
        rehearsal.require_renewed(unused[0])
    rehearsal.spent = []
    watched = Shared if rehearsal.changes_inputs else tuple

    def setup(_: Params) -> tuple[Any, ...]:
        """One that no call has had is kept, as a teardown may count on a call."""
        call = unused.pop() if unused else set_up()
        inputs = watched(call.shared if own_renewal else call.inputs())
        if not fresh_inputs:
            return call.make, inputs
        make, own = call.make, call.function.__self__ if isinstance(call.function, MethodType) else None
        outputs.wait((call.args, call.kwargs, pieces.attributes(own)))
        unused.append(call)

        def use() -> Any:
            unused.clear()
            return make()

        return use, inputs

    told = {**details, "first_call_ms": rehearsal.seconds and rehearsal.seconds * 1e3}
    return BenchmarkCase(
        name,
        group,
        ({},),
        setup,
        prepare=operator.itemgetter(0),
        run=unused[0].runner(),
        modes=("hot_op",),
        check=(lambda *_: True) if checked else None,  # the test has passed already
        details=lambda *_: {key: value for key, value in told.items() if value is not None},
        fresh_inputs=fresh_inputs,
        watched=True,
        earlier_call=rehearsal.watch,
        peak_bytes=(lambda: rehearsal.peak_bytes) if rehearsal.peak_bytes else None,
    )
