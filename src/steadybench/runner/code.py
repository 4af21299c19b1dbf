"""Hashes of code, found without importing it."""

import ast
import re
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from steadybench.files.bundle import PACKAGE
from steadybench.files.hashing import FileMemo, digest
from steadybench.plugin.registry import is_own, modules_beside

# Sources that a module may read from its own folder.
COMPANION_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".html", ".css", ".js")
# Our modules that read settings, plan or store, and so cannot change a time.
_UNTIMED = re.compile(
    r"steadybench\.(errors|files|records|report|plugin\.(kinds|registry)|\w+\.(suite|settings))\b"
)
_SPEAKING_CALLS = ("print", "warn")
_SMALL_WORDS = {"the", "a", "an", "is", "are", "of", "to", "not", "no", "be", "it", "this", "for", "in", "or"}


def module_file(name: str) -> Path | None:
    """None outside this package."""
    root, *parts = name.partition(":")[0].split(".")
    if root != "steadybench" or not parts:
        return None
    base = PACKAGE.joinpath(*parts)
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)


def _is_prose(text: str) -> bool:
    """Our own strings are names, code to compile, or sentences. A plug-in's sentence may be a prompt."""
    words = text.lower().split()
    return not re.search(r"[\n{}=#*<\\]", text) and len(words) > (
        1 if _SMALL_WORDS.intersection(words) else 3
    )


class _WithoutMessages(ast.NodeTransformer):
    """Blanks docstrings, and the text in what is raised or printed."""

    def __init__(self, own: bool) -> None:
        self._own, self._speaking = own, False

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return None
        if isinstance(node, ast.JoinedStr | ast.Constant):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            texts = [part.value if isinstance(part, ast.Constant) else "X" for part in parts]
            if all(isinstance(text, str) for text in texts):
                spoken = self._speaking or (self._own and _is_prose("".join(map(str, texts))))
                return ast.Constant("") if spoken else node
        if isinstance(node, ast.Assert):
            node.msg = None
        called = isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", None))
        before, self._speaking = (
            self._speaking,
            self._speaking or isinstance(node, ast.Raise) or called in _SPEAKING_CALLS,
        )
        self.generic_visit(node)
        self._speaking = before
        return node


def python_outline(path: Path) -> list[Any]:
    """[hash of the code without comments, layout or messages, the modules that it imports]."""
    tree, own = ast.parse(path.read_bytes()), path.is_relative_to(PACKAGE)
    package = path.relative_to(PACKAGE.parent).parts[:-1] if own else ()
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join([*parent, *filter(None, [node.module])])
            members = [f"{module}.{alias.name}" for alias in node.names]
            names |= {member if module_file(member) else module for member in members}
    imported = filter(module_file if own else None, names)
    return [digest(ast.dump(_WithoutMessages(own).visit(tree))), sorted(imported)]


def _location(top: str) -> list[Path]:
    """The folders or the file of a top-level module."""
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place) for place in places if place and Path(place).exists()]


class Code:
    def __init__(self, hashes: FileMemo) -> None:
        self._hashes = hashes
        # Remembered under a name that changes with the way in which an outline is made.
        self._outliner = lambda path: python_outline(path)
        self._outliner.__name__ = f"outline-{digest([hashes.get(Path(__file__)), sys.version_info[:2]])}"
        self._known: dict[tuple[Any, ...], dict[str, str]] = {}

    def _outline(self, path: Path) -> list[Any]:
        try:
            return (
                self._hashes.get(path, self._outliner)
                if path.suffix == ".py"
                else [self._hashes.get(path), []]
            )
        except (SyntaxError, ValueError):  # importing it will say so
            return [self._hashes.get(path), []]

    def _files(self, roots: Iterable[str], timed: bool) -> dict[str, set[Path]]:
        """By package. Of ours, `roots` and what they import; of a plug-in, every file, as it may load any."""
        found: dict[str, set[Path]] = {"steadybench": set()}
        waiting = list(filter(None, roots))
        while waiting:
            name = waiting.pop()
            top, path = re.split("[.:]", name)[0], module_file(name)
            if path and path not in found[top] and not (timed and _UNTIMED.match(name)):
                found[top].add(path)
                waiting += self._outline(path)[1]
            elif top not in found:
                places = _location(top)
                files = (
                    file for place in places for file in (place.rglob("*") if place.is_dir() else [place])
                )
                found[top] = {file for file in files if file.is_file() and not _is_litter(file)}
                imported = {name for file in found[top] for name in self._outline(file)[1] if name}
                # In a project's own folder, a neighbour that it imports is its code too.
                folders = {place.parent for place in places if not place.parent.name.endswith("-packages")}
                for other in imported:
                    near = folders.intersection(place.parent for place in _location(other.partition(".")[0]))
                    waiting += [other] if is_own(other) or near else []
                waiting += modules_beside(top)
        folders = {path.parent for path in found["steadybench"]}
        beside = (path for folder in folders for path in folder.iterdir())
        found["steadybench"] |= {path for path in beside if path.suffix in COMPANION_SUFFIXES}
        return found

    def hashes(self, *roots: str, timed: bool = True) -> dict[str, str]:
        """One for each package. If `timed`, only of what can change a time; otherwise of every byte."""
        if (roots, timed) not in self._known:
            self._known[roots, timed] = {
                package: digest(
                    [self._outline(path)[0] if timed else self._hashes.get(path) for path in sorted(files)]
                )
                for package, files in sorted(self._files(roots, timed).items())
            }
        return self._known[roots, timed]


def _is_litter(file: Path) -> bool:
    return file.name.startswith(".") or file.name.endswith("~") or "__pycache__" in file.parts
