"""Benchmarks of HAT packages. `run_benchmark` and `Benchmark` take hatlib's arguments."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Benchmark", "Result", "run_benchmark"]

if TYPE_CHECKING:
    from steadybench.hat.api import Benchmark, run_benchmark
    from steadybench.hat.standalone import Result
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            return getattr(import_module(f"{__name__}.api"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
