"""Times a NumPy reference as its variants are timed: each call on the next input set."""

import itertools
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from steadybench.hat.host import HostRotation
from steadybench.hat.inputs import InputSets
from steadybench.hat.signature import Passing

VIEWS_AT_ONCE = 256  # of sets. They are made off the clock


class NumpyRotation(HostRotation):
    timer = "python"

    def __init__(self, inputs: InputSets, count: int, reference: Callable[..., Any]) -> None:
        super().__init__(inputs, count, None)
        self._reference = reference
        self.fill()
        first = self.call()
        for argument in inputs.function.arguments:
            if (
                argument.passing is Passing.BUFFER
                and argument.usage != "output"
                and first.changed(argument).any()
            ):
                self.restore_between_uses(argument.name)
        self.first_call_s = first.seconds

    def _call_first_set(self) -> tuple[float, dict[str, Any]]:
        return self._run(0, 1), {}

    def _arguments(self, index: int) -> list[Any]:
        inputs, memory = self.inputs, self._sets[index % self.count]
        return [
            inputs.view(memory, each)
            if each.passing is Passing.BUFFER
            else inputs.value(each).item()
            if each.passing is Passing.VALUE
            else None
            for each in inputs.function.arguments
        ]

    def _run(self, first: int, calls: int) -> float:
        reference, nanoseconds, indexes = self._reference, 0, iter(range(first, first + calls))
        while batch := list(map(self._arguments, itertools.islice(indexes, VIEWS_AT_ONCE))):
            start = perf_counter_ns()
            for arguments in batch:
                reference(*arguments)
            nanoseconds += perf_counter_ns() - start
        return nanoseconds / 1e9
