"""A table's manifest: which rows it has, and from which records. It is kept with them.

A record says what its points were when they were measured. The manifest adds what only the config knew: rows
that needed no job, a checkpoint's present name and loss, and what has left the table.
"""

import contextlib
import json
import platform
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from steadybench.files.atomic import write_atomically
from steadybench.files.hashing import digest
from steadybench.records import format1
from steadybench.records.record import FORMAT, Json, from_json, require, to_json

SUFFIX = ".manifest"


@dataclass
class Wanted:
    """A row, before its rounds are looked up."""

    key: str
    params: Json
    mode: str
    cells: Json
    rounds: int
    needs: list[str]  # keys of the load points
    outcome: tuple[str, str] | None = None  # (status, note), if planning knew it
    extra: Json = field(default_factory=dict)


@dataclass
class Manifest:
    suite: str
    wanted: dict[str, list[Wanted]]  # the suite's rows under its name, and those it draws on under theirs
    columns: list[str] = field(default_factory=list)
    naming: list[str] = field(default_factory=list)
    settings: Json = field(default_factory=dict)  # the config's sections for what is derived from the table
    records: list[str] = field(default_factory=list)  # the files behind its rows
    dropped: list[str] = field(default_factory=list)  # keys that it once had
    written_at: str = ""
    format: int = FORMAT
    extra: Json = field(default_factory=dict)

    @staticmethod
    def from_json(data: Json) -> "Manifest":
        wanted = {name: [from_json(Wanted, row) for row in rows] for name, rows in data["wanted"].items()}
        if data["format"] > FORMAT or data["suite"] not in wanted or not re.fullmatch(r"\w+", data["suite"]):
            raise ValueError("it is of a later release, or names no suite")
        manifest = from_json(Manifest, data, wanted=wanted)
        texts = [manifest.written_at, *manifest.columns, *manifest.naming, *manifest.dropped]
        require(isinstance(manifest.settings, dict), all(isinstance(text, str) for text in texts))
        for row in (row for rows in wanted.values() for row in rows):
            texts = [
                row.key,
                row.mode,
                row.cells["case"],
                row.cells["device"],
                *row.needs,
                *(row.outcome or ()),
            ]
            sound = (
                isinstance(row.rounds, int)
                and isinstance(row.params, dict)
                and len(row.outcome or ()) in (0, 2)
            )
            require(sound, all(isinstance(text, str) for text in texts))
        return manifest

    def to_json(self) -> dict[str, Any]:
        return to_json(self, wanted={name: list(map(to_json, rows)) for name, rows in self.wanted.items()})


def manifest_path(results: Path, suite: str) -> Path:
    """Named for its folder's origin, so that a colleague's can be copied in beside it."""
    origin = digest([platform.node(), str(results.resolve())])[:12]
    with contextlib.suppress(OSError, ValueError):
        origin = re.sub(r"\W", "", origin_file(results).read_text()) or origin
    return results / "records" / f"{suite}.{origin}{SUFFIX}"


def origin_file(results: Path) -> Path:
    return results / "work" / "origin"


def read_manifest(path: Path) -> Manifest | None:
    try:
        return Manifest.from_json(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        print(f"Warning: {path}: cannot be used ({error}). Its records are read without it.", file=sys.stderr)
        return None


def _of_format_1(results: Path) -> dict[Path, Manifest]:
    """Those that only `work/` holds, by the name under which to save each."""
    found: dict[Path, Manifest] = {}
    for data in format1.last_merges(results):
        path = results / "records" / f"{data['suite']}.format1-{digest(data)[:12]}{SUFFIX}"
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
            found |= {} if path.exists() else {path: Manifest.from_json(data)}
    return found


def save_format_1(results: Path) -> None:
    for path, manifest in _of_format_1(results).items():
        write_atomically(path, json.dumps(manifest.to_json()))


def read_manifests(results: Path) -> list[Manifest]:
    """The latest first."""
    saved = map(read_manifest, sorted((results / "records").glob(f"[!.]*{SUFFIX}")))
    found = [*_of_format_1(results).values(), *filter(None, saved)]
    return sorted(found, key=lambda manifest: manifest.written_at, reverse=True)
