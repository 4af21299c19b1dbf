"""Runs a case's check: on the first call, and for a user's case on a late one too."""

import pickle
import sys
import zlib
from collections.abc import Callable
from time import perf_counter
from typing import Any

from steadybench.errors import BenchmarkError, WrongOutput
from steadybench.measure.case import Inspector
from steadybench.measure.drift import Drift
from steadybench.measure.lazy import Forcing

Seen = tuple[Any, Any, Any, Any]  # params, fixture, prepared, output
SLOW_CHECK_S = 0.05  # a slower one is not repeated for an output that is the same again


def passes(check: Inspector, seen: Seen) -> bool:
    """False if the check had nothing to compare. It raises for a wrong output."""
    try:
        verdict = check(*seen)
        forcing = Forcing()
        verdict = forcing(verdict)
    except AssertionError as error:
        raise WrongOutput(f"the output failed its check: {error}") from error
    if verdict is NotImplemented:
        return False
    if isinstance(verdict, str):
        raise BenchmarkError(
            f"the check returned the text {verdict!r}. Return a boolean, or raise WrongOutput."
        )
    if forcing.done and isinstance(verdict, list):
        verdict = all(verdict)
    if verdict is not None and not (verdict.all() if hasattr(verdict, "all") else verdict):
        raise WrongOutput("the output failed its check")
    return True


class _Summing(pickle.Pickler):
    """A checksum of a value's pickle, which is never held whole."""

    def __init__(self) -> None:
        self.total = 0
        super().__init__(self, pickle.HIGHEST_PROTOCOL)

    def write(self, data: Any) -> None:
        self.total = zlib.crc32(data.raw() if isinstance(data, pickle.PickleBuffer) else data, self.total)

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "data_ptr"):  # a torch tensor's own pickle holds its address
            flat = value.detach().cpu().clone().reshape(-1).view(sys.modules["torch"].uint8)
            return tuple, ((tuple(value.shape), str(value.dtype), flat.numpy()),)
        return NotImplemented


def summary(output: Any) -> int | None:
    summing = _Summing()
    try:
        summing.dump(output)
    except Exception:
        return None
    return None if output is None else summing.total


class Check:
    """It checks the first call as it is made. With a `drift`, it can check a later one."""

    def __init__(self, check: Inspector, seen: Seen, drift: Drift | None) -> None:
        self._check, self._drift, start = check, drift, perf_counter()
        self.compared = passes(check, seen)
        self._first = summary(seen[3]) if drift and perf_counter() - start > SLOW_CHECK_S else None

    def again(
        self, seen: Seen, writes: bool, moves_on: bool, anew: Callable[[Callable[[], None]], Seen]
    ) -> None:
        """`anew(before_call)` sets up again and calls. That tells chance, or inputs that `moves_on`, from a fault."""
        assert self._drift is not None
        if self._first is not None and not writes and summary(seen[3]) == self._first:
            return
        failure = self._failure(seen)
        del seen
        if failure is None or self._drift.has_learnt():
            return
        if self._failure(anew(self._drift.rewind)) is not None:
            advice = "It keeps state between calls"
        elif moves_on or self._drift.has_drawn():
            return
        else:
            advice = "It is right after a new set-up, so pass fresh_inputs=True to have one for each call"
        raise WrongOutput(
            f"the first call was right, but on a later call {failure}. {advice}. "
            "If state is meant to carry on, pass fresh_inputs=False."
        )

    def _failure(self, seen: Seen) -> str | None:
        try:
            passes(self._check, seen)
        except WrongOutput as error:
            return str(error)
        except MemoryError:
            raise
        except Exception as error:
            return f"the check raised {type(error).__name__}: {error}"
        return None
