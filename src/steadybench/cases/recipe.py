"""What `function_case` was given, and which of its functions gets each param."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from steadybench.cases.parameters import Parameters
from steadybench.measure.case import Params

Function = Callable[..., Any]


@dataclass(eq=False)
class Recipe:
    function: Function
    arguments: tuple[Any, ...]
    inputs: Function | None
    reference: Function | None
    settings: Sequence[str]  # those that the user declared
    group: str | None  # if the user gave one

    @functools.cached_property
    def _of_function(self) -> Parameters:
        return Parameters(self.function)

    @functools.cached_property
    def _of_inputs(self) -> Parameters | None:
        return None if self.inputs is None else Parameters(self.inputs)

    @functools.cached_property
    def of_reference(self) -> Parameters | None:
        return None if self.reference is None else Parameters(self.reference)

    def _passes_inputs_by(self, name: str) -> bool:
        """Whether only the function can use it. One that neither takes goes to `inputs`, which refuses it."""
        inputs, function = self._of_inputs, self._of_function
        if inputs is None or inputs.names(name):
            return False
        if not inputs.takes(name) or (name in self.settings and not inputs.are_known):
            return function.takes(name)
        return function.names(name) and not inputs.reads(name)

    def for_inputs(self, point: Params) -> Params:
        return {name: value for name, value in point.items() if not self._passes_inputs_by(name)}

    def for_function(self, point: Params, count: int) -> Params:
        """Its keywords, beside that many arguments from `inputs`. A setting never stays at its default unseen."""
        function = self._of_function
        return {
            name: value
            for name, value in point.items()
            if (self._passes_inputs_by(name) or (name in self.settings and function.names(name)))
            and not function.is_filled(name, count)
        }

    def _is_for_reference(self, name: str) -> bool:
        reference = self.of_reference
        assert reference is not None
        if name in self.settings:
            return reference.needs(name)
        return reference.takes(name) and (reference.are_known or self.inputs is None)

    def reference_of(self, keywords: Iterable[str]) -> Function:
        """The reference, to be called like the function is with these."""
        reference, left_out = self.reference, {name for name in keywords if not self._is_for_reference(name)}
        assert reference is not None
        if not left_out:
            return reference
        return lambda *given, **all: reference(*given, **{k: v for k, v in all.items() if k not in left_out})

    def is_kept_apart(self, name: str) -> bool:
        """Whether `inputs` or the reference does not even take it."""
        if self.inputs is None:
            return self.reference is not None and not self._is_for_reference(name)
        return self._passes_inputs_by(name)

    def is_setting(self, name: str) -> bool:
        """Whether the param, though it reaches the function, can change neither the arguments nor the result."""
        inputs, reference = self._of_inputs, self.of_reference
        if name in self.settings:
            return True
        if inputs is None or self._passes_inputs_by(name):
            if reference is None:
                return inputs is not None
            return not self._is_for_reference(name) or not (
                reference.reads(name) or reference.are_all_ignored
            )
        if name not in (places := inputs.handed_on()):
            return False
        place = self._of_function.place(name) if places[name] is None else places[name]
        if place is None or reference is None or reference.are_all_ignored:
            return False
        return not reference.reads_place(place)
