"""Records on disk: `results/records/<suite>/<name>.json`.

A running job adds a line for each finished point to `<name>.partial.jsonl`. That reads like any record, so the
points outlive the job.
"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import unwritable, write_atomically
from steadybench.records import format1
from steadybench.records.record import FORMAT, Record, StoredPoint, require

PARTIAL_SUFFIX = ".partial.jsonl"


class Unreadable(BenchmarkError):
    """Not damaged: written by a later release, or out of reach just now."""


def record_path(results: Path, suite: str, name: str) -> Path:
    return results / "records" / suite / f"{name}.json"


def partial_path(path: Path) -> Path:
    return path.with_suffix(PARTIAL_SUFFIX)


def _compact(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))


def write_record(path: Path, record: Record) -> None:
    write_atomically(path, _compact(record.to_json()))


class Journal:
    """Use as a context manager, which ends by writing the whole record. Each point costs one short write."""

    def __init__(self, path: Path, record: Record) -> None:
        self._path, self._record, self._conditions = path, record, record.conditions()

    def __enter__(self) -> "Journal":
        write_atomically(partial_path(self._path), _compact(self._record.to_json()) + "\n")
        return self

    def __exit__(self, *_: object) -> None:
        if self._record.points:
            write_record(self._path, self._record)
        partial_path(self._path).unlink(missing_ok=True)

    def add(self, point: StoredPoint) -> None:
        before, self._conditions = self._conditions, self._record.conditions()
        changed = {name: value for name, value in self._conditions.items() if value != before[name]}
        try:
            with partial_path(self._path).open("a") as file:
                print(_compact(changed | {"points": [point.to_json()]}), file=file, flush=True)
                os.fsync(file.fileno())
        except OSError as error:
            raise unwritable(partial_path(self._path), error) from error
        self._record.points.append(point)


def _from_journal(content: bytes) -> Any:
    """A last line without its end was cut short, and holds nothing."""
    data, *additions = map(json.loads, content.split(b"\n")[:-1])
    return data | {
        **{name: value for addition in additions for name, value in addition.items()},
        "points": [point for line in (data, *additions) for point in line["points"]],
    }


def read_record(path: Path) -> Record:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from error
    try:
        data = _from_journal(content) if path.suffix == ".jsonl" else json.loads(content)
        if (version := data["format"]) > FORMAT:
            raise Unreadable(
                f"{path}: has format {version}, and this release reads up to {FORMAT}. Upgrade to use it."
            )
        record = Record.from_json(data)
        require(version == 1 or all({"case", "device"} <= point.cells.keys() for point in record.points))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise BenchmarkError(
            f"{path}: damaged record ({error}). Its points are measured again; `steadybench prune` removes it."
        ) from error
    return format1.upgraded(record) if version == 1 else record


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


def read_records(results: Path, suite: str, warn: bool = False) -> Iterator[tuple[Path, Record]]:
    """One at a time, passing over those that cannot be read."""
    for path in record_files(results, suite):
        try:
            yield path, read_record(path)
        except BenchmarkError as error:
            if warn:
                print(f"Warning: {error}", file=sys.stderr)
