"""Results in the form of torch-lattice's benchmark: a JSON report and a text summary."""

from __future__ import annotations

import json
import platform
import subprocess
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from steadybench.files.atomic import write_atomically
from steadybench.files.bundle import bundle
from steadybench.measure.devices import Device
from steadybench.measure.nvml import list_gpus
from steadybench.measure.result import BenchmarkResult
from steadybench.measure.suite import Json

SCHEMA_VERSION = 1
MAX_NOTE_CHARS = 80
MAX_RATES = 2

_HEADER = ("case", "mode", "device", "params", "workload", "median_ms", "p95_ms", "throughput", "notes")
_PARAMS = ("N", "channels", "layout", "dtype", "shuffle", "batches")
_WORKLOAD_LABELS = {
    "points": "P",
    "n_in": "Nin",
    "n_out": "Nout",
    "edges": "E",
    "channels_in": "Cin",
    "channels_out": "Cout",
    "kernel_volume": "K",
    "avg_neighbors": "avgN",
    "memory_mb": "MB",
}
# The harness leaves these names out of a note, where the format has `ExceptionName: message`.
_EXCEPTIONS = {"skipped": "SkipCase", "wrong": "WrongOutput"}


def result_row(result: BenchmarkResult, backend: str) -> dict[str, Any]:
    row = result.to_json() | {"backend": backend}
    row["workload"] = {name: count for name, count in result.workload.items() if count is not None}
    if name := _EXCEPTIONS.get(result.status):
        row["notes"] = f"{name}: {result.notes.removeprefix(f'{name}: ')}"
    return row


def environment(section: Json, device: Device, backends: Mapping[str, Json]) -> dict[str, Any]:
    """`backends` holds each back end's own environment, as its workers reported it."""
    versions = {name: found.get("libraries", {}) for name, found in backends.items()}
    torch_versions = [libraries["torch"] for libraries in versions.values() if libraries.get("torch")]
    return {
        "schema_version": SCHEMA_VERSION,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "git_sha": _git_sha(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "machine": platform.machine(),
        "torch_version": torch_versions[0] if torch_versions else metadata.version("torch"),
        "torch_lattice_version": versions.get("torch_lattice", {}).get("torch-lattice"),
        **_cuda(device),
        **{key: section[key] for key in ("allow_tf32", "allow_fp16", "hash_rsv_ratio", "preset", "seed")},
        "backends": dict(backends),
    }


def _cuda(device: Device) -> dict[str, Any]:
    if list_gpus():  # without one, there is no need to import torch
        import torch

        if torch.cuda.is_available():
            gpu = torch.cuda.get_device_properties(device.index)
            return {
                "cuda_available": True,
                "cuda_device": gpu.name,
                "cuda_capability": [gpu.major, gpu.minor],
            }
    return {"cuda_available": False, "cuda_device": None, "cuda_capability": None}


def _git_sha() -> str | None:
    """Of the checkout that this code runs from, never of the current folder."""
    if not (bundle() / ".git").exists():
        return None
    try:
        found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=bundle(), capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return found.stdout.decode().strip()


def params_text(params: Json, backend: str) -> str:
    parts = [f"{key}={params[key]}" for key in _PARAMS if key in params]
    return " ".join(",".join(parts + ([] if backend == "builtin" else [f"backend={backend}"])).split())


def summary(rows: Sequence[Json]) -> str:
    if not rows:
        return "No benchmark results.\n"
    table = [_HEADER, *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, tuple("-" * width for width in widths))
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in table)


def _cells(row: Json) -> tuple[str, ...]:
    counts = [
        (label, row["workload"][key]) for key, label in _WORKLOAD_LABELS.items() if key in row["workload"]
    ]
    no_time = "skip" if row["skipped"] else row["status"]
    return (
        f"{row['group']}/{row['case']}",
        row["mode"],
        row["device"],
        params_text(row["params"], row["backend"]),
        ",".join(f"{label}={n:.2f}" if isinstance(n, float) else f"{label}={n}" for label, n in counts),
        *(no_time if row[key] is None else f"{row[key]:.3f}" for key in ("median_ms", "p95_ms")),
        ", ".join(f"{rate:.1f} {unit}" for unit, rate in list(row["units"].items())[:MAX_RATES]),
        " ".join(row["notes"].split())[:MAX_NOTE_CHARS],
    )


def summary_path(output: Path) -> Path:
    return output.with_name(f"{output.stem}.summary.txt")


def write_report(output: Path, conditions: Json, rows: Sequence[Json]) -> None:
    report = {"environment": conditions, "results": rows}
    write_atomically(output, json.dumps(report, sort_keys=True, indent=2) + "\n")
    write_atomically(summary_path(output), summary(rows))
