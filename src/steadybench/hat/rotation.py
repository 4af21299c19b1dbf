"""Calls that take input sets in turn, so that each finds its data out of the cache."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from steadybench.errors import WrongOutput
from steadybench.hat.guards import MARGIN_BYTES, MARGIN_FILL, require_intact, require_margins, zones
from steadybench.hat.inputs import InputSets
from steadybench.hat.signature import Argument, Passing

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
    return math.ceil(wanted / inputs.used_bytes) + 1 if inputs.used_bytes else 1


@dataclass(frozen=True)
class Call:
    """One call on the first set of `inputs`."""

    inputs: InputSets
    seconds: float
    memory: np.ndarray  # the set afterwards
    results: dict[str, Any]  # all that it may have written, by name

    def changed(self, argument: Argument) -> np.ndarray:
        return self.inputs.differs(self.inputs.template[0], self.memory, argument)


def _agree(one: np.ndarray, other: np.ndarray, stretches: list[slice]) -> bool:
    return all(np.array_equal(one[..., stretch], other[..., stretch]) for stretch in stretches)


class Rotation(ABC):
    """`time(calls)` goes on from the set where it last stopped.

    A function that overwrites its inputs would otherwise sort sorted data, or scale it down into the slow
    denormal range. So its sets are restored, off the clock, before they come round again.
    """

    timer: str  # how calls are made and timed

    def __init__(self, inputs: InputSets, count: int) -> None:
        self.inputs, self.count = inputs, count
        self.passes_per_restore: int | None = None  # None: the function leaves its inputs alone
        self.checking_s = 0.0  # spent in `call`, after the first
        self.overwritten: set[str] = set()
        self._calls_since_restore = self._calls = 0

    @abstractmethod
    def _run(self, first: int, calls: int) -> float:
        """Seconds for that many calls, starting at set `first` and wrapping round."""

    @abstractmethod
    def _read(self, start: int, size: int) -> np.ndarray:
        """Bytes, counted from the first set's start. The margins lie before that and after the last set."""

    @abstractmethod
    def _write(self, start: int, data: np.ndarray) -> None: ...

    @abstractmethod
    def _restore(self) -> None:
        """Fill the `overwritten` arguments of every set from the template."""

    def _call_first_set(self) -> tuple[float, dict[str, Any]]:
        """One call on set 0 as it is: its seconds, and the results that lie outside the set."""
        return self._run(0, 1), {}

    def fill(self) -> None:
        template, size = self.inputs.template, self.inputs.set_bytes
        for start in (-MARGIN_BYTES, self.count * size):
            self._write(start, np.full(MARGIN_BYTES, MARGIN_FILL, np.uint8))
        for index in range(0, self.count, len(template)):
            self._write(index * size, template[: self.count - index].reshape(-1))

    def restore_between_uses(self, name: str) -> None:
        self.overwritten.add(name)
        self.passes_per_restore = self.passes_per_restore or 1

    def time(self, calls: int) -> float:
        seconds = 0.0
        self._calls += calls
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

    def call(self, inputs: InputSets | None = None) -> Call:
        """One call, on the first set of `inputs` if given. Raises WrongOutput if it wrote out of bounds."""
        own, slots = self.inputs, self.inputs.slots.copy()
        if inputs is not None:
            self._write(0, inputs.template[0])
            own.slots[...] = inputs.slots
        try:
            seconds, results = self._call_first_set()
            memory = self._read(0, own.set_bytes).copy()
        finally:
            own.slots[...] = slots
        self.checking_s += seconds if inputs else 0.0
        inputs = inputs or own
        self._write(0, own.template[0])
        if not _agree(memory, inputs.template[0], zones(own)):
            require_intact(own, memory ^ inputs.template[0])
        self._require_margins()
        buffers = {a.name: own.view(memory, a) for a in own.function.arguments if a.passing is Passing.BUFFER}
        return Call(inputs, seconds, memory, buffers | results)

    def audit(self) -> None:
        """Look at what `time` did to the sets. Raises WrongOutput if it wrote what it may not."""
        inputs, size, used = self.inputs, self.inputs.set_bytes, min(self.count, self._calls + 1)
        read = (a for a in inputs.function.arguments if a.passing is Passing.BUFFER and a.usage != "output")
        kept = [argument for argument in read if argument.name not in self.overwritten]
        watched, template = [*zones(inputs), *(inputs.spans[a.name] for a in kept)], inputs.template
        new: list[Argument] = []
        for index in range(0, used, len(template)):
            rows = min(len(template), used - index)
            found = self._read(index * size, rows * size).reshape(rows, size)
            if not _agree(found, template[:rows], watched):
                changes = np.bitwise_or.reduce((found ^ template[:rows]).view(np.uint64)).view(np.uint8)
                new += [argument for argument in kept if inputs.bits(changes, argument).any()]
                require_intact(inputs, changes)
        self._require_margins()
        for argument in new:
            if not argument.is_written:
                raise WrongOutput(
                    f"it writes to `{argument.name}`, which is declared as an input. "
                    "If it is meant to, make its `usage` input_output."
                )
            self.restore_between_uses(argument.name)

    def _require_margins(self) -> None:
        end = self.count * self.inputs.set_bytes
        require_margins(self.inputs, self._read(-MARGIN_BYTES, MARGIN_BYTES), self._read(end, MARGIN_BYTES))

    def calibrate(self, one_call_s: float, max_calls: float = math.inf) -> float:
        """A rough time per call, from a little over `max_calls` calls at most. It also spaces the restores."""
        call_s = one_call_s if one_call_s > MAX_CALIBRATION_WALL_S else self._estimate(max_calls / 2)
        self.audit()  # the first set may be one that it happens to leave alone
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
