"""Checked, cached benchmarks. Names load on first use, so that importing the package costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = [
    "BenchmarkCase",
    "BenchmarkError",
    "BenchmarkResult",
    "BenchmarkRunner",
    "Sampling",
    "SkipCase",
    "WrongOutput",
    "benchmark_run",
    "function_case",
    "load_checkpoint",
    "race",
    "read_table",
    "report_benchmark",
    "run_case",
    "run_cases",
]
_HOMES = {
    "cases.function": ("function_case",),
    "compare.race": ("race",),
    "errors": ("BenchmarkError", "SkipCase", "WrongOutput"),
    "measure.case": ("BenchmarkCase", "Sampling"),
    "measure.harness": ("run_case", "run_cases"),
    "records.result": ("BenchmarkResult",),
    "models.checkpoint": ("load_checkpoint",),
    "pipeline.runner": ("BenchmarkRunner", "benchmark_run"),
    "report.mlcompass": ("report_benchmark",),
    "report.tables": ("read_table",),
}

if TYPE_CHECKING:
    from steadybench import hat as hat
    from steadybench import plugin as plugin
    from steadybench import sparse as sparse
    from steadybench.cases.function import function_case
    from steadybench.compare.race import race
    from steadybench.errors import BenchmarkError, SkipCase, WrongOutput
    from steadybench.measure.case import BenchmarkCase, Sampling
    from steadybench.measure.harness import run_case, run_cases
    from steadybench.models.checkpoint import load_checkpoint
    from steadybench.pipeline.runner import BenchmarkRunner, benchmark_run
    from steadybench.records.result import BenchmarkResult
    from steadybench.report.mlcompass import report_benchmark
    from steadybench.report.tables import read_table
else:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        if name in ("hat", "plugin", "sparse"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
