"""Checks a function on negative numbers, in those inputs for which its reference has an answer."""

import contextlib
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from steadybench.errors import WrongOutput
from steadybench.hat.inputs import InputSets, numpy_type
from steadybench.hat.reference import Expected, Reference, arguments_of
from steadybench.hat.rotation import Rotation
from steadybench.hat.signature import Argument, Passing
from steadybench.hat.values import DEFAULT_FLOAT

# Under a half, so that long sums do not cancel. Then all, which shows up a maximum that starts from 0.
NEGATIVE_SHARES = (1 / 3, 1.0)
# A reference may never end on a negative number, as `while n: n >>= 1` does not.
PATIENCE_S, PATIENCE_RATIO = 2.0, 20
FAR_INDEX = 1 << 16  # beyond a table of the reference's own
_INDEX_NAME = re.compile(
    r"(?i)(idx|index|indices|indptr|offset|label|length|count|size|shape|stride|shift)e?s?\d*$"
    r"|(^|_)(id|ind|len|dim|pos|perm|ptr|row|col|token|target)s?\d*$"
)
ADVICE = "If it is not meant for them, state the input's range in `ranges`."


def check_negative_inputs(rotation: Rotation, reference: Reference, positive: Expected) -> None:
    inputs = rotation.inputs
    seconds = PATIENCE_S + PATIENCE_RATIO * positive.seconds
    signed = [
        a for a in _signed(inputs) if not (a.element.is_integer and _is_index(inputs, a, reference, seconds))
    ]
    for share in NEGATIVE_SHARES:
        negated, expected = _answerable(inputs, signed, share, reference, positive, seconds)
        if expected is None:
            continue
        what = f"with negative numbers in {', '.join(f'`{argument.name}`' for argument in negated)}"
        # If the call ends the worker, the row's note quotes the last line of its log.
        print(f"Calling {inputs.function.name} {what}. {ADVICE}", file=sys.stderr, flush=True)
        try:
            reference.require_match(expected, rotation.call(expected.inputs).results, cancels=True)
        except WrongOutput as error:
            floats = (argument for argument in negated if not argument.element.is_integer)
            if not any(_is_index(inputs, argument, reference, seconds) for argument in floats):
                raise WrongOutput(f"{what}: {str(error).rstrip('.')}. {ADVICE}") from None
            rotation.fill()  # as in a histogram, where NumPy counts a negative bin from the end
            return
        finally:
            print(f"{inputs.function.name} returned.", file=sys.stderr, flush=True)


def _signed(inputs: InputSets) -> list[Argument]:
    """The made-up arrays that can be negative or, where a function reads none, its made-up floats."""
    function = inputs.function
    read = [a for a in function.arguments if a.passing is not Passing.ALLOCATED and a.usage != "output"]
    arrays = [a for a in read if not a.is_scalar and set(a.size_names).isdisjoint(function.output_sizes)]
    if not arrays:
        return [a for a in read if inputs.values.get(a.name) == DEFAULT_FLOAT]
    return [
        a
        for a in arrays
        if a.name not in inputs.stated
        and numpy_type(a.element).kind not in "ub"
        and not (a.element.is_integer and (inputs.layouts[a.name].count < 2 or _INDEX_NAME.search(a.name)))
    ]


def _negated(inputs: InputSets, arguments: Sequence[Argument], share: float) -> InputSets:
    variant = inputs.first_set()
    for argument in arguments:
        values = variant.value(argument)
        random = np.random.default_rng([inputs.function.arguments.index(argument), 1])
        values *= (1 - 2 * (random.random(values.shape, np.float32) < share).astype(np.int8)).astype(
            values.dtype
        )
    return variant


def _answerable(
    inputs: InputSets,
    signed: Sequence[Argument],
    share: float,
    reference: Reference,
    positive: Expected,
    seconds: float,
) -> tuple[Sequence[Argument], Expected | None]:
    """As many of the arguments as can be negative at once, and the reference's answer to that."""

    def answer(arguments: Sequence[Argument]) -> Expected | None:
        faults: set[str] = set()
        with contextlib.suppress(Exception), _trial(seconds, faults):
            expected = reference.expected(_negated(inputs, arguments, share))
            return expected if _is_answer(expected, positive, "invalid value" in faults) else None
        return None

    found = answer(signed) if signed else None
    if found or len(signed) < 2:
        return signed, found
    accepted: list[Argument] = []
    for argument in signed:
        if more := answer([*accepted, argument]):
            accepted, found = [*accepted, argument], more
    return accepted, found


def _is_answer(expected: Expected, positive: Expected, met_nan: bool) -> bool:
    """Outside its domain a reference gives NaN, a complex number, or whatever integer a NaN turns into."""
    inputs = expected.inputs
    read_only = {a.name for a in inputs.function.arguments if not a.is_written}
    for name, value in expected.values.items():
        before = positive.values[name]
        if np.iscomplexobj(value) > np.iscomplexobj(before) or _not_finite(value) > _not_finite(before):
            return False
        if met_nan and value.dtype.kind in "iub" and name not in read_only:
            return False
        if (
            name in inputs.layouts and value.size > inputs.layouts[name].count
        ):  # the buffer is too short for it
            return False
    return True


def _not_finite(values: np.ndarray) -> int:
    return 0 if values.dtype == object else int(values.size - np.count_nonzero(np.isfinite(values)))


class _Unwrapped(np.ndarray):
    """An array that refuses a slice from far before its start, as it does such an index."""

    def _check(self, key: Any) -> None:
        slices = (part for part in (key if isinstance(key, tuple) else (key,)) if isinstance(part, slice))
        if any(bound is not None and bound < -FAR_INDEX for s in slices for bound in (s.start, s.stop)):
            raise IndexError(key)

    def __getitem__(self, key: Any) -> Any:
        self._check(key)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._check(key)
        super().__setitem__(key, value)


def _is_index(inputs: InputSets, argument: Argument, reference: Reference, seconds: float) -> bool:
    """NumPy counts a negative index from the end, and C does not. One that is far too low gives it away."""
    arguments = arguments_of(inputs)
    far = 2 * FAR_INDEX + max((layout.count for layout in inputs.layouts.values()), default=0)
    wide = np.array(arguments[argument.name], np.int64 if argument.element.is_integer else None)
    arguments[argument.name] = wide - np.int64(far)
    try:
        with _trial(seconds, set()):
            reference.function(
                *(v.view(_Unwrapped) if isinstance(v, np.ndarray) else v for v in arguments.values())
            )
    except Exception as error:
        return isinstance(error, IndexError)
    return False


@contextlib.contextmanager
def _trial(cpu_s: float, faults: set[str]) -> Iterator[None]:
    """Without warnings, and with a TimeoutError after that much CPU time. NumPy's faults are added to `faults`."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="call", call=lambda fault, _: faults.add(fault)))
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGVTALRM, signal.signal(signal.SIGVTALRM, give_up))
            stack.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
            signal.setitimer(signal.ITIMER_VIRTUAL, cpu_s)
        yield
