"""The matmul rows as MLCompass reports."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from steadybench.records.index import Row
from steadybench.report.mlcompass import report_benchmark

PREFIX = "MatmulBenchmarks.test_matmul_"
REPORT_NAMES = {"jax": "jax", "pallas": "mosaic", "torch": "torch"}
DISTINGUISHING = ("shape", "dtype", "tiles", "device", "hardware")


def export(rows: Sequence[Row], results: Path) -> None:
    folder = results / "mlcompass"
    for stale in folder.glob(f"{PREFIX}*.json"):
        stale.unlink()
    write_reports(rows, folder)


def write_reports(rows: Sequence[Row], folder: Path | None) -> None:
    """One report for each row that was not skipped: a file in `folder`, or else a printed line."""
    rows = [row for row in rows if row.cells["status"] != "skipped"]
    described = [_extras(row.cells) for row in rows]
    for name, extras, row in zip(_names(described), described, rows, strict=True):
        rounds = [stored.result for stored in row.rounds]
        calls = [len(result.samples_ms) * (result.calls_per_sample or 0) for result in rounds]
        wall_ms = sum(sum(result.samples_ms) * (result.calls_per_sample or 0) for result in rounds)
        metrics = {}
        if rounds and all("kernel_ms" in result.readings for result in rounds):
            # The profiler's pass has its own number of calls, so its mean is scaled to the timed ones.
            kernel_ms = sum(result.readings["kernel_ms"] * n for result, n in zip(rounds, calls, strict=True))
            metrics["kernel_time"] = kernel_ms * 1e3
        succeeded = extras["status"] == "ok"
        report_benchmark(name, succeeded, wall_ms / 1e3, metrics, sum(calls), extras, output_dir=folder)


def _extras(cells: Mapping[str, Any]) -> dict[str, str]:
    keys = ("implementation", *DISTINGUISHING, "interpreted", "status", "note")
    cells = {**cells, "shape": f"{cells['n']}x{cells['k']}x{cells['m']}"}
    return {key: str(cells[key]) for key in keys if cells.get(key) not in (None, "")}


def _names(rows: Sequence[Mapping[str, str]]) -> Iterator[str]:
    """An implementation with several rows has the settings that tell them apart after its name."""
    for row in rows:
        peers = [other for other in rows if other["implementation"] == row["implementation"]]
        parts, told_apart = [REPORT_NAMES[row["implementation"]]], 1
        for count, key in enumerate(DISTINGUISHING, 1):
            distinct = len({tuple(map(peer.get, DISTINGUISHING[:count])) for peer in peers})
            if distinct > told_apart:
                parts.append(row.get(key, "unknown"))
                told_apart = distinct
        yield PREFIX + "_".join(parts)
