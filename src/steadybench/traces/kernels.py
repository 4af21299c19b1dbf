"""Kernel time: how long at least one kernel was running on one device.

Events nest (a loop encloses its body, `aten::matmul` encloses `aten::mm`) and overlap (threads,
streams), so their durations are never added. Kernel time is the length of their union.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.traces.read import Event, read_events

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
END_PREFIX = "end: "
GPU_PLANE = re.compile(r"/device:GPU:\d+")
TPU_PLANE = re.compile(r"/device:TPU:\d+(?!.*SparseCore)")


def trace_kernel_seconds(trace: Path, kind: str | None = None) -> float:
    """Kernel time in a trace file or folder, on a `cpu`, `cuda` or `tpu` device.

    Without `kind`, an accelerator's kernels count if there are any, and the CPU's otherwise.
    """
    events = read_events(trace)
    for candidate in [kind] if kind else list(_KERNELS):
        if total_ns := kernel_ns(events, candidate):
            return total_ns / 1e9
    raise BenchmarkError(
        f"The profiler saw no {kind + ' ' if kind else ''}kernel among the {len(events)} events "
        f"of {trace}. The traced calls must run JAX or torch operations and wait for them"
        + (", and CUPTI must be installed and permitted." if kind == "cuda" else ".")
    )


def kernel_ns(events: Sequence[Event], kind: str) -> int:
    """Kernel time on the busiest device of that kind: the cores of one program run side by side."""
    if kind not in _KERNELS:
        raise BenchmarkError(f"Kernel time is known for {', '.join(_KERNELS)}, not for {kind!r}.")
    by_plane = defaultdict(list)
    for event in _KERNELS[kind](events):
        by_plane[event.plane].append((event.start_ns, event.end_ns))
    return max(map(union_ns, by_plane.values()), default=0)


def operations(events: Sequence[Event], kind: str) -> list[Event]:
    """The kernels, in the finest pieces that the trace has."""
    if kind == "tpu":
        return [e for e in events if e.line == "XLA Ops" and TPU_PLANE.search(e.plane)]
    return _KERNELS[kind](events)


def union_ns(spans: Iterable[tuple[int, int]]) -> int:
    """The length of time that at least one (start, end) span covers."""
    total, covered_until = 0, None
    for start, end in sorted(spans):
        uncovered_from = start if covered_until is None else max(start, covered_until)
        if end > uncovered_from:
            total += end - uncovered_from
            covered_until = end
    return total


def _tpu_kernels(events: Sequence[Event]) -> list[Event]:
    # The line "XLA Ops" describes the same time again, in pieces.
    return [e for e in events if e.line == "XLA Modules" and TPU_PLANE.search(e.plane)]


def _gpu_kernels(events: Sequence[Event]) -> list[Event]:
    return [e for e in events if e.category == "kernel" or _is_xla_gpu_kernel(e)]


def _is_xla_gpu_kernel(event: Event) -> bool:
    if not (event.line.startswith("Stream") and GPU_PLANE.search(event.plane)):
        return False
    if event.stats:
        return "kernel_details" in event.stats
    return not event.name.startswith(("Memcpy", "Memset"))


def _cpu_kernels(events: Sequence[Event]) -> list[Event]:
    torch_operations = [e for e in events if e.category == "cpu_op"]
    on_host = [e for e in events if "/device:" not in e.plane]
    return torch_operations + _xla_cpu_operations(on_host)


def _xla_cpu_operations(events: Sequence[Event]) -> list[Event]:
    """Each operation, extended to its `end:` event, since an asynchronous one only launches.

    The binary trace links the two by id. The JSON copy drops the ids, so there they pair by name,
    first started with first ended.
    """
    operations: list[Event] = []
    running: dict[object, deque[int]] = defaultdict(deque)
    for event in sorted(events, key=lambda event: event.start_ns):
        if "hlo_op" in event.stats:
            running[event.stats.get("_p", event.name)].append(len(operations))
            operations.append(event)
        elif event.name.startswith(END_PREFIX):
            waiting = running[event.stats.get("_c", event.name.removeprefix(END_PREFIX))]
            if waiting:
                index = waiting.popleft()
                end_ns = max(operations[index].end_ns, event.end_ns)
                operations[index] = replace(operations[index], end_ns=end_ns)
    return operations


_KERNELS = {"tpu": _tpu_kernels, "cuda": _gpu_kernels, "cpu": _cpu_kernels}
