"""Checked, cached benchmarks. Names load on first use, so that importing the package costs nothing."""

from importlib import import_module
from typing import Any

_HOMES = {
    "BenchmarkCase": "measure.case",
    "BenchmarkError": "errors",
    "BenchmarkResult": "measure.result",
    "BenchmarkRunner": "pipeline.runner",
    "SkipCase": "errors",
    "WrongOutput": "errors",
    "benchmark_run": "pipeline.runner",
    "function_case": "cases.function",
    "load_checkpoint": "models.checkpoint",
    "report_benchmark": "report.mlcompass",
    "run_case": "measure.harness",
    "run_cases": "measure.harness",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in ("hat", "sparse"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
