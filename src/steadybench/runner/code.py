"""Hashes of code, found without importing it."""

import ast
import contextlib
import functools
import hashlib
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from steadybench import _HOMES
from steadybench.errors import BenchmarkError
from steadybench.files.atomic import replacing
from steadybench.files.bundle import PACKAGE
from steadybench.files.hashing import FileMemo, digest, file_digest
from steadybench.plugin.registry import is_own, modules_beside
from steadybench.toolchain.build import cache_folder

# Sources that a module may read from its own folder.
COMPANION_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".html", ".css", ".js")
# Our modules that read settings, plan or store, and so cannot change a time.
_UNTIMED = re.compile(
    r"steadybench\.(errors|files|records|report|plugin\.(kinds|registry)|\w+\.(suite|settings))\b"
)
# In our own code, words with a space between them are a message, unless they have a sign of code or their module
# sets this name. A plug-in's sentence may be a prompt, so there only what is raised or printed is a message.
_PROSE = re.compile(r"(?!.*[#*=<>\\]).*[a-z`X][,:;]? [A-Za-z`({].*")
_VERBATIM = "STRINGS_ARE_CODE"


def module_file(name: str) -> Path | None:
    """None outside this package."""
    root, *parts = name.partition(":")[0].split(".")
    if root != "steadybench" or not parts:
        return None
    home = next((home for home, names in _HOMES.items() if parts[0] in names), None)
    base = PACKAGE.joinpath(*(home.split(".") if home else parts))
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)


class _WithoutMessages(ast.NodeTransformer):
    def __init__(self, has_prose: bool) -> None:
        self._has_prose, self._speaking = has_prose, False

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):  # a docstring
            return None
        if isinstance(node, ast.JoinedStr) or (
            isinstance(node, ast.Constant) and isinstance(node.value, str)
        ):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(str(part.value) if isinstance(part, ast.Constant) else "X" for part in parts)
            return (
                ast.Constant("") if self._speaking or (self._has_prose and _PROSE.fullmatch(text)) else node
            )
        if isinstance(node, ast.Assert):
            node.msg = None
        before = self._speaking
        self._speaking |= isinstance(node, ast.Raise) or _only_prints(node)
        self.generic_visit(node)
        self._speaking = before
        return node


def _only_prints(node: ast.AST) -> bool:
    """Not if its text is worked out by a call, which may take time."""
    calls = (
        [each.func for each in ast.walk(node) if isinstance(each, ast.Call)]
        if isinstance(node, ast.Call)
        else []
    )
    return len(calls) == 1 and getattr(calls[0], "id", getattr(calls[0], "attr", None)) in ("print", "warn")


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Far fewer than its nodes."""
    for name in ("body", "orelse", "handlers", "finalbody", "cases"):
        for child in getattr(node, name, ()):
            yield child
            yield from _statements(child)


def _parsed(source: bytes, package: Sequence[str]) -> list[Any]:
    """[the hash, [module, member] for each import]. `package` is empty unless the code is ours."""
    tree, imports = ast.parse(source), []
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            imports += [[alias.name, alias.name] for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join([*parent, *filter(None, [node.module])])
            imports += [[module, f"{module}.{alias.name}"] for alias in node.names]
    has_prose = bool(package) and f"\n{_VERBATIM}".encode() not in source
    return [digest(ast.dump(_WithoutMessages(has_prose).visit(tree))), imports]


@functools.cache
def _method() -> str:
    """Changes with the way in which an outline is made."""
    return f"outline-{digest([file_digest(Path(__file__)), sys.version_info[:2]])}"


def _parsed_once(source: bytes, package: Sequence[str]) -> list[Any]:
    """Parsing our own code takes seconds, which every comparison and new results folder would spend again."""
    stored = cache_folder() / "outlines" / digest([_method(), hashlib.sha256(source).hexdigest(), package])
    with contextlib.suppress(OSError, ValueError):
        return json.loads(stored.read_bytes())
    found = _parsed(source, package)
    with contextlib.suppress(BenchmarkError), replacing(stored) as temporary:
        temporary.write_text(json.dumps(found))
    return found


def python_outline(path: Path) -> list[Any]:
    """[hash of the code without comments, layout or messages, the modules that it imports]."""
    own = path.is_relative_to(PACKAGE)
    code, imports = _parsed_once(
        path.read_bytes(), path.relative_to(PACKAGE.parent).parts[:-1] if own else ()
    )
    names = {member if module_file(member) else module for module, member in imports}
    return [code, sorted(filter(module_file if own else None, names))]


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
        self._outliner = lambda path: python_outline(path)
        self._outliner.__name__ = _method()  # under which it is remembered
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
