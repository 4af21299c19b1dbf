"""Turns a profiler's files into one flat list of events."""

import gzip
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError

# Several million events. Parsing JSON takes about ten times its size in memory.
MAX_TRACE_BYTES = 1 << 30
# XLA stops at this many events when it writes its JSON copy of a trace, and does not say so.
XLA_JSON_EVENT_LIMIT = 1_000_000
GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True, slots=True)
class Event:
    """A span of time. A plane is a host or a device; a line is a thread or a stream on it."""

    plane: str
    line: str
    name: str
    start_ns: int
    end_ns: int
    stats: Mapping[str, Any] = field(default_factory=dict)
    category: str = ""  # only torch's traces have categories


def read_events(trace: Path) -> list[Event]:
    """The events of an `.xplane.pb`, a Chrome-format JSON trace, or a profiler's log folder."""
    path = _newest_trace(trace) if trace.is_dir() else trace
    if not path.is_file():
        raise BenchmarkError(f"{path}: no such trace. Give a profiler's folder or trace file.")
    if path.stat().st_size > MAX_TRACE_BYTES:
        raise _too_large(path)
    return _read_xplane(path) if path.suffix == ".pb" else _read_chrome(path)


def _newest_trace(folder: Path) -> Path:
    # JAX writes both forms, and only the binary one is complete.
    for pattern in ("*.xplane.pb", "*trace.json.gz", "*trace.json"):
        if found := list(folder.rglob(pattern)):
            return max(found, key=lambda path: (path.stat().st_mtime_ns, path))
    raise BenchmarkError(
        f"{folder}: holds no *.xplane.pb or *trace.json[.gz]. Stop the profiler before reading it."
    )


def _too_large(path: Path) -> BenchmarkError:
    return BenchmarkError(f"{path}: over {MAX_TRACE_BYTES >> 20} MiB. Trace fewer calls.")


def _read_xplane(path: Path) -> list[Event]:
    from jax.profiler import ProfileData

    try:
        profile = ProfileData.from_serialized_xspace(path.read_bytes())
    except (RuntimeError, ValueError) as error:
        raise BenchmarkError(f"{path}: not a JAX trace ({error}). Record it again.") from None
    return [
        Event(plane.name, line.name, e.name, round(e.start_ns), round(e.end_ns), dict(e.stats))
        for plane in profile.planes
        for line in plane.lines
        for e in line.events
    ]


def _read_chrome(path: Path) -> list[Event]:
    try:
        with path.open("rb") as file:
            compressed = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
        with gzip.open(path) if compressed else path.open("rb") as stream:
            text = bytearray()
            while len(text) <= MAX_TRACE_BYTES and (chunk := stream.read(1 << 20)):
                text += chunk
        if len(text) > MAX_TRACE_BYTES:
            raise _too_large(path)
        document = json.loads(text)
        events = _chrome_events(document["traceEvents"] if isinstance(document, dict) else document)
    except BenchmarkError:
        raise
    except (
        *(OSError, EOFError, zlib.error, RecursionError),
        *(ValueError, LookupError, TypeError, AttributeError, OverflowError),
    ) as error:
        raise BenchmarkError(
            f"{path}: not a Chrome-format trace ({type(error).__name__}: {error}). Record it again."
        ) from None
    if len(events) >= XLA_JSON_EVENT_LIMIT and not any(event.category for event in events):
        raise BenchmarkError(
            f"{path}: XLA cut this trace off at {XLA_JSON_EVENT_LIMIT} events. Give the .xplane.pb beside it."
        )
    return events


def _chrome_events(entries: list[dict[str, Any]]) -> list[Event]:
    planes, lines = {}, {}
    for entry in entries:
        if entry.get("ph") == "M" and entry.get("name") == "process_name":
            planes[entry["pid"]] = str(entry["args"]["name"])
        elif entry.get("ph") == "M" and entry.get("name") == "thread_name":
            lines[entry["pid"], entry["tid"]] = str(entry["args"]["name"])
    events = []
    for entry in entries:
        if entry.get("ph") != "X":
            continue
        pid, tid = entry.get("pid"), entry.get("tid")
        start_ns = round(float(entry["ts"]) * 1000)
        events.append(
            Event(
                # torch names every device after the process, so only the id tells them apart.
                plane=f"{planes.get(pid, '')} #{pid}",
                line=lines.get((pid, tid), str(tid)),
                name=str(entry.get("name", "")),
                start_ns=start_ns,
                end_ns=start_ns + round(float(entry.get("dur", 0)) * 1000),
                stats=dict(entry.get("args") or {}),
                category=str(entry.get("cat", "")),
            )
        )
    return events
