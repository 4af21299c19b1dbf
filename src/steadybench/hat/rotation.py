"""Calls that take input sets in turn, so that each finds its data out of the cache."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from steadybench.hat.inputs import InputSets
from steadybench.hat.signature import Passing

RETURN = "return"  # a C keyword, so no argument has this name
MIN_ROTATED_BYTES = 50 << 20  # hatlib's default
# Caches do not evict strictly the oldest line, so the data must be well over their size.
CACHE_MULTIPLE = 2
# Reading the clock costs about 25 ns, which is a quarter of a percent of this.
MIN_STRETCH_S = 10e-6
CALIBRATION_S = 2e-3
MAX_CALIBRATION_WALL_S = 0.05
# Restoring inputs is untimed, but may take at most this many times as long as the calls between two restores.
MAX_RESTORE_RATIO = 4


def largest_cpu_cache_bytes() -> int:
    """0 where the system does not say."""
    sizes = (
        path.read_text().strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    )
    return max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=0)


def set_count(inputs: InputSets, requested_mib: float | None, cache_bytes: int) -> int:
    """Enough sets that the others push one out of the cache before its next turn."""
    automatic = max(MIN_ROTATED_BYTES, CACHE_MULTIPLE * cache_bytes)
    wanted = automatic if requested_mib is None else requested_mib * 2**20
    return math.ceil(wanted / inputs.set_bytes) + 1 if inputs.set_bytes else 1


class Rotation(ABC):
    """`time(calls)` goes on from the set where it last stopped.

    A function that overwrites its inputs would otherwise sort sorted data, or scale it down into the slow
    denormal range. So its sets are restored, off the clock, before they come round again.
    """

    timer: str  # how calls are made and timed

    def __init__(self, inputs: InputSets, count: int) -> None:
        self.inputs, self.count = inputs, count
        self.passes_per_restore: int | None = None  # None: the function leaves its inputs alone
        self._calls_since_restore = 0

    @abstractmethod
    def _run(self, first: int, calls: int) -> float:
        """Seconds for that many calls, starting at set `first` and wrapping round."""

    @abstractmethod
    def _restore(self) -> None:
        """Fill every set from the template."""

    @abstractmethod
    def _call_first_set(self) -> tuple[float, dict[str, Any]]:
        """One call on set 0 as it is: its seconds, and copies of all that it may have written, by name."""

    def time(self, calls: int) -> float:
        seconds = 0.0
        while calls:
            stretch = calls
            if self.passes_per_restore is not None:
                period = self.passes_per_restore * self.count
                if self._calls_since_restore >= period:
                    self._restore()
                    self._calls_since_restore = 0
                stretch = min(calls, period - self._calls_since_restore)
            seconds += self._run(self._calls_since_restore % self.count, stretch)
            self._calls_since_restore += stretch
            calls -= stretch
        return seconds

    def first_call(self) -> tuple[float, dict[str, Any]]:
        """Call the function on the template's first set, and note whether it overwrites an input."""
        self._restore()
        seconds, results = self._call_first_set()
        self._calls_since_restore = 1
        inputs = self.inputs
        read = (a for a in inputs.function.arguments if a.passing is Passing.BUFFER and a.usage != "output")
        if any(results[a.name].tobytes() != inputs.view(inputs.template[0], a).tobytes() for a in read):
            self.passes_per_restore = 1
        return seconds, results

    def calibrate(self, max_calls: float = math.inf) -> float:
        """A rough time per call, from a little over `max_calls` calls at most. It also spaces the restores."""
        call_s = self._estimate(max_calls / 2)
        if self.passes_per_restore is None:
            return call_s
        start = perf_counter()
        self._restore()
        self._calls_since_restore = 0
        stretch_s = max(MIN_STRETCH_S, (perf_counter() - start) / MAX_RESTORE_RATIO)
        self.passes_per_restore = math.ceil(stretch_s / (call_s * self.count))
        return call_s if self.passes_per_restore == 1 else self._estimate(max_calls / 2)

    def _estimate(self, max_calls: float) -> float:
        calls, start = 1, perf_counter()
        while True:
            seconds = self.time(calls)
            if (
                seconds >= CALIBRATION_S
                or perf_counter() - start > MAX_CALIBRATION_WALL_S
                or 4 * calls > max_calls
            ):
                return max(seconds / calls, 1e-10)  # a coarse clock can read 0
            calls *= 4

    def _buffers(self, memory: np.ndarray) -> dict[str, Any]:
        arguments = self.inputs.function.arguments
        return {a.name: self.inputs.view(memory, a).copy() for a in arguments if a.passing is Passing.BUFFER}
