"""hatlib's `run_benchmark` and `Benchmark`, over steadybench's workers."""

import glob
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.settings import parse_section
from steadybench.hat import callbacks
from steadybench.hat.package import load_package, untimed_reason
from steadybench.hat.settings import SECTION
from steadybench.hat.standalone import Result, measure
from steadybench.hat.store import require_storable, store_means
from steadybench.hat.values import choose_values, ranges_of

PathLike = str | os.PathLike[str]
__all__ = ["Benchmark", "Result", "run_benchmark"]


class UnknownFunction(BenchmarkError, ValueError):
    """Callers of hatlib catch ValueError."""


def run_benchmark(
    hat_path: PathLike,
    store_in_hat: bool = False,
    batch_size: int = 10,
    min_time_in_sec: float = 10,
    min_timing_iterations: int = 100,
    input_sets_minimum_size_MB: float | None = None,
    device_id: int = 0,
    verbose: bool = False,
    native_profiling: bool = True,
    time_in_ms: bool = False,
    functions: Sequence[str] | None = None,
    working_dir: PathLike | None = None,
    *,
    gpu_id: int | None = None,
    timeout_s: float | None = None,
    **settings: Any,
) -> list[Result]:
    """Time each function in at least `batch_size` batches and for at least `min_time_in_sec`. This runs its code.

    A function that fails or cannot run here has a `status`, a `note` and no times. `Initialize` and
    `_debug_check_allclose` functions are left out. `settings` are keys of the config's `hat` section, such as
    `sizes` and `references`. The loop is native whatever `native_profiling` says, and it is built in
    steadybench's cache, not in `working_dir`.
    """
    package = load_package(Path(hat_path).resolve())
    timing = _timing(batch_size, min_time_in_sec, min_timing_iterations, input_sets_minimum_size_MB)
    section = parse_section({**timing, "functions": functions, **settings}, SECTION)
    if store_in_hat:
        require_storable(package.path, section["sizes"])
    gpu = device_id if gpu_id is None else gpu_id
    results = [
        r for r in measure(package, section, gpu, timeout_s, verbose) if not untimed_reason(r.function_name)
    ]
    for result in results:
        if result.status != "ok":
            print(f"{result.function_name}: {result.status}: {result.note}", file=sys.stderr)
    if store_in_hat:
        store_means(package.path, {r.function_name: r.mean for r in results if r.mean is not None})
    return [result.in_milliseconds() if time_in_ms else result for result in results]


class Benchmark:
    def __init__(
        self, hat_path: PathLike, native_profiling: bool = True, working_dir: PathLike | None = None
    ) -> None:
        self.hat_path = hat_path
        self.hat_package = load_package(Path(hat_path).resolve())
        self.hat_functions = list(self.hat_package.names)

    def run(
        self,
        function_name: str,
        warmup_iterations: int = 10,
        min_timing_iterations: int = 100,
        batch_size: int = 10,
        min_time_in_sec: float = 10,
        input_sets_minimum_size_MB: float | None = None,
        device_id: int = 0,
        verbose: bool = False,
        time_in_ms: bool = False,
        dyn_func_shape_fn: Callable[[Any], Sequence[Sequence[int]]] | None = None,
        input_data_process_fn: Callable[[list[Any]], Any] | None = None,
        *,
        gpu_id: int | None = None,
        timeout_s: float | None = None,
        **settings: Any,
    ) -> tuple[float, list[float]]:
        """The mean time of a call, and each batch's duration. Raises BenchmarkError if it cannot be timed.

        A duration is that of `min_timing_iterations` calls, even where a batch had to be longer.
        """
        if function_name not in self.hat_functions:
            raise UnknownFunction(f"{self.hat_path}: has no function {function_name!r}.")
        if warmup_iterations < 0:
            raise BenchmarkError(f"warmup_iterations cannot be negative; got {warmup_iterations}.")
        function = self.hat_package.function(function_name)
        if dyn_func_shape_fn is not None and any(argument.size_names for argument in function.arguments):
            settings["sizes"] = {
                **callbacks.sizes_from_shapes(function, dyn_func_shape_fn),
                **settings.get("sizes", {}),
            }
        timing = _timing(batch_size, min_time_in_sec, min_timing_iterations, input_sets_minimum_size_MB)
        section = parse_section({**timing, **settings, "functions": [glob.escape(function_name)]}, SECTION)
        section["warmup_calls"] = warmup_iterations
        values, *others = choose_values(function, section["sizes"], section["default_size"])
        if others:
            raise BenchmarkError("Benchmark.run times one choice of sizes. Use run_benchmark for several.")

        with tempfile.TemporaryDirectory(prefix="steadybench-hat-") as folder:
            if input_data_process_fn is not None:
                section["inputs"] = {function_name: str(path := Path(folder, "inputs.npz"))}
                callbacks.save_processed_inputs(
                    function, values, input_data_process_fn, path, ranges_of(function, section["ranges"])
                )
            (result,) = measure(
                self.hat_package, section, device_id if gpu_id is None else gpu_id, timeout_s, verbose
            )
        result = result.in_milliseconds() if time_in_ms else result
        if result.mean is None:
            raise BenchmarkError(f"{function_name}: {result.status}: {result.note}")
        return result.mean, [mean * min_timing_iterations for mean in result.batch_means]


def _timing(batches: int, time_s: float, calls: int, input_sets_mb: float | None) -> Mapping[str, Any]:
    return {"min_batches": batches, "min_time_s": time_s, "min_calls": calls, "input_sets_mb": input_sets_mb}
