"""A point that is set up, called once and checked: the only thing that the harness times."""

import contextlib
import importlib
import numbers
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

from steadybench.errors import BenchmarkError, WrongOutput
from steadybench.measure import lazy, outputs
from steadybench.measure.case import DOUBTS, LESS_WORK, UNFINISHED, BenchmarkCase, Params
from steadybench.measure.checks import Check, Seen
from steadybench.measure.device_timers import cold_timer, latency_timer, queued_timer, waiter
from steadybench.measure.devices import Device
from steadybench.measure.drift import Drift
from steadybench.measure.driver import Gpu, wait_if_in_use
from steadybench.measure.fresh import SLOW_CALL_S, Inputs
from steadybench.measure.placement import Placement
from steadybench.measure.sampler import Timer
from steadybench.measure.shortcuts import FirstCall
from steadybench.measure.timers import awaiting_timer, refreshing_timer, wall_timer
from steadybench.records.result import BenchmarkResult, plain

# The key of `Point.columns` that asks for the output's fingerprint, and of the reply that holds it. A worker of
# an earlier revision passes over it, where it would refuse a new argument.
FINGERPRINT = "output_fingerprint"
TIMED_AS = "timed_as"  # the column that says what a time on an accelerator is
COLD_READINGS = ("compile_ms", "first_call_ms")
ROUNDING: dict[str | None, str] = {
    "jax": "On an accelerator JAX may round the inputs of float32 products. If that is the cause, set "
    "`jax_default_matmul_precision` to `highest`",
    "torch": "On a GPU torch may round the inputs of float32 convolutions. If that is the cause, set "
    "`torch.backends.cudnn.allow_tf32` to False",
}


class ReadyPoint:
    """`call()` makes one call and waits for it, `timer(n)` times n calls, and `result` has no samples yet.

    On an accelerator `timer` reads latency, and `queued` times calls that are not waited for, if it can.
    """

    def __init__(
        self,
        case: BenchmarkCase,
        params: Params,
        mode: str,
        device: Device,
        check: bool = True,
        fingerprinted: bool = False,
        cold_l2: bool = False,
        timed: bool = True,
    ) -> None:
        self._cold, self._timed = cold_l2 and device.kind == "cuda", timed
        self.case, self.device, self._params, self._mode = case, device, params, mode
        function = case.backward if mode == "backward" else case.run
        assert function is not None
        self._function = function
        self._watched = (case.watched or case.fresh_inputs is True) and case.timer is None
        repeatable = self._watched and case.fresh_inputs is not False
        self.inputs = inputs = Inputs(case, params, mode, repeatable)
        self._first = FirstCall(function, None if inputs.hot else case.prepare) if repeatable else None
        self._check: Check | None = None
        self._last: Seen | None = None
        self.result = BenchmarkResult(case.name, case.group, mode, device.name, plain(params))
        try:
            launch = self._call_first(check, fingerprinted)
        finally:
            inputs.tidy()
        if self._first and case.earlier_call:
            self._first.follows(case.earlier_call)
        if not (repeatable and self._check and self._check.compared) or inputs.carry_on:
            self._check = None
        if not inputs.hot:
            inputs.prepared = None
        elif not (self._check or inputs.are_remade):
            inputs.fixture = None
        self.call: Callable[[], Any] = (
            partial(_call_afresh, launch, inputs, device) if inputs.renews else launch
        )

    def _call_first(self, check: bool, fingerprinted: bool) -> Callable[[], Any]:
        """Describe the point and choose its timer. Returns a call that waits."""
        case, inputs, forcing = self.case, self.inputs, lazy.Forcing()
        inputs.used = True
        drift = Drift(self._first.moving) if self._first and check and case.check else None
        must_show = self.device.kind != "cpu" and self._timed and case.timer is None
        placement = Placement(self.device) if must_show else None
        idle = partial(wait_if_in_use, self.device.index) if self.device.kind == "cuda" else lambda: None
        idle()
        with self._first or contextlib.nullcontext():
            start = perf_counter()
            output = self._function(inputs.prepared)
            returned_s, kind = perf_counter() - start, lazy.kind_of(output)
            is_lazy = self._watched and lazy.is_lazy(output)
            if is_lazy and kind in (lazy.AWAITABLE, lazy.ASYNC_ITERATOR):
                importlib.import_module("asyncio")  # off the clock, since the case may not have
            start = perf_counter()
            output = forcing(output) if is_lazy else output
            outputs.wait(output)
            idle()
            self.result.readings["first_call_ms"] = (returned_s + perf_counter() - start) * 1e3

        self.framework = case.framework or outputs.framework_of(output, inputs.prepared)
        if placement:
            named = None if case.watched else case.framework
            self.framework = placement.framework(output, inputs.prepared, named=named)
        # Before the check, which may call again. A case with its own timer may return just a time.
        wanted = fingerprinted and (case.timer is None or case.compared is not None) and not forcing.dropped
        seen = (self._params, inputs.fixture, inputs.prepared, output)
        self.fingerprint = _fingerprint(case.compared(*seen) if case.compared else output) if wanted else None
        if check and case.check is not None:
            forcing.require_kept()
            with self._telling_of_rounding(output):
                self._check = Check(case.check, seen, drift)
            self.result.checked = self._check.compared
        self._describe(seen)
        asynchronous = any(map(outputs.is_asynchronous, outputs.arrays(output)))
        self._returns_jax = asynchronous and any(
            hasattr(array, "block_until_ready") for array in outputs.arrays(output)
        )
        self._iterable = lazy.unsized_iterable(output) if self._watched else None
        del seen, output

        inputs.settle(lambda: self._call_on(inputs))
        _add_notes(
            self.result, *forcing.notes(), inputs.note, flag=UNFINISHED if forcing.unfinished else None
        )
        self._is_lazy = bool(forcing.done)
        return self._choose_timer(kind if forcing.done == [kind] and not asynchronous else None, asynchronous)

    @contextlib.contextmanager
    def _telling_of_rounding(self, output: Any) -> Iterator[None]:
        """A user's case that is right on a CPU may fail on an accelerator for this alone."""
        try:
            yield
        except WrongOutput as error:
            hint = self.case.watched and self.device.kind != "cpu" and ROUNDING.get(self.framework)
            if hint and "float32" in outputs.dtypes(output):
                raise WrongOutput(f"{str(error).rstrip('.')}. {hint}, or allow a larger tolerance") from error
            raise

    def _choose_timer(self, only_lazy: int | None, asynchronous: bool) -> Callable[[], Any]:
        """`only_lazy` is the kind of a lazy result that has nothing more to wait for inside it."""
        case, inputs, function = self.case, self.inputs, self._function
        fixture, prepare = None if inputs.hot or inputs.are_remade else inputs.fixture, case.prepare
        start: Callable[[], Any]
        if inputs.are_remade:
            start = lambda: function(inputs.prepared if inputs.hot else prepare(inputs.fixture))  # noqa: E731
        else:
            start = partial(function, inputs.prepared) if inputs.hot else lambda: function(prepare(fixture))
        launch = start
        if self._is_lazy:
            launch = (
                (lambda: deque(start(), 0)) if only_lazy == lazy.ITERATOR else lambda: lazy.Forcing()(start())
            )
        call: Callable[[], Any] = (lambda: outputs.wait(launch())) if asynchronous else launch
        timer: Timer
        self.queued: Timer | None = None
        if case.timer is not None:
            timer = case.timer(inputs.prepared)
            self.queued = case.queued_timer
        elif self.device.kind != "cpu" and self._timed:
            wait = waiter(self.device, self._returns_jax)
            timer, call = latency_timer(launch, wait), lambda: wait(launch())
            rations_calls = case.watched and case.sampling and case.sampling.calls_per_sample
            self.queued = None if rations_calls else queued_timer(launch, wait)
        elif inputs.hot and only_lazy == lazy.AWAITABLE:
            timer = awaiting_timer(start)
        elif inputs.hot and only_lazy == lazy.ASYNC_ITERATOR:
            timer = awaiting_timer(lambda: lazy.exhaust(start()))
        else:
            timer = wall_timer(call)
        if self._cold:
            flush = Gpu(self.device.index, stays_current=False).flusher()
            timer, call = cold_timer(timer, flush), partial(_call_after, flush, call)
        self.queued = self.queued if self.is_back_to_back else None
        if self.device.kind != "cpu" and self._timed:
            self.result.details.setdefault(
                TIMED_AS, "own_timer" if case.watched and case.timer else "latency"
            )
        self._asynchronous = asynchronous
        self._unrenewed_timer = timer
        self.timer = inputs.timer(timer) if inputs.renews else timer
        self._plain_timer = self.timer
        return call

    def _call_on(self, inputs: Inputs) -> Seen:
        """One more call, with the real values of its output."""
        prepared = inputs.prepared if inputs.hot else self.case.prepare(inputs.fixture)
        output = lazy.Forcing()(self._function(prepared))
        outputs.wait(output)
        return self._params, inputs.fixture, prepared, output

    def _output(self) -> Any:
        self.inputs.refresh()
        return self._call_on(self.inputs)[3]

    def _late_call(self) -> Seen:
        self.inputs.refresh(for_check=True)
        return self._call_on(self.inputs)

    def _call_anew(self, before_call: Callable[[], None]) -> Seen:
        self.inputs.refresh()  # the new inputs may share something with these
        inputs = Inputs(self.case, self._params, self._mode, watched=False)
        before_call()
        return self._call_on(inputs)

    def keep_last_output(self) -> None:
        """From here on a slow call leaves its output for `review`, and frees it as the next one starts."""
        inputs, timer, slow = self.inputs, self.timer, False
        if self._check is None or self._is_lazy or self.device.kind != "cpu" or inputs.are_remade:
            return

        def keep() -> None:
            self._last = None
            prepared = inputs.prepared if inputs.hot else self.case.prepare(inputs.fixture)
            self._last = (self._params, inputs.fixture, prepared, self._function(prepared))
            if self._asynchronous:
                outputs.wait(self._last[3])

        keeping = refreshing_timer(wall_timer(keep), inputs.refresh) if inputs.renews else wall_timer(keep)

        def either(calls: int) -> float:
            nonlocal slow
            self._last = self._last if slow else None
            seconds = (keeping if slow else timer)(calls)
            slow = seconds / calls > SLOW_CALL_S
            return seconds

        self.timer = either

    @contextlib.contextmanager
    def one_call(self) -> Iterator[Callable[[], object]]:
        """A call as it is timed, whose fresh inputs are already made."""
        self.inputs.refresh()
        try:
            yield partial(self._unrenewed_timer, 1)
        finally:
            self.inputs.tidy()

    @property
    def is_back_to_back(self) -> bool:
        """Whether nothing is done between its calls."""
        return not (self.inputs.renews or self._cold)

    @property
    def checks_late(self) -> bool:
        return bool(self._check or self.case.late_check or self.inputs.renews)

    def check_late(self) -> None:
        inputs, last, self._last = self.inputs, self._last, None
        try:
            inputs.require_more()
            if self.case.late_check is not None:
                self.case.late_check()
            if self._check is not None:
                self._check.again(last or self._late_call(), inputs.renews, inputs.moves_on, self._call_anew)
        finally:
            inputs.tidy()

    def review(self, result: BenchmarkResult, seconds_per_call: float) -> None:
        """Once calls have been timed: check a late one, and tell `result` if they skip the first one's work."""
        self.timer = self._plain_timer
        self.check_late()
        if self._iterable and seconds_per_call < lazy.IDLE_CALL_S:
            said = f"the call only makes a {self._iterable}, which works as it is iterated. Return `iter(...)` of it"
            _add_notes(result, said, flag=UNFINISHED)
        if self._first is not None:
            inputs = self.inputs
            given = (inputs.fixture, inputs.prepared)
            note = self._first.shortcut(seconds_per_call, self._output, given, inputs.filled, self.framework)
            inputs.tidy()
            if note:
                _add_notes(result, note, flag=LESS_WORK)

    def close(self) -> None:
        """Leave nothing that would change the next point."""
        self._last, self.timer = None, self._plain_timer
        self.inputs.tidy()
        if self._is_lazy:
            lazy.cancel_tasks()

    def _describe(self, seen: Seen) -> None:
        case, result = self.case, self.result
        params, _, prepared, output = seen
        result.workload = outputs.tensor_counts(params, prepared, output)
        result.workload |= plain(case.metrics(*seen) or {}) if case.metrics else {}
        counts = [name for name, count in result.workload.items() if isinstance(count, numbers.Real)]
        units = [case.units] if isinstance(case.units, str) else case.units
        result.rated = [name for name in units or counts if name in counts]
        result.details = plain(case.details(*seen)) if case.details else {}
        result.notes = result.details.pop("note", None) or ""
        for name in COLD_READINGS:
            if (reading := result.details.pop(name, None)) is not None:
                result.readings[name] = reading
        untyped = (
            case.watched and "flops" in result.workload and "dtype" not in result.workload | result.details
        )
        if untyped and (dtype := outputs.computed_in(prepared, output)):
            result.details["dtype"] = dtype


def _call_after(before: Callable[[], None], call: Callable[[], Any]) -> None:
    before()
    call()


def _call_afresh(call: Callable[[], Any], inputs: Inputs, device: Device) -> None:
    if inputs.are_remade or device.kind != "cpu":
        raise BenchmarkError("a trace would also hold the making of fresh inputs")
    inputs.refresh()
    call()
    inputs.tidy()


def _add_notes(result: BenchmarkResult, *notes: str, flag: str | None) -> None:
    if any(notes):
        result.notes = "; ".join(str(note) for note in (result.notes, *notes) if note)
    if flag:
        result.details[DOUBTS] = f"{result.details.get(DOUBTS, '')} {flag}".strip()


def _fingerprint(output: Any) -> dict[str, Any]:
    from steadybench.measure.fingerprint import fingerprint

    return fingerprint(output)
