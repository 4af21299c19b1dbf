"""MLCompass reports: one JSON object a benchmark."""

import json
import math
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from steadybench.files.atomic import write_atomically
from steadybench.traces.kernels import trace_kernel_seconds


def report_benchmark(
    name: str | None = None,
    succeeded: bool | None = True,
    wall_time: float | None = None,
    metrics: Mapping[str, float] | None = None,
    iters: int | None = None,
    extras: Mapping[str, Any] | None = None,
    *,
    trace: str | os.PathLike[str] | None = None,
    output_dir: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Write `<output_dir>/<name>.json`, or print the report if there is no folder. Returns the report.

    `wall_time` is the total of all iterations in seconds. `trace` is a JAX or torch profiler's folder or
    file; its kernel time becomes `metrics["kernel_time"]`, the total in microseconds.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"report_benchmark needs a name, such as 'Class.method'; got {name!r}")
    if wall_time is None:
        raise TypeError("report_benchmark needs wall_time: the total of all iterations, in seconds")
    if _number("wall_time", wall_time) < 0:
        raise ValueError(f"wall_time cannot be negative; got {wall_time!r}")
    measured = {str(key): _number(f"metrics[{key!r}]", value) for key, value in (metrics or {}).items()}
    if iters is not None:
        if _number("iters", iters) != int(iters) or iters < 0:
            raise ValueError(f"iters must be a count; got {iters!r}")
        measured["iters"] = int(iters)
    if trace is not None:
        if "kernel_time" in measured:
            raise ValueError("kernel time comes from `trace` or from `metrics`; give only one")
        measured["kernel_time"] = trace_kernel_seconds(Path(trace)) * 1e6

    report: dict[str, Any] = {
        "name": name,
        "succeeded": succeeded is None or bool(succeeded),
        "wall_time": float(wall_time),
    }
    if measured:
        report["metrics"] = measured
    if extras:
        report["extras"] = {str(key): str(value) for key, value in extras.items()}
    if output_dir is None:
        print(json.dumps(report))
    else:
        write_atomically(Path(output_dir, _file_name(name)), json.dumps(report, indent=2) + "\n")
    return report


def _file_name(name: str) -> str:
    """A slash in a name is text, not a folder."""
    return "".join(quote(c, safe="") if c in "/\\%\0" else c for c in name) + ".json"


def _number(label: str, value: Any) -> int | float:
    if isinstance(value, bool | str | bytes) or not hasattr(value, "__float__"):
        raise TypeError(f"{label} must be a number; got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{label} must be finite, as JSON has no {value!r}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)
