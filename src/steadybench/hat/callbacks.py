"""hatlib's two callbacks. They run in the caller's process, and the worker gets what they produce."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.hat.inputs import InputSets
from steadybench.hat.signature import Argument, Function, Layout, Passing

POINTER_LEVELS = {Passing.VALUE: 0, Passing.BUFFER: 1, Passing.ALLOCATED: 2}


def _declared_shape(argument: Argument) -> tuple[int | str, ...]:
    if isinstance(argument.extent, Layout):
        return argument.extent.shape
    factors = (factor.strip() for factor in argument.extent.text.split("*"))
    return tuple(int(factor) if factor.isdigit() else factor or 1 for factor in factors)


def sizes_from_shapes(function: Function, choose: Callable[[Any], Sequence[Sequence[int]]]) -> dict[str, int]:
    """`dyn_func_shape_fn`: given the function's description, it returns a shape for each input array."""
    described = [
        SimpleNamespace(
            name=a.name,
            shape=_declared_shape(a),
            usage=a.usage,
            pointer_level=POINTER_LEVELS[a.passing],
            is_constant_shaped=not a.size_names,
        )
        for a in function.arguments
    ]
    arrays = [
        argument for argument in described if argument.pointer_level == 1 and argument.usage != "output"
    ]
    shapes = choose(SimpleNamespace(name=function.name, arguments=described))
    if [len(shape) for shape in shapes] != [len(array.shape) for array in arrays]:
        wanted = ", ".join(f"{array.name} {list(array.shape)}" for array in arrays)
        raise BenchmarkError(f"dyn_func_shape_fn must return a shape for each of: {wanted}.")
    sizes: dict[str, int] = {}
    for array, shape in zip(arrays, shapes, strict=True):
        for name, size in zip(array.shape, map(int, shape), strict=True):
            if isinstance(name, str) and sizes.setdefault(name, size) != size:
                raise BenchmarkError(f"dyn_func_shape_fn makes {name} both {sizes[name]} and {size}.")
    return sizes


def save_processed_inputs(
    function: Function,
    values: Mapping[str, Any],
    process: Callable[[list[Any]], Any],
    path: Path,
    ranges: Mapping[str, Sequence[float]] | None = None,
) -> None:
    """`input_data_process_fn`: it gets a list of sets, each a list of arguments with a `.value`, and edits them."""
    if function.output_sizes:
        values = {**values, **dict.fromkeys(function.output_sizes, 0)}
    inputs = InputSets(function, values, ranges=ranges)

    def value(memory: np.ndarray, argument: Argument) -> Any:
        return (
            inputs.view(memory, argument) if argument.passing is Passing.BUFFER else values.get(argument.name)
        )

    sets = [
        [SimpleNamespace(value=value(memory, a)) for a in function.arguments] for memory in inputs.template
    ]
    sets = process(sets) or sets
    arrays: dict[str, Any] = {}
    for position, argument in enumerate(function.arguments):
        column = np.array([getattr(arguments[position], "value", arguments[position]) for arguments in sets])
        if argument.passing is Passing.VALUE and (column != values[argument.name]).any():
            raise BenchmarkError(
                f"input_data_process_fn changed {argument.name}. Set it with `sizes` instead."
            )
        if argument.passing is Passing.BUFFER and argument.usage != "output" and column.size:
            # An .npz cannot name bfloat16.
            arrays[argument.name] = column.astype(np.float32) if column.dtype.name == "bfloat16" else column
    np.savez(path, **arrays)
