"""Checks a function's results against the user's NumPy version of it."""

import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.hat.inputs import InputSets
from steadybench.hat.rotation import RETURN
from steadybench.hat.signature import Function, Passing
from steadybench.measure.closeness import require_close

# Room for a long sum taken in another order, in the least precise type that the function uses.
TOLERANCES = {"bfloat16": 3e-2, "float16": 5e-3, "float32": 1e-4, "complex64": 1e-4}
DOUBLE_TOLERANCE = 1e-10


def load_reference(path: Path, name: str) -> Callable[..., Any]:
    module = sys.modules["steadybench_hat_reference"] = types.ModuleType("steadybench_hat_reference")
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))  # never from a stale .pyc
    reference = getattr(module, name, None)
    if not callable(reference):
        raise BenchmarkError(f"{path}: defines no function {name}. Check `references`.")
    return reference


def check_results(
    inputs: InputSets, results: Mapping[str, Any], reference: Callable[..., Any], tolerance: float | None
) -> None:
    """Raises WrongOutput unless `results`, from the first input set, are the reference's.

    The reference gets every argument in order. It writes to them as the C function does, or returns outputs.
    """
    function = inputs.function
    arguments: dict[str, Any] = {}
    for position, argument in enumerate(function.arguments):
        if argument.passing is Passing.VALUE:
            arguments[argument.name] = inputs.slot(position, argument.element).item()
        elif argument.passing is Passing.BUFFER:
            arguments[argument.name] = inputs.view(inputs.template[0], argument).copy()
        else:
            arguments[argument.name] = None
    returned = _by_name(function, reference(*arguments.values()))
    if unknown := returned.keys() - results.keys():
        raise BenchmarkError(f"the reference returned {', '.join(unknown)}, which {function.name} lacks.")

    # Inputs are compared too, since some files mark a result as an input.
    expected = {name: returned.get(name, arguments.get(name)) for name in results}
    for name in set(function.output_sizes) - returned.keys():
        del expected[name]  # it is checked through the shape of the array that it sizes
    if missing := [name for name, value in expected.items() if value is None]:
        raise BenchmarkError(f"the reference must return a value for `{missing[0]}` of {function.name}.")
    tolerance = tolerance or _tolerance(function)
    for name, value in expected.items():
        actual, wanted = results[name], np.asarray(value)
        if wanted.size == actual.size and min(wanted.ndim, actual.ndim) <= 1:
            wanted = wanted.reshape(actual.shape)
        require_close(actual, wanted, tolerance, "the return value" if name == RETURN else name)


def _by_name(function: Function, returned: Any) -> Mapping[str, Any]:
    if returned is None or isinstance(returned, Mapping):
        return returned or {}
    outputs = [a.name for a in function.arguments if a.is_written and a.name not in function.output_sizes]
    outputs += [RETURN] * (function.returns is not None)
    values = returned if isinstance(returned, tuple) else (returned,)
    if len(values) == 1 and function.returns is not None:
        return {RETURN: values[0]}
    if len(values) != len(outputs):
        raise BenchmarkError(
            f"the reference returned {len(values)} values, but the outputs of {function.name} are: "
            f"{', '.join(outputs) or 'none'}. Return a dict from argument name to value."
        )
    return dict(zip(outputs, values, strict=True))


def _tolerance(function: Function) -> float:
    elements = [argument.element for argument in function.arguments] + [function.returns]
    used = [element.dtype for element in elements if element is not None]
    return max((TOLERANCES.get(name, DOUBLE_TOLERANCE) for name in used), default=DOUBLE_TOLERANCE)
