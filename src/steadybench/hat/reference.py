"""Checks a function's results against the user's NumPy version of it."""

import contextlib
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, WrongOutput
from steadybench.files.bundle import is_local
from steadybench.hat.inputs import InputSets
from steadybench.hat.rotation import RETURN
from steadybench.hat.signature import Function, Passing
from steadybench.measure.closeness import require_close
from steadybench.measure.source_only import import_local_modules_from_source

# Room for a long sum taken in another order, in the least precise type that the function uses.
TOLERANCES = {"bfloat16": 3e-2, "float16": 5e-3, "float32": 1e-4, "complex64": 1e-4}
DOUBLE_TOLERANCE = 1e-10
NUDGES = 3  # one alone could cancel by chance, as the sum did
_MODULE = "steadybench_hat_reference"


def load_reference(path: Path, name: str) -> Callable[..., Any]:
    import_local_modules_from_source()
    if (earlier := sys.modules.get(_MODULE)) and (
        folder := Path(str(earlier.__file__)).parent
    ) != path.parent:
        _forget_namesakes(folder, path.parent)
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))  # never from a stale .pyc
    reference = getattr(module, name, None)
    if not callable(reference):
        raise BenchmarkError(f"{path}: defines no function {name}. Check `references`.")
    return reference


def _forget_namesakes(earlier: Path, folder: Path) -> None:
    """Two references' folders may each have a `helpers.py`."""
    if sys.path[-1] == str(earlier):
        sys.path.pop()
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__")
        has_own = (folder / f"{top}.py").is_file() or (folder / top / "__init__.py").is_file()
        if has_own and file and is_local(Path(file)) and not Path(file).is_relative_to(folder):
            del sys.modules[name]


def arguments_of(inputs: InputSets) -> dict[str, Any]:
    """What a reference gets, in order: copies from the first set."""
    arguments: dict[str, Any] = dict.fromkeys(argument.name for argument in inputs.function.arguments)
    for argument in inputs.function.arguments:
        if argument.passing is Passing.VALUE:
            arguments[argument.name] = inputs.value(argument).item()
        elif argument.passing is Passing.BUFFER:
            arguments[argument.name] = inputs.value(argument).copy()
    return arguments


@dataclass(frozen=True)
class Expected:
    """A reference's answer to the first set of `inputs`."""

    inputs: InputSets
    values: Mapping[str, np.ndarray]
    returned: frozenset[str]  # the others it wrote in place, or left alone
    seconds: float  # of CPU time


@dataclass(frozen=True)
class Reference:
    """It gets every argument in order. It writes to them as the C function does, or returns outputs."""

    function: Callable[..., Any]
    tolerance: float | None

    def expected(self, inputs: InputSets) -> Expected:
        function, arguments, start = inputs.function, arguments_of(inputs), process_time()
        returned = _by_name(function, self.function(*arguments.values()))
        seconds = process_time() - start
        # Inputs are compared too, since some files mark a result as an input.
        names = [a.name for a in function.arguments if a.passing is not Passing.VALUE]
        names += [RETURN] * (function.returns is not None)
        if unknown := returned.keys() - names:
            raise BenchmarkError(f"the reference returned {', '.join(unknown)}, which {function.name} lacks.")
        values = {name: returned.get(name, arguments.get(name)) for name in names}
        for name in set(function.output_sizes) - returned.keys():
            del values[name]  # it is checked through the shape of the array that it sizes
        if missing := [name for name, value in values.items() if value is None]:
            raise BenchmarkError(f"the reference must return a value for `{missing[0]}` of {function.name}.")
        return Expected(inputs, {n: np.asarray(v) for n, v in values.items()}, frozenset(returned), seconds)

    def require_match(self, expected: Expected, results: Mapping[str, Any], cancels: bool) -> None:
        """Raises WrongOutput. With `cancels`, the inputs have both signs."""
        tolerance = self.tolerance or _tolerance(expected.inputs.function)
        for name, actual in _as_reported(expected, results).items():
            wanted = _shaped(expected.values[name], actual)
            if _is_plainly_close(actual, wanted, tolerance):
                continue
            label = "the return value" if name == RETURN else name
            try:
                require_close(actual, wanted, tolerance, label)
            except WrongOutput:
                if not cancels or actual.shape != wanted.shape or actual.dtype.kind in "iub":
                    raise
                excused = np.abs(actual - wanted) <= self._leeway(expected, name, tolerance).reshape(
                    actual.shape
                )
                require_close(np.where(excused, wanted, actual), wanted, tolerance, label)

    def _leeway(self, expected: Expected, name: str, tolerance: float) -> np.ndarray:
        """How far a result moves when each input moves by the tolerance. Where a sum cancels, that is far."""
        wanted, random = expected.values[name], np.random.default_rng(0)
        leeway = np.zeros(wanted.shape)
        for _ in range(NUDGES):
            nudged = expected.inputs.first_set()
            for argument in nudged.function.arguments:
                if (
                    argument.passing is Passing.BUFFER
                    and (old := nudged.value(argument)).dtype.kind not in "iub"
                ):
                    old[...] = old * random.uniform(1 - tolerance, 1 + tolerance, old.shape)
            with contextlib.suppress(Exception), np.errstate(all="ignore"):  # it may have left the domain
                moved = np.abs(self.expected(nudged).values[name] - wanted).astype(np.float64)
                leeway = np.maximum(leeway, np.where(np.isfinite(moved), moved, 0))
        return leeway


def _as_reported(expected: Expected, results: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The results to compare. A buffer that the function sizes is cut to the size that it gave in this call."""
    inputs, found = expected.inputs, {name: results[name] for name in expected.values}
    sizes = {**inputs.values, **{name: int(results[name]) for name in inputs.function.output_sizes}}
    for argument in inputs.function.arguments:
        if argument.passing is Passing.BUFFER and argument.name in expected.returned:
            layout, whole = argument.layout(sizes), found[argument.name]
            if layout.count > whole.size:
                raise WrongOutput(
                    f"it reports {layout.count} values in {argument.name}, which holds {whole.size}"
                )
            if layout.count < whole.size:
                found[argument.name] = whole.reshape(-1)[: layout.count].reshape(layout.shape)
    return found


def _shaped(wanted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    flat = wanted.size == actual.size and min(wanted.ndim, actual.ndim) <= 1
    return wanted.reshape(actual.shape) if flat else wanted


def _is_plainly_close(actual: np.ndarray, wanted: np.ndarray, tolerance: float) -> bool:
    """A quick pass for most results, as several calls are checked."""
    if actual.shape != wanted.shape:
        return False
    with np.errstate(all="ignore"):
        return bool((actual == wanted).all()) or (
            actual.dtype.kind == wanted.dtype.kind == "f"
            and bool((np.abs(actual - wanted) < tolerance * np.abs(wanted)).all())
        )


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
