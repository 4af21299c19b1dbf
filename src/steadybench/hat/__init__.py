"""Benchmarks of HAT packages. `run_benchmark` and `Benchmark` take hatlib's arguments."""

from importlib import import_module
from typing import Any

__all__ = ["Benchmark", "Result", "run_benchmark"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"{__name__}.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
