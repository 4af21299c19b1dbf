"""Given FILE, OUT and steadybench's own folders, imports a file of cases and writes what the planner needs."""

import ast
import faulthandler
import importlib.metadata
import json
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadybench.cases.adopted.listed import Adopted
from steadybench.cases.kinship import describe
from steadybench.cases.loading import NoCases, load_entries
from steadybench.errors import BenchmarkError, SkipCase
from steadybench.files.bundle import is_local
from steadybench.files.packages import top_modules
from steadybench.measure.watch import Watch

if TYPE_CHECKING:
    from steadybench.measure.worker import Session


def survey(path: Path, around_import: AbstractContextManager[Any]) -> dict[str, Any]:
    before, empty = set(sys.modules), {}
    try:
        with around_import:
            entries = load_entries(path)
    except NoCases as error:
        entries, empty = [], {"outcome": ["error", str(error)], "is_empty": True}
    except BenchmarkError as error:
        return {"outcome": ["error", str(error)]}
    except SkipCase as skip:
        return {"outcome": ["skipped", str(skip)]}
    # vars(), because a lazy module would answer getattr by importing something.
    origins = (
        vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")
    )
    files = {Path(origin) for origin in origins if isinstance(origin, str) and os.path.isabs(origin)}
    files = {path} | {file for file in files if file.is_file() and is_local(file)}
    imported = _add_deferred_imports(files)
    named = {name.partition(".")[0] for name in imported}
    named |= {"jaxlib"} if "jax" in named else set()
    named |= set(sys.modules)
    return empty | {
        "points": [
            {"case": str(e.case.name), "group": str(e.case.group), "params": e.label, "mode": mode}
            | ({"columns": e.case.columns} if isinstance(e.case, Adopted) else {})
            for e in entries
            for mode in e.case.supported_modes()
        ],
        "cases": describe(entries),
        "files": sorted(map(str, files)),
        # What the file uses of steadybench, such as `function_case` or the sparse ops.
        "code": sorted(
            name for name in imported | (set(sys.modules) - before) if name.startswith("steadybench.")
        ),
        "libraries": sorted(
            {each.name for each in importlib.metadata.distributions() if top_modules(each) & named}
        ),
    }


def list_cases(session: "Session") -> dict[str, Any]:
    """The same in a worker, as its Python and search path see the file."""
    return survey(Path(session.subject.source["path"]), nullcontext())


def _add_deferred_imports(files: set[Path]) -> set[str]:
    """Add the local modules that only an import inside a function would load. Returns all names imported."""
    named, pending = set(), list(files)
    while pending:
        file = pending.pop()
        for parts, level in _imports(file):
            named |= set() if level else {".".join(parts[:depth]) for depth in range(1, len(parts) + 1)}
            start = [str(file.joinpath(*[".."] * level).resolve())] if level else sys.path
            found = set(_module_files(parts, start)) - files
            files |= found
            pending += found
    return named


def _imports(file: Path) -> Iterator[tuple[list[str], int]]:
    """(dotted name in parts, levels up) of everything that the file's import statements may load."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # a compiled extension, or a fault that importing it will report
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name.split("."), 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from (([*package, alias.name], node.level) for alias in node.names)


def _module_files(parts: list[str], folders: list[str]) -> Iterator[Path]:
    for part in parts:
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return
        if spec.origin and Path(spec.origin).is_file():
            if not is_local(Path(spec.origin)):
                return
            yield Path(spec.origin)
        folders = list(spec.submodule_search_locations or ())


def main() -> None:
    faulthandler.enable(all_threads=False)
    source, destination = map(Path, sys.argv[1:3])
    watch = Watch(str(source.parent), ignored=sys.argv[3:], whole_listings=True)
    sys.argv = sys.argv[1:2]  # what the file would see as a script
    found = survey(source, watch.listening())
    destination.write_text(json.dumps(found | {"used": watch.names()}))
    os._exit(0)  # threads that the file started must not keep the planner waiting
