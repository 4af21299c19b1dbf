"""In the worker: one function of a race, as a case."""

import contextlib
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.cases.function import function_case
from steadybench.errors import BenchmarkError
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.fingerprint import fingerprint
from steadybench.measure.suite import Point, Subject


def build(subject: Subject, device: Device) -> Callable[[Point], BenchmarkCase]:
    source = subject.source
    sys.path[:] = dict.fromkeys([*source["path"], *sys.path])
    if settings := source["torch"]:
        import torch

        torch.set_grad_enabled(settings["grad"])
        torch.set_default_dtype(getattr(torch, settings["dtype"]))
        torch.set_float32_matmul_precision(settings["precision"])

    def inputs() -> tuple[Any, ...]:
        made = _unpacked(source["inputs"], "its inputs")
        return made() if source["makes_inputs"] else made

    def compared(params: Any, fixture: Any, prepared: Any, output: Any) -> Any:
        return _as_array(_changed(prepared[0], inputs()) if output is None else output)

    case = function_case(_unpacked(source["function"], "it"), inputs=inputs, name=subject.name)
    return lambda point: replace(case, watched=True, compared=compared)


def _unpacked(path: str, what: str) -> Any:
    try:
        with Path(path).open("rb") as file:
            return pickle.load(file)
    except Exception as error:
        raise BenchmarkError(
            f"a new process cannot load {what} ({type(error).__name__}: {error}). Put what it uses in a module "
            "that can be imported, or make it in `inputs`."
        ) from error


def _as_array(output: Any) -> Any:
    """Plain loops give lists of lists where NumPy gives an array."""
    if isinstance(output, list) and output and isinstance(output[0], list | np.ndarray):
        with contextlib.suppress(Exception):  # rows of different lengths
            array = np.asarray(output)
            is_uniform = all(getattr(row, "dtype", array.dtype) == array.dtype for row in output)
            return array if array.dtype.kind in "biufc" and is_uniform else output
    return output


def _changed(arguments: tuple[Any, ...], fresh: tuple[Any, ...]) -> Any:
    """What stands for the output of a function that works in place."""
    changed = [own for own, new in zip(arguments, fresh, strict=True) if fingerprint(own) != fingerprint(new)]
    return changed[0] if len(changed) == 1 else changed or None


def strided_view(
    base: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, writeable: bool
) -> Any:
    view = np.ndarray(shape, dtype, base.ravel("K"), offset, strides)
    view.flags.writeable = writeable and base.flags.writeable
    return view
