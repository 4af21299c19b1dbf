"""Kernel time from the JAX and torch profilers. Tracing slows calls, so it is a pass of its own."""

import gzip
import tempfile
from collections.abc import Callable
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.measure.devices import Device
from steadybench.traces.kernels import trace_kernel_seconds


def kernel_seconds(
    call: Callable[[], object], calls: int, framework: str, device: Device, trace_path: Path | None
) -> float:
    """Total kernel time of `calls` calls, each warmed up and blocking. It raises rather than return 0.

    `trace_path`, a `.json.gz`, receives a trace that Perfetto opens.
    """
    if framework not in _TRACERS:
        raise BenchmarkError(f"Kernel time needs a JAX or torch case, and this one is {framework!r}.")

    def run_calls() -> None:
        for _ in range(calls):
            call()

    with tempfile.TemporaryDirectory(prefix="steadybench-trace-") as name:
        folder = Path(name)
        _TRACERS[framework](run_calls, device, folder)
        if trace_path is not None:  # first, because a trace without kernels is worth looking at
            _keep(folder, trace_path)
        return trace_kernel_seconds(folder, device.kind)


def _trace_jax(run_calls: Callable[[], None], device: Device, folder: Path) -> None:
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Python frames are not kernels, and tracing them slows dispatch
    with jax.profiler.trace(str(folder), profiler_options=options):
        run_calls()


def _trace_torch(run_calls: Callable[[], None], device: Device, folder: Path) -> None:
    from torch.profiler import ProfilerActivity, profile

    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (device.kind == "cuda")
    with profile(activities=activities) as profiler:
        run_calls()
    profiler.export_chrome_trace(str(folder / "torch.trace.json"))


def _keep(folder: Path, trace_path: Path) -> None:
    trace = next(folder.rglob("*.trace.json*"), None)
    if trace is None:
        raise BenchmarkError(f"{trace_path}: the profiler wrote no trace. Is the temporary folder full?")
    content = trace.read_bytes()
    write_atomically(trace_path, content if trace.suffix == ".gz" else gzip.compress(content, 6))


_TRACERS = {"jax": _trace_jax, "torch": _trace_torch}
