"""The files that an own model's results rest on, as far as they can be found without running it.

The worker tells the rest: see `Subject.home`.
"""

from __future__ import annotations

import ast
import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from steadybench.errors import BenchmarkError

MAX_FILES = 2000


def files_under(path: Path, results: Path | None) -> list[Path]:
    """Apart from hidden files, Python's caches and environments, and steadybench's results."""
    if path.is_file():
        return [path]
    found: list[Path] = []
    seen = {os.path.realpath(folder) for folder in (*path.resolve().parents, results or "results")}
    for folder, folders, names in os.walk(path, followlinks=True):
        if (target := os.path.realpath(folder)) in seen or "pyvenv.cfg" in names:
            folders.clear()
            continue
        seen.add(target)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
        found += filter(os.path.isfile, (Path(folder, name) for name in sorted(names) if name[0] != "."))
        if len(found) > MAX_FILES:
            raise BenchmarkError(
                f"{path}: it holds over {MAX_FILES:,} files. Set `path` to the model's own folder or file."
            )
    return found


def code_of(adapter: Path) -> tuple[list[Path], set[str]]:
    """The adapter and the modules beside it that it imports, and the top-level names that any of them imports."""
    files, tops = [adapter], set()
    for file in files:  # which grows
        for level, parts in _imports(file):
            tops |= set() if level else set(parts[:1])
            base = file.parents[min(level, len(file.parents)) - 1] if level else adapter.parent
            for module in (base.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)):
                candidates = (module / "__init__.py", module.with_name(f"{module.name}.py"))
                files += [each for each in candidates if each not in files and os.path.isfile(each)][:1]
    return files, tops


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """(leading dots, the parts of the name), for the statements that run when the file is imported."""
    waiting: list[ast.AST] = []
    # The worker says what is wrong with the file.
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        waiting.append(ast.parse(file.read_bytes()))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from ((node.level, [*package, alias.name]) for alias in node.names)
        elif isinstance(node, ast.Module | ast.Try | ast.With):
            waiting += node.body
