"""Kernel time from the JAX and torch profilers. Tracing slows calls, so it is a pass of its own."""

import gzip
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from time import perf_counter

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.measure.devices import Device
from steadybench.traces.kernels import trace_kernel_seconds

# After the pause in which a profiler starts, threaded calls can run at half speed for about 0.2 s.
REWARM_S = 0.4


def kernel_seconds(
    call: Callable[[], object], calls: int, framework: str, device: Device, trace_path: Path | None
) -> float:
    """Total kernel time of `calls` calls, each warmed up and blocking. It raises rather than return 0.

    `trace_path`, a `.json.gz`, receives a trace that Perfetto opens.
    """
    if framework not in _TRACERS:
        raise BenchmarkError(f"Kernel time needs a JAX or torch case, and this one is {framework!r}.")

    with tempfile.TemporaryDirectory(prefix="steadybench-trace-") as name:
        folder = Path(name)
        _TRACERS[framework](call, calls, device, folder)
        if trace_path is not None:  # first, because a trace without kernels is worth looking at
            _keep(folder, trace_path)
        return trace_kernel_seconds(folder, device.kind)


def _rewarm(call: Callable[[], object]) -> None:
    start = perf_counter()
    while perf_counter() - start < REWARM_S:
        call()


def jax_trace(folder: Path, detailed: bool = True, python: bool = False) -> AbstractContextManager[None]:
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = int(python)  # tracing Python's frames slows dispatch
    options.host_tracer_level = 2 if detailed else 1
    return jax.profiler.trace(str(folder), profiler_options=options)


def _trace_jax(call: Callable[[], object], calls: int, device: Device, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as unused, jax_trace(Path(unused)):
        pass  # only the first start is slow
    _rewarm(call)
    with jax_trace(folder):
        for _ in range(calls):
            call()


def _trace_torch(call: Callable[[], object], calls: int, device: Device, folder: Path) -> None:
    from torch.profiler import ProfilerActivity, profile, schedule

    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (device.kind == "cuda")
    with profile(activities=activities, schedule=schedule(wait=0, warmup=1, active=1, repeat=1)) as profiler:
        _rewarm(call)
        profiler.step()  # recording starts here
        for _ in range(calls):
            call()
    profiler.export_chrome_trace(str(folder / "torch.trace.json"))


def _keep(folder: Path, trace_path: Path) -> None:
    trace = next(folder.rglob("*.trace.json*"), None)
    if trace is None:
        raise BenchmarkError(f"{trace_path}: the profiler wrote no trace. Is the temporary folder full?")
    content = trace.read_bytes()
    write_atomically(trace_path, content if trace.suffix == ".gz" else gzip.compress(content, 6))


_TRACERS = {"jax": _trace_jax, "torch": _trace_torch}
