"""The single numbers that a function takes. The file gives none, so the user or a default does."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.hat.signature import Argument, Function, Passing
from steadybench.hat.sizes import parse_size

DEFAULT_FLOAT = 0.5  # 0 and 1 let a BLAS skip work
MAX_COMBINATIONS = 1000
REFERENCE_OF = "reference of"  # the param of a point that times the reference of that function
Sizes = Mapping[str, Sequence[float | str]]  # text is a formula


def matches(name: str, pattern: str) -> bool:
    """An exact name or an explicit glob; never a prefix."""
    return name == pattern or fnmatchcase(name, pattern)


def lookup(name: str, by_pattern: Mapping[str, Any]) -> Any:
    """The entry for that function: under its exact name, else under the first glob that matches."""
    return by_pattern.get(name, next((v for k, v in by_pattern.items() if matches(name, k)), None))


def value_names(function: Function) -> list[str]:
    """Single-valued inputs, then names that only a `size` mentions."""
    own = {argument.name: argument for argument in function.arguments}
    names = [a.name for a in function.arguments if a.is_scalar and a.usage != "output"]
    names += [name for a in function.arguments for name in a.size_names if name not in own]
    return [name for name in dict.fromkeys(names) if name not in function.output_sizes]


def size_keys(keys: Iterable[str]) -> list[str]:
    """With `M=N` as the two that it stands for."""
    parts = (key.rpartition(".") for key in keys)
    return [pattern + dot + name for pattern, dot, names in parts for name in names.split("=")]


def applies(key: str, function: Function) -> bool:
    """Whether a key of `sizes`, either `NAME` or `FUNCTION.NAME`, sets one of this function's values."""
    pattern, _, name = key.rpartition(".")
    return name in value_names(function) and matches(function.name, pattern or "*")


def array_names(function: Function) -> list[str]:
    return [a.name for a in function.arguments if a.passing is Passing.BUFFER and not a.is_scalar]


def ranges_of(function: Function, ranges: Mapping[str, Sequence[float]]) -> dict[str, Sequence[float]]:
    """By array. A key is `NAME` or `FUNCTION.NAME`, and the second wins."""
    keys = (key.rpartition(".") for key in sorted(ranges, key=lambda key: "." in key))
    return {
        name: ranges[pattern + dot + name]
        for pattern, dot, name in keys
        if name in array_names(function) and matches(function.name, pattern or "*")
    }


def choose_values(function: Function, sizes: Sizes, default_size: int) -> list[dict[str, Any]]:
    """One mapping from name to number for each combination of the listed values. `M=N` is one list for both."""
    own, names = {argument.name: argument for argument in function.arguments}, value_names(function)
    axes: dict[str, Sequence[float | str]] = {
        name: [_default(function, name, own.get(name), default_size)] for name in names
    }
    axis_of = {name: name for name in names}
    for key in sorted(sizes, key=lambda key: "." in key):
        pattern, _, tied = key.rpartition(".")
        if matches(function.name, pattern or "*"):
            axes[f":{key}"] = sizes[key]
            axis_of |= dict.fromkeys(tied.split("="), f":{key}")
    needed = list(names)  # and those that their formulas name
    for name in needed:
        formulas = (parse_size(each) for each in axes[axis_of[name]] if isinstance(each, str))
        for other in (other for formula in formulas for other in formula.names if other not in needed):
            if other not in axis_of:
                raise BenchmarkError(
                    f"{function.name}: {name} is a formula of {other}, which it is not given."
                )
            needed.append(other)
    used = {axis_of[name]: axes[axis_of[name]] for name in needed}
    if math.prod(map(len, used.values())) > MAX_COMBINATIONS:
        raise BenchmarkError(f"{function.name}: over {MAX_COMBINATIONS} combinations of sizes. List fewer.")
    found = []
    for values in itertools.product(*used.values()):
        chosen = dict(zip(used, values, strict=True))
        given = {name: chosen[axis_of[name]] for name in needed}
        found.append({name: _checked(name, _worked_out(name, given), own.get(name)) for name in names})
    return list({repr(each): each for each in found}.values())


def _worked_out(name: str, given: Mapping[str, float | str], within: Sequence[str] = ()) -> float:
    if not isinstance(value := given[name], str):
        return value
    if name in within:
        raise BenchmarkError(f"the size {name} is a formula of itself. Give it a number.")
    formula = parse_size(value)
    others = {other: _worked_out(other, given, [*within, name]) for other in formula.names}
    if value in others:
        return others[value]
    return math.prod(
        formula.shape({other: int(_checked(other, each, None)) for other, each in others.items()})
    )


def describe(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _default(function: Function, name: str, argument: Argument | None, default_size: int) -> float:
    if argument is None:
        return default_size
    if not argument.element.is_integer:
        return 1 if argument.element.dtype == "bool" else DEFAULT_FLOAT
    sizes = {size for other in function.arguments for size in other.size_names} - {*function.output_sizes}
    # Beside runtime arrays an integer is probably a size even if none names it, like GEMM's M. Elsewhere it
    # could be an index, a step or a divisor, and 1 is safe as any of those.
    is_size = name in sizes or (sizes and argument.passing is Passing.VALUE)
    return min(default_size, argument.element.integer_range[-1]) if is_size else 1


def _checked(name: str, value: float, argument: Argument | None) -> float:
    if argument is not None and not argument.element.is_integer:
        return value
    allowed = range(2**63) if argument is None else argument.element.integer_range
    if value != int(value) or int(value) not in allowed:
        raise BenchmarkError(
            f"{name} must be a whole number from {allowed[0]} to {allowed[-1]}, not {value}."
        )
    return int(value)
