"""Results in the form of torch-lattice's benchmark: a JSON report and a text summary."""

from __future__ import annotations

import json
import platform
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from steadybench.files.atomic import write_atomically
from steadybench.files.bundle import bundle
from steadybench.measure.devices import Device
from steadybench.measure.harness import is_contended
from steadybench.measure.nvml import list_gpus
from steadybench.measure.suite import Json
from steadybench.records.environment import Environment
from steadybench.records.index import Row
from steadybench.records.result import BenchmarkResult

SCHEMA_VERSION = 1
RESULTS = Path("benchmarks", "results")
MAX_NOTE_CHARS = 80
MAX_RATES = 2
CONTENDED = "contended: other programs kept it waiting for its cores"

_HEADER = ("case", "mode", "device", "params", "workload", "median_ms", "p95_ms", "throughput", "notes")
_PARAMS = ("N", "channels", "layout", "dtype", "shuffle", "batches", "bin_format")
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


def result_row(result: BenchmarkResult, backend: str, contended: bool | None = None) -> dict[str, Any]:
    contended = is_contended(result) if contended is None else contended
    row = result.to_json() | {"backend": backend, "contended": contended}
    if contended:  # first in the note, which is all that a reader of torch-lattice's format shows
        row["notes"] = "; ".join(filter(None, [CONTENDED, result.notes]))
    row["workload"] = {name: count for name, count in result.workload.items() if count is not None}
    if name := _EXCEPTIONS.get(result.status):
        row["notes"] = f"{name}: {result.notes.removeprefix(f'{name}: ')}"
    return row


def export(rows: Sequence[Row], results: Path) -> None:
    """A report for each device and hardware, with the samples of a point's rounds pooled."""
    places = defaultdict(list)
    for row in rows:
        places[row.cells["device"], row.cells.get("hardware")].append(row)
    folder = results / "torch_lattice"
    for stale in folder.glob("sparse-*"):
        stale.unlink()
    for number, (device, hardware) in enumerate([place for place in places if place[1]], 1):
        own = places[device, hardware] + places.get((device, None), [])
        backends = {row.cells["backend"]: stored.environment for row in own for stored in row.rounds}
        found = [
            result_row(
                row.pooled(), row.cells["backend"], "contended" in (row.cells.get("flags") or "").split()
            )
            for row in own
        ]
        write_report(
            folder / f"sparse-{number}.json",
            conditions(next((row.settings for row in own if row.settings), {}), backends),
            found,
        )


def conditions(settings: Json, backends: Mapping[str, Environment]) -> dict[str, Any]:
    """What the records tell. `backends` holds each back end's own environment."""
    first = next(iter(backends.values()), Environment())
    versions = [found.libraries.get("torch") for found in backends.values()]
    return {
        "schema_version": SCHEMA_VERSION,
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        **{
            "python": first.python,
            "platform": first.platform,
            "cuda_device": first.gpu and first.gpu["name"],
        },
        **dict.fromkeys(("git_sha", "machine", "cuda_available", "cuda_capability")),
        "torch_version": next(filter(None, versions), None) or metadata.version("torch"),
        "torch_lattice_version": backends.get("torch_lattice", Environment()).libraries.get("torch-lattice"),
        **{
            key: settings.get(key) for key in ("allow_tf32", "allow_fp16", "hash_rsv_ratio", "preset", "seed")
        },
        "backends": {name: asdict(found) for name, found in backends.items()},
    }


def this_process(device: Device) -> dict[str, Any]:
    """What the command can add, as it runs where it measures."""
    found = {"git_sha": _git_sha(), "python": platform.python_version(), "platform": platform.platform()}
    own: dict[str, Any] = {**found, "machine": platform.machine(), "cuda_available": False}
    if list_gpus():  # without one, there is no need to import torch
        import torch

        if torch.cuda.is_available():
            gpu = torch.cuda.get_device_properties(device.index)
            own |= {
                "cuda_available": True,
                "cuda_device": gpu.name,
                "cuda_capability": [gpu.major, gpu.minor],
            }
    return own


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


def lattice_path(output: Path) -> Path:
    """Where torch-lattice's benchmark writes when it is given this --output."""
    return (RESULTS / output if output.parent == Path() else output).with_suffix(".json")


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(100).split()[:2] == [b"{", b'"environment":']


def write_report(output: Path, conditions: Json, rows: Sequence[Json]) -> None:
    report = {"environment": conditions, "results": rows}
    write_atomically(output, json.dumps(report, sort_keys=True, indent=2) + "\n")
    write_atomically(summary_path(output), summary(rows))
