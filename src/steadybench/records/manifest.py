"""A table's manifest: which rows it has, and from which records. It is kept with them.

A record says what its points were when they were measured. The manifest adds what only the config knew: rows
that needed no job, a checkpoint's present name and loss, and what has left the table.
"""

import contextlib
import os
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path

from steadybench.errors import warn
from steadybench.files.atomic import write_atomically
from steadybench.files.hashing import digest
from steadybench.records import format1
from steadybench.records.record import FORMAT, Json
from steadybench.records.store import decoded, encoded

SUFFIX = ".manifest"


@dataclass(slots=True)
class Wanted:
    """A row, before its rounds are looked up."""

    key: str
    params: Json
    mode: str
    cells: Json
    rounds: int
    needs: list[str]  # keys of the load points
    outcome: tuple[str, str] | None = None  # (status, note), if planning knew it
    pacer: tuple[str, str] | None = None  # the key of the pacer's same point, and the pacer's name
    lender: str | None = None  # the suite whose records and row it shares


@dataclass
class Manifest:
    suite: str
    wanted: dict[str, list[Wanted]]  # the suite's rows under its name, and those it draws on under theirs
    columns: list[str] = field(default_factory=list)
    naming: list[str] = field(default_factory=list)
    # The config's sections for what is derived from the table.
    settings: dict[str, Json] = field(default_factory=dict)
    records: list[str] = field(default_factory=list)  # the files behind its rows
    # For each record that used something which has since changed, its keys that therefore do not count.
    stale: dict[str, list[str]] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)  # keys that it once had
    # Hashes of the table's other manifests, so that it is dated after any that is copied in.
    others: dict[str, str] = field(default_factory=dict)
    written_at: str = ""
    format: int = FORMAT

    def __post_init__(self) -> None:
        named = all(
            "case" in row.cells and "device" in row.cells for rows in self.wanted.values() for row in rows
        )
        if self.format > FORMAT or not (
            named and self.suite in self.wanted and re.fullmatch(r"\w+", self.suite)
        ):
            raise ValueError("it is of a later release, or damaged")


def manifest_path(results: Path, suite: str) -> Path:
    """Named for its folder's origin, so that a colleague's can be copied in beside it."""
    origin = digest([platform.node(), str(results.resolve())])[:12]
    with contextlib.suppress(OSError, ValueError):
        origin = re.sub(r"\W", "", origin_file(results).read_text()) or origin
    return results / "records" / f"{suite}.{origin}{SUFFIX}"


def other_manifests(results: Path, suite: str) -> list[Path]:
    found = (results / "records").glob(f"{suite}.*{SUFFIX}")
    return sorted(
        path
        for path in found
        if path != manifest_path(results, suite) and os.access(path, os.R_OK) and path.is_file()
    )


def origin_file(results: Path) -> Path:
    return results / "work" / "origin"


def read_manifest(path: Path) -> Manifest | None:
    try:
        return decoded(path.read_bytes(), Manifest)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        warn(f"{path}: cannot be used ({error}). Its records are read without it.")
        return None


def _of_format_1(results: Path) -> dict[Path, Manifest]:
    """Those that only `work/` holds, by the name under which to save each."""
    found: dict[Path, Manifest] = {}
    for data in format1.last_merges(results):
        path = results / "records" / f"{data['suite']}.format1-{digest(data)[:12]}{SUFFIX}"
        with contextlib.suppress(ValueError):
            found |= {} if path.exists() else {path: decoded(encoded(data).encode(), Manifest)}
    return found


def save_format_1(results: Path) -> None:
    for path, manifest in _of_format_1(results).items():
        write_atomically(path, encoded(manifest))


def read_manifests(results: Path) -> list[Manifest]:
    """The folder's own first, then the latest."""
    saved = {path: read_manifest(path) for path in sorted((results / "records").glob(f"[!.]*{SUFFIX}"))}
    found = [(path, manifest) for path, manifest in {**_of_format_1(results), **saved}.items() if manifest]
    found.sort(
        key=lambda item: (item[0] == manifest_path(results, item[1].suite), item[1].written_at), reverse=True
    )
    return [manifest for _, manifest in found]
