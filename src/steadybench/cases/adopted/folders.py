"""Which files of a folder or a glob hold cases, where tests, benchmarks and their helpers lie together."""

import ast
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from steadybench.cases.adopted import kinds
from steadybench.errors import BenchmarkError
from steadybench.files.patterns import find_files

KEY = "cases.files"
_NOT_SEARCHED = ("__pycache__", "site-packages", "node_modules", "build", "results")


def case_files(patterns: Sequence[str], is_empty: Callable[[Path], bool]) -> list[Path]:
    """Each once. `is_empty` imports a file. One that is named by itself is kept, so that its row says what it lacks."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        for file in _files_at(pattern, is_empty):
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _files_at(pattern: str, is_empty: Callable[[Path], bool]) -> list[Path]:
    given = Path(os.path.abspath(os.path.expanduser(pattern)))
    package = given.resolve() if (given / "__init__.py").is_file() else kinds.benchmark_dir(given)
    deeper = [
        file
        for file in _below(given)
        if (tool := kinds.tool_of(file)) == kinds.PYTEST or (tool and package in file.resolve().parents)
    ]
    try:
        files = find_files([pattern], ".py", KEY)
    except BenchmarkError:
        if not deeper:
            raise
        files = []
    tools = set() if given.is_file() else {_sure_tool(file) for file in (*files, *deeper)} - {None}
    if files and not tools:
        return files
    helpers = {
        name for file in (*files, *deeper) if _sure_tool(file) == kinds.PYTEST for name in _imported(file)
    }
    candidates = [
        file
        for file in (*files, *deeper)
        if _may_hold_cases(file, kinds.ASV in tools)
        and not (file.stem in helpers and _sure_tool(file) == kinds.ASV)
    ]
    if kept := [file for file in candidates if not (is_empty(file) and not _is_meant_for_us(file))]:
        return kept
    raise BenchmarkError(
        f"`{KEY}`: no file at {pattern!r} has `CASES`, a test that uses the `benchmark` fixture or an asv benchmark."
    )


def _below(folder: Path) -> Iterator[Path]:
    """The files of its subfolders, which both tools search too."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if not (
                name.startswith(".") or name in _NOT_SEARCHED or Path(parent, name, "pyvenv.cfg").exists()
            )
        )
        if Path(parent) != folder:
            yield from (
                Path(parent, name) for name in sorted(names) if name.endswith(".py") and name[0] != "."
            )


def _imported(file: Path) -> Iterator[str]:
    """Modules, by the last part of their names. A test's helper is no asv suite for having a `time_stamp`."""
    for node in ast.walk(kinds.parsed(file) or ast.Pass()):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            yield from (
                name.rpartition(".")[2] for name in ([module] if module else [a.name for a in node.names])
            )


def _is_meant_for_us(file: Path) -> bool:
    tree = kinds.parsed(file)
    return bool(tree and kinds.is_ours(tree) and not kinds.tool_of(file))


def _sure_tool(file: Path) -> str | None:
    """A relative import alone makes no asv suite."""
    tree, tool = kinds.parsed(file), kinds.tool_of(file)
    return tool if tree and (tool != kinds.ASV or kinds.has_asv_names(tree)) else None


def _may_hold_cases(file: Path, in_asv_suite: bool) -> bool:
    """Without importing it, for it may be a script. One that cannot be parsed gets its row."""
    if file.name == "conftest.py":
        return False
    tree, tool = kinds.parsed(file), _sure_tool(file)
    if tree is None or tool == kinds.ASV:
        return True
    inherits = any(isinstance(node, ast.ClassDef) and node.bases for node in tree.body)
    if tool is None:
        may_inherit = in_asv_suite and (inherits or kinds.tool_of(file) is not None)
        return may_inherit or kinds.names_cases(tree) or kinds.is_ours(tree)
    conftests = filter(None, (kinds.parsed(folder / "conftest.py") for folder in file.parents))
    return inherits or b"benchmark" in file.read_bytes() or any(map(kinds.takes_benchmark, conftests))
