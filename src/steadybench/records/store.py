"""Records on disk: `results/records/<suite>/<name>.json`.

A running job adds a line for each finished point to `<name>.partial.jsonl`. That reads like any record, so the
points outlive the job.
"""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from steadybench.errors import BenchmarkError, warn
from steadybench.files.atomic import unwritable, write_atomically
from steadybench.records import format1
from steadybench.records.record import FORMAT, Record, StoredPoint
from steadybench.records.result import STATUSES

PARTIAL_SUFFIX = ".partial.jsonl"
_FILLED_IN = ("environment", "sides", "probes", "used")  # while a job runs
Stored = TypeVar("Stored")


class _Format(msgspec.Struct):
    format: int


def record_path(results: Path, suite: str, name: str) -> Path:
    return results / "records" / suite / f"{name}.json"


def partial_path(path: Path) -> Path:
    return path.with_suffix(PARTIAL_SUFFIX)


def record_name(file: str) -> str:
    """The same while its job runs and afterwards."""
    return file.removesuffix(PARTIAL_SUFFIX).removesuffix(".json")


def encoded(stored: Any) -> str:
    """Through `json`, which unlike msgspec keeps a NaN in a case's details."""
    return json.dumps(msgspec.to_builtins(stored), separators=(",", ":"))


def decoded(content: bytes, kind: type[Stored]) -> Stored:
    """Raises ValueError for what is not JSON of that type."""
    with contextlib.suppress(ValueError, msgspec.DecodeError):
        return msgspec.json.decode(content, type=kind)
    try:
        return msgspec.convert(json.loads(content), kind)  # slower, but reads a NaN or a byte order mark
    except msgspec.ValidationError as error:
        raise ValueError(error) from error


def write_record(path: Path, record: Record) -> None:
    write_atomically(path, encoded(record))


class Journal:
    """Use as a context manager, which ends by writing the whole record. Each point costs one short write."""

    def __init__(self, path: Path, record: Record) -> None:
        self._path, self._record = path, record
        self._conditions: dict[str, Any] = {}
        self._places: dict[int, int] = {}

    def __enter__(self) -> "Journal":
        write_atomically(partial_path(self._path), encoded(self._record) + "\n")
        return self

    def __exit__(self, *_: object) -> None:
        if self._record.points:
            write_record(self._path, self._record)
        partial_path(self._path).unlink(missing_ok=True)

    def add(self, point: StoredPoint, slot: int | None = None) -> None:
        """A point takes the place of an earlier one with the same `slot`."""
        slot = -1 - len(self._record.points) if slot is None else slot
        now = msgspec.to_builtins({name: getattr(self._record, name) for name in _FILLED_IN})
        line = {name: value for name, value in now.items() if value != self._conditions.get(name)}
        line |= {"points": [point]}
        try:
            with partial_path(self._path).open("a") as file:
                print(encoded(line), file=file, flush=True)
                os.fsync(file.fileno())
        except OSError as error:
            raise unwritable(partial_path(self._path), error) from error
        self._conditions = now
        if (place := self._places.setdefault(slot, len(self._record.points))) < len(self._record.points):
            self._record.points[place] = point
        else:
            self._record.points.append(point)


def _from_journal(content: bytes) -> bytes:
    """A last line without its end was cut short, and holds nothing."""
    lines = list(map(json.loads, content.split(b"\n")[:-1]))
    fields = {name: value for line in lines for name, value in line.items()}
    return json.dumps(fields | {"points": [point for line in lines for point in line["points"]]}).encode()


def _is_sound(record: Record) -> bool:
    """In what its types cannot say."""
    return isinstance(record.device["name"], str) and all(
        point.result.status in STATUSES
        and len(point.result.samples_ms) == point.result.repeats
        and math.isfinite(sum(point.result.readings.values()))
        and (record.format == 1 or ("case" in point.cells and "device" in point.cells))
        for point in record.points
    )


def _require_known(path: Path, version: int) -> None:
    if version > FORMAT:
        raise BenchmarkError(
            f"{path}: has format {version}, and this release reads up to {FORMAT}. Upgrade to use it."
        )


def read_record(path: Path) -> Record:
    try:
        with open(path, "rb", buffering=0) as file:
            content = file.read()
    except OSError as error:
        raise BenchmarkError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    try:
        content = _from_journal(content) if path.name.endswith(PARTIAL_SUFFIX) else content
        try:
            record = decoded(content, Record)
        except ValueError:  # as a later format may well be
            _require_known(path, decoded(content, _Format).format)
            raise
        _require_known(path, record.format)
        if not _is_sound(record):
            raise ValueError("a field has an impossible value")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise BenchmarkError(
            f"{path}: damaged record ({error}). Its points are measured again. Restore it from a copy, or delete it."
        ) from error
    return format1.upgraded(record) if record.format == 1 else record


def stored_suites(results: Path) -> list[str]:
    return sorted(path.name for path in (results / "records").glob("[!.]*") if path.is_dir())


def record_files(results: Path, suite: str) -> Iterator[Path]:
    folder = results / "records" / suite
    try:
        names = set(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise BenchmarkError(
            f"{folder}: cannot be read ({error.strerror}). Check its permissions."
        ) from error
    for name in sorted(names):
        finished = name.endswith(PARTIAL_SUFFIX) and f"{name.removesuffix(PARTIAL_SUFFIX)}.json" in names
        if name.endswith((".json", PARTIAL_SUFFIX)) and not name.startswith(".") and not finished:
            yield folder / name


def read_records(results: Path, suite: str, warning: bool = False) -> Iterator[tuple[Path, Record]]:
    """One at a time, passing over those that cannot be read."""
    for path in record_files(results, suite):
        try:
            yield path, read_record(path)
        except BenchmarkError as error:
            if warning:
                warn(error)
