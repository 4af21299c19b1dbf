"""Which arguments the `inputs` of a race stand for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MAX_ARGUMENTS = 8  # a longer list or dict is plainly data


@dataclass(frozen=True)
class Spread:
    """Turns the inputs into a tuple of arguments."""

    keys: Sequence[Any] | None = None  # of the items that are the arguments; None takes the inputs whole
    remark: str = ""  # where the caller may have meant something else

    def __call__(self, made: Any) -> tuple[Any, ...]:
        if self.keys is None:
            return made if isinstance(made, tuple) else (made,)
        items = tuple(made[key] for key in self.keys)
        return items[0] if self.keys == [0] and isinstance(items[0], tuple) else items


def spread_for(made: Any, functions: Sequence[Callable[..., Any]]) -> Spread:
    """A list or a dict may be data, or hold the arguments. The functions' parameters tell which."""
    if type(made) not in (list, dict) or not 0 < len(made) <= MAX_ARGUMENTS:
        return Spread()
    signatures = [signature for function in functions if (signature := _signature(function))]
    if isinstance(made, Mapping):
        orders = {tuple(signature.parameters)[: len(made)] for signature in signatures}
        if len(orders) == 1 and set(names := orders.pop()) == set(made):
            return Spread(names, "The dict's values were the arguments.")
    elif len(made) == 1 or (_all_take(signatures, len(made)) and not _all_take(signatures, 1)):
        return Spread(list(range(len(made))), "The list's items were the arguments.")
    return Spread(None, f"The {type(made).__name__} was one argument; a tuple gives several.")


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # as for many that are written in C
        return None


def _all_take(signatures: Sequence[inspect.Signature], count: int) -> bool:
    try:
        for signature in signatures:
            signature.bind(*range(count))
    except TypeError:
        return False
    return True
