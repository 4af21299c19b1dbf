"""A point's key: the hash of all that decides its result."""

import ast
import json
import subprocess
from pathlib import Path
from typing import Any

from steadybench.files.bundle import PACKAGE, launch_command
from steadybench.files.hashing import FileMemo, digest
from steadybench.measure.devices import Device
from steadybench.measure.environment import software
from steadybench.measure.suite import Subject

WORKER = "steadybench.measure.worker"
# Sources that a module may read from its own folder.
COMPANION_SUFFIXES = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp")


def module_file(name: str) -> Path | None:
    """Found without importing anything. None outside this package."""
    root, *parts = name.partition(":")[0].split(".")
    if root != "steadybench" or not parts:
        return None
    base = PACKAGE.joinpath(*parts)
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)


def python_outline(path: Path) -> list[Any]:
    """[hash of the code without comments, layout or docstrings, the modules that it imports]."""
    tree = ast.parse(path.read_bytes())
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else ()
            module = ".".join([*parent, *filter(None, [node.module])])
            members = [f"{module}.{alias.name}" for alias in node.names]
            names |= {member if module_file(member) else module for member in members}
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return [digest(ast.dump(tree)), sorted(filter(module_file, names))]


class Keys:
    def __init__(self, hashes: FileMemo) -> None:
        self._hashes = hashes
        self._code: dict[tuple[str, ...], str] = {}
        self._software: dict[tuple[str | None, tuple[str, ...]], Any] = {}

    def code_files(self, *roots: str) -> list[Path]:
        """The modules `roots`, all that they import from this package, and the native sources beside those."""
        found: set[Path] = set()
        waiting = list(roots)
        while waiting:
            path = module_file(waiting.pop())
            if path is not None and path not in found:
                found.add(path)
                waiting += self._hashes.get(path, python_outline)[1]
        folders = {path.parent for path in found}
        return sorted(
            found
            | {path for folder in folders for path in folder.iterdir() if path.suffix in COMPANION_SUFFIXES}
        )

    def code(self, *roots: str) -> str:
        if roots not in self._code:
            self._code[roots] = digest(
                [
                    self._hashes.get(path, python_outline)[0]
                    if path.suffix == ".py"
                    else self._hashes.get(path)
                    for path in self.code_files(*roots)
                ]
            )
        return self._code[roots]

    def software(self, subject: Subject) -> Any:
        where = (subject.python, subject.libraries)
        if where not in self._software:
            found = software(subject.libraries) if subject.python is None else _foreign_software(subject)
            # Python's patch releases differ between machines that are otherwise set up alike.
            self._software[where] = found and found | {"python": found["python"].split(".")[:2]}
        return self._software[where]

    def of(self, subject: Subject, device: Device) -> list[str]:
        """One key for each of the subject's points."""
        shared = digest(
            [
                *(subject.suite, subject.identity, subject.environment, subject.profile, device.identity()),
                *(self.code(subject.builder, subject.runner, WORKER), self.software(subject)),
            ]
        )
        return [digest([shared, point.case, point.params, point.mode]) for point in subject.points]


def _foreign_software(subject: Subject) -> Any:
    """None if the interpreter does not work; its job then says why."""
    command = [*launch_command("steadybench.measure.environment", subject.python), *subject.libraries]
    try:
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None
