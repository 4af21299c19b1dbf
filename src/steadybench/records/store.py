"""Records on disk: `results/records/<suite>/<job>.json`.

A running job keeps its finished points in `<job>.partial.json`, which reads like any record, so they outlive it.
"""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically

FORMAT = 1
FAILURES = ("wrong", "oom", "timeout", "crashed", "error")
STATUSES = ("ok", "skipped", *FAILURES)
PARTIAL_SUFFIX = ".partial.json"
_RESULT_TYPES = {
    **dict.fromkeys(("case", "group", "mode", "device", "status", "notes"), str),
    **dict.fromkeys(("params", "workload", "details", "readings"), dict),
    **dict.fromkeys(("samples_ms", "rated"), list),
    **dict.fromkeys(("retry", "checked"), bool),
    **dict.fromkeys(("warmup", "repeats"), int),
    "calls_per_sample": object,
}


class NewerFormat(BenchmarkError):
    """Written by a later release."""


@dataclass
class Record:
    suite: str
    subject: str
    device: dict[str, Any]
    round: int
    environment: dict[str, Any] = field(default_factory=dict)
    probes: list[dict[str, float]] = field(default_factory=list)
    points: list[dict[str, Any]] = field(default_factory=list)  # each has key, measured_at and result


def record_path(results: Path, suite: str, job: str) -> Path:
    return results / "records" / suite / f"{job}.json"


def partial_path(path: Path) -> Path:
    return path.with_suffix(PARTIAL_SUFFIX)


def write_record(path: Path, record: Record) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **vars(record)}, separators=(",", ":")))


def _is_sound(point: dict[str, Any]) -> bool:
    result = point["result"]
    samples = result["samples_ms"]
    return (
        isinstance(point["key"], str)
        and isinstance(point["measured_at"], str)
        and result.keys() == _RESULT_TYPES.keys()
        and all(isinstance(result[name], kind) for name, kind in _RESULT_TYPES.items())
        and result["status"] in STATUSES
        and len(samples) == result["repeats"]
        and (not samples or (min(samples) > 0 and math.isfinite(sum(samples))))
        and math.isfinite(sum(result["readings"].values()))
    )


def read_record(path: Path) -> Record:
    try:
        data = json.loads(path.read_bytes())
        if (version := data.pop("format")) > FORMAT:
            raise NewerFormat(
                f"{path}: has format {version}, and this release reads up to {FORMAT}. Upgrade to use it."
            )
        record = Record(**data)
        sound = (
            isinstance(record.round, int)
            and isinstance(record.environment.get("hardware", {}), dict)
            and all(min(probe.values()) > 0 for probe in record.probes)
            and all(map(_is_sound, record.points))
        )
        if not sound:
            raise ValueError("a field has an impossible value")
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise BenchmarkError(
            f"{path}: damaged record ({error}). Its points are measured again; `steadybench prune` removes it."
        ) from error
    return record


def record_files(results: Path, suite: str) -> list[Path]:
    return sorted((results / "records" / suite).glob("[!.]*.json"))


def read_records(results: Path, suite: str, warn: bool = False) -> Iterator[tuple[Path, Record]]:
    """One at a time, passing over those that cannot be read."""
    for path in record_files(results, suite):
        try:
            yield path, read_record(path)
        except BenchmarkError as error:
            if warn:
                print(f"Warning: {error}", file=sys.stderr)
