"""The calls that check a function before it is timed, and again after."""

import contextlib
import math
import zlib
from collections.abc import Iterator

import numpy as np

from steadybench.errors import WrongOutput
from steadybench.hat.inputs import InputSets
from steadybench.hat.reference import Reference
from steadybench.hat.rotation import Call, Rotation
from steadybench.hat.signature import Argument, Passing
from steadybench.hat.signs import check_negative_inputs

FURTHER_CALLS = 4  # at most, after the first: a repeat, two with negative inputs, and a late one
# Page faults and a pool of threads that starts make a first call slow too, but not by this much.
SLOW_FIRST_CALL_S, SLOW_FIRST_CALL_RATIO = 1e-3, 1000
SPEED_UP = 1.5  # a batch this much quicker than any that was checked may be skipping its work
MIN_TELLING_INTEGERS = 8  # fewer could be written and stay the same by chance


class Checks:
    """Raises WrongOutput. Making it makes the first call, which is `first` until `before_timing`.

    `rotation` has guard zones. `timed` is the same one, or one without them.
    """

    def __init__(self, rotation: Rotation, timed: Rotation, reference: Reference | None) -> None:
        self._timed, self._max_calls, self._checked_call_s = timed, math.inf, 0.0
        self._rotation, self._reference, inputs = rotation, reference, rotation.inputs
        self._buffers = [a for a in inputs.function.arguments if a.passing is Passing.BUFFER]
        self.notes = [] if reference else ["unchecked: no reference was given"]
        rotation.fill()
        self.first = first = rotation.call()
        self.first_call_s = self._repeat_s = first.seconds
        self._passed = reference and _checksums(first)
        self._expected = reference and reference.expected(inputs)
        if reference and self._expected:
            reference.require_match(self._expected, first.results, cancels=inputs.has_negative_range)
        self._filled: list[Argument] = []  # those in which the first call changed most values
        for argument in self._buffers:
            changed = first.changed(argument)
            if changed.any() and argument.usage != "output":
                self._note_overwritten(argument)
            is_float = not argument.element.is_integer and argument.element.dtype != "bool"
            if 2 * np.count_nonzero(changed) > changed.size >= (1 if is_float else MIN_TELLING_INTEGERS):
                self._filled.append(argument)

    def before_timing(self, max_calls: float) -> float:
        """Returns a rough time per call. `max_calls` is what a function that leaks its result can afford."""
        self._repeat_and_negate(max_calls)
        if self._timed is not self._rotation:
            self._max_calls = max_calls = max_calls / 3
            self._run_guarded()
            self._timed.fill()
            for name in self._rotation.overwritten:
                self._timed.restore_between_uses(name)
        with _in("a later call"):
            call_s = self._timed.calibrate(self._repeat_s, max_calls)
        self._checked_call_s = call_s
        if self.skips_work(call_s):
            self.notes.append(
                f"later calls do far less than the first, which took {self.first_call_s * 1e3:.3g} ms: "
                "if it keeps its result, the time leaves that work out"
            )
        return call_s

    def time(self, calls: int) -> float:
        """The timer. A sudden gain is checked at once, as the call that skips its work may not be a late one."""
        seconds = self._timed.time(calls)
        if SPEED_UP * seconds < calls * self._checked_call_s:
            self._checked_call_s = seconds / calls
            self.after_timing()
        return seconds

    def skips_work(self, call_s: float) -> bool:
        later_s = min(call_s, self._repeat_s)
        return self.first_call_s >= max(SLOW_FIRST_CALL_S, SLOW_FIRST_CALL_RATIO * later_s)

    def after_timing(self) -> None:
        if self._timed is not self._rotation:
            self._run_guarded()
        with _in("a later call"):
            self._timed.audit()
            self._again(self._rotation.inputs)

    def _run_guarded(self) -> None:
        """For damage that only some calls do."""
        with _in("a later call"):
            self._rotation.calibrate(self._repeat_s, self._max_calls)

    def _repeat_and_negate(self, max_calls: float) -> None:
        first, expected, self._expected = self.first, self._expected, None
        del self.first
        if max_calls < FURTHER_CALLS:
            return
        with _in("its second call"):
            second = self._again(_with_other_outputs(self._rotation.inputs))
        self._repeat_s = second.seconds
        for argument in self._buffers:
            if argument.usage == "output":
                self._study_output(argument, first, second)
        del first, second
        if self._reference and expected:
            check_negative_inputs(self._rotation, self._reference, expected)

    def _note_overwritten(self, argument: Argument) -> None:
        """Some files mark a result as an input, so without a reference only `const` settles that it is a fault."""
        if not argument.is_written and not self._reference:
            if argument.is_const:
                raise WrongOutput(f"it writes to `{argument.name}`, which is declared const")
            self.notes.append(f"it writes to `{argument.name}`, which is declared as an input")
        self._rotation.restore_between_uses(argument.name)

    def _again(self, inputs: InputSets) -> Call:
        """Without a reference other results are no fault, as they may be random. Doing nothing is."""
        call = self._rotation.call(inputs)
        if self._reference and _checksums(call) != self._passed:
            self._reference.require_match(
                self._reference.expected(inputs), call.results, inputs.has_negative_range
            )
        if not self._reference and (idle := [a.name for a in self._filled if not call.changed(a).any()]):
            raise WrongOutput(f"it leaves `{idle[0]}` alone, which its first call wrote from the same inputs")
        return call

    def _study_output(self, argument: Argument, first: Call, second: Call) -> None:
        """The two calls differed only in what their outputs held beforehand."""
        inputs = first.inputs
        if not _is_made_up(inputs, argument):
            if first.changed(argument).any():
                self._rotation.restore_between_uses(argument.name)
            return
        if not (differing := inputs.differs(first.memory, second.memory, argument)).any():
            return
        written = first.changed(argument) | second.changed(argument)
        if (differing & written).any():
            self._rotation.restore_between_uses(argument.name)  # it is read too, as by `y += x`
        if not self._reference and (left := written.size - np.count_nonzero(written)):
            self.notes.append(
                f"it leaves {left:,} of the {written.size:,} values of `{argument.name}` unwritten"
            )


def _is_made_up(inputs: InputSets, argument: Argument) -> bool:
    return argument.name not in inputs.stated and argument.name not in inputs.values


def _with_other_outputs(inputs: InputSets) -> InputSets:
    """The first set, with another value of the same range in every place of its outputs."""
    variant = inputs.first_set()
    for argument in inputs.function.arguments:
        if (
            argument.passing is Passing.BUFFER
            and argument.usage == "output"
            and _is_made_up(inputs, argument)
        ):
            old = variant.value(argument)
            if old.dtype.kind == "b":
                old ^= True
            elif argument.element.is_integer:
                old[...] = np.where(old > 1, old - 1, old + 1)
            else:
                np.subtract(old.dtype.type(1), old, out=old)
                old[old == 0.5] = 0.25
    return variant


def _checksums(call: Call) -> dict[str, int]:
    """So that no copy of the results is held, and counted as memory, while the function is timed."""
    return {
        name: zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        for name, value in call.results.items()
    }


@contextlib.contextmanager
def _in(call: str) -> Iterator[None]:
    try:
        yield
    except WrongOutput as error:
        raise WrongOutput(f"in {call}, {error}") from None
