"""Tells from its source which tool a file was written for, since each must be imported in its own way."""

import ast
import os
import re
from collections.abc import Iterator
from pathlib import Path

PYTEST, ASV = "pytest", "asv"
ASV_NAME = re.compile(r"(time|timeraw|peakmem|mem|track)_.|(Time|Timeraw|PeakMem|Mem|Track)[A-Z_].")
_TEST_FILE = re.compile(r"test_.*|.*_test")
_BENCHMARK_DIR = re.compile(r'^(?:(?!//).)*"benchmark_dir"\s*:\s*"([^"]*)"', re.MULTILINE)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def parsed(path: Path) -> ast.Module | None:
    try:
        return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # importing it will say so
        return None


def _outer(node: ast.AST) -> Iterator[ast.AST]:
    """All but the insides of functions."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _FUNCTIONS):
            yield from _outer(child)


def takes_benchmark(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.arg) and node.arg == "benchmark" for node in ast.walk(tree))


def is_ours(tree: ast.AST) -> bool:
    """Whether it imports steadybench. A test file may well have a `CASES` of its own, to parametrise with."""
    names = (
        [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
    )
    return any(name.partition(".")[0] == "steadybench" for each in names for name in each)


def names_cases(tree: ast.AST) -> bool:
    return any(
        "CASES" in (getattr(node, "id", None), getattr(node, "name", None), getattr(node, "asname", None))
        for node in _outer(tree)
    )


def tool_of(path: Path) -> str | None:
    """None for a file with `CASES`, and for one that shows no sign of either tool."""
    tree = parsed(path)
    if tree is None or (names_cases(tree) and is_ours(tree)):
        return None
    outer = list(_outer(tree))
    functions = [node for node in outer if isinstance(node, _FUNCTIONS)]
    has_tests = any(function.name.startswith("test") for function in functions)
    has_times = has_asv_names(tree)
    if any(takes_benchmark(function.args) for function in functions) and (has_tests or not has_times):
        return PYTEST if has_tests or not names_cases(tree) else None
    is_test_file = bool(_TEST_FILE.fullmatch(path.stem))
    if has_times and not (has_tests and is_test_file):
        return ASV
    has_classes = any(isinstance(node, ast.ClassDef) and node.name.startswith("Test") for node in outer)
    if (has_tests or (has_classes and is_test_file)) and (is_test_file or not names_cases(tree)):
        return PYTEST
    return ASV if any(isinstance(node, ast.ImportFrom) and node.level for node in outer) else None


def has_asv_names(tree: ast.AST) -> bool:
    return any(isinstance(node, _FUNCTIONS) and ASV_NAME.match(node.name) for node in _outer(tree))


def benchmark_dir(folder: Path) -> Path | None:
    """As the folder's asv.conf.json names it. That is JSON with comments."""
    if not (configuration := folder / "asv.conf.json").is_file():
        return None
    named = _BENCHMARK_DIR.search(configuration.read_text(errors="replace"))
    return (folder / (named[1] if named else "benchmarks")).resolve()


def project_of(path: Path) -> Path:
    """The nearest folder above that is a repository, the current folder or the root of a revision's copy."""
    given = {Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
    roots = [Path.cwd(), *[folder for folder in path.parents if folder in given][-1:]]
    return next((each for each in path.parents if each in roots or (each / ".git").exists()), path.parent)
