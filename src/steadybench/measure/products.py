"""The state of a `Product`'s folder. It is there whole or not at all, and a note beside it says why not."""

import contextlib
import json
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase, Unsupported
from steadybench.measure.suite import Json, resolve

FOLDER = "converted"  # in a planner's scratch folder
STAMP = ".made.json"


def failure_note(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.failed")


def contents(folder: Path) -> dict[str, list[int]]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != STAMP)
    return {str(path.relative_to(folder)): [path.stat().st_size, path.stat().st_mtime_ns] for path in files}


def is_whole(folder: Path) -> bool:
    """Whether every file is still as it was made."""
    try:
        return json.loads((folder / STAMP).read_bytes())["files"].items() <= contents(folder).items()
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False


def name_of(folder: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads((folder / STAMP).read_bytes())["name"])
    return None


def finished(folder: Path) -> Path:
    """The folder. If it could not be made, this raises what its maker did."""
    if is_whole(folder):
        return folder
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        note = json.loads(failure_note(folder).read_bytes())
        if note["status"] == "skipped":
            raise SkipCase(note["notes"].removeprefix("SkipCase: "), transient=note["retry"])
        raise BenchmarkError(note["notes"])
    raise BenchmarkError(f"{folder}: changed or vanished during the run. Run again, and it is made anew.")


def fill(session: Any, maker: str, out: str, arguments: Json) -> None:
    """A worker's request."""
    try:
        resolve(maker)(Path(out), **arguments)
    except Unsupported as reason:
        raise SkipCase(str(reason)) from reason
