"""From the paths, folders and globs in a config to files."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from steadybench.errors import BenchmarkError


def find_files(patterns: Sequence[str], suffix: str, key: str) -> list[Path]:
    """Absolute paths, each file once. A folder or a glob stands for its files with that suffix."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        expanded = os.path.expanduser(pattern)
        matches = [expanded] if os.path.exists(expanded) else sorted(glob.glob(expanded, recursive=True))
        files = [
            file
            for match in map(Path, matches)
            for file in (sorted(match.glob(f"[!.]*{suffix}")) if match.is_dir() else [match])
            if file.is_file() and (file.suffix == suffix or matches == [expanded])
        ]
        if not files:
            raise BenchmarkError(
                f"`{key}`: found no {suffix} file at {pattern!r}. A relative path starts at {Path.cwd()}."
            )
        for file in files:
            found.setdefault(file.resolve(), Path(os.path.abspath(file)))
    return list(found.values())


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name, with as many of its folders as it takes to tell it from the others."""

    def name(path: Path) -> str:
        rivals = [other for other in paths if other != path]
        depth = 1
        while rivals := [other for other in rivals if other.parts[-depth:] == path.parts[-depth:]]:
            depth += 1
        return str(Path(*path.parts[-depth:]))

    return [name(path) for path in paths]


def place_of(path: Path) -> str:
    """Tells equal files in different folders apart, and stays the same when the project is moved or cloned."""
    here, path = Path.cwd(), path.resolve()
    project = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    return os.path.relpath(path, here) if path.is_relative_to(project) else str(path)
