"""Which version of the file of cases times each commit.

One version for all keeps an edit to the benchmark from passing for a change in speed. But it would hide every change
to code that the file itself holds.
"""

import ast
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from steadybench.compare.commits.line import Commit
from steadybench.compare.revisions import git

MODULE_SUFFIXES = (".py", ".pyx")
LOADERS = ("ctypes", "cffi", "subprocess")  # by which a file uses what a build made, without importing it


@dataclass
class Versions:
    """A version is named as git names that content."""

    repository: Path
    file: Path  # in the working tree, where it need not exist
    line: Sequence[Commit]
    shared: bool = False  # whether `newest` times every commit
    _committed: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._look_up(["HEAD", *(commit.hash for commit in self.line)])
        self._working = git(self.repository, "hash-object", "--", str(self.file))
        self._working_content = self.file.read_bytes() if self._working else b""  # it may be edited meanwhile
        self._versions = list(filter(None, map(self.own, self.line)))

    @property
    def place(self) -> str:
        """From the top of the repository, if it lies in that."""
        return (self.file.relative_to(self.repository) if self.is_inside else self.file).as_posix()

    @property
    def is_inside(self) -> bool:
        return self.file.is_relative_to(self.repository)

    def _look_up(self, revisions: Sequence[str]) -> None:
        asked = "".join(f"{revision}:{self.place}\n" for revision in revisions)
        said = git(self.repository, "cat-file", "--batch-check=%(objecttype) %(objectname)", given=asked)
        self._committed |= dict.fromkeys(revisions)
        for revision, answer in zip(revisions, (said or "").split("\n"), strict=False):
            if answer.startswith("blob "):
                self._committed[revision] = answer.split()[1]

    def own(self, commit: Commit) -> str | None:
        if commit.hash not in self._committed:
            self._look_up([commit.hash])
        return self._committed[commit.hash]

    @property
    def is_uncommitted(self) -> bool:
        return self._working not in (None, self._committed["HEAD"])

    @property
    def newest(self) -> str | None:
        return self._working if self.is_uncommitted or not self._versions else self._versions[-1]

    @property
    def newest_name(self) -> str:
        if self.is_uncommitted or not self._versions:
            return "the working tree's"
        return f"{next(commit for commit in self.line[::-1] if self.own(commit)).short}'s"

    @property
    def are_several(self) -> bool:
        return len({*self._versions, self.newest}) > 1

    def used_by(self, commit: Commit) -> str | None:
        """A commit that has none takes the oldest, so that adding the file changes nothing."""
        if self.shared:
            return self.newest
        return self.own(commit) or next(iter(self._versions), self._working)

    def differ(self, a: Commit, b: Commit) -> bool:
        return self.used_by(a) != self.used_by(b)

    def content(self, version: str) -> bytes:
        if version == self._working:
            return self._working_content
        return os.fsencode(f"{git(self.repository, 'cat-file', 'blob', version)}\n")

    def uses_the_project(self, is_built: bool) -> bool:
        """Whether the newest version reaches for other code of the repository, which is then the code under test."""
        try:
            nodes = list(ast.walk(ast.parse(self.content(self.newest or ""))))
        except (SyntaxError, ValueError):
            return False
        names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module}
        if any(isinstance(node, ast.ImportFrom) and node.level for node in nodes):
            return True
        tops = {name.partition(".")[0] for name in names}
        if is_built and any(top in LOADERS or not (top in sys.modules or find_spec(top)) for top in tops):
            return True
        return not tops.isdisjoint(self._top_level_modules())

    def _top_level_modules(self) -> set[str]:
        """A package's own `numpy.py` is not what `import numpy` finds, unless it lies beside the file."""
        listed = git(self.repository, "ls-tree", "-r", "-z", "--name-only", self.line[-1].hash) or ""
        paths = {PurePosixPath(path) for path in listed.split("\0") if path.endswith(MODULE_SUFFIXES)}
        file = PurePosixPath(self.place)
        packages = {path.parent for path in paths if path.name == "__init__.py"} - {
            file.parent,
            PurePosixPath(),
        }
        return {
            part.name
            for path in paths - {file}
            for part in (path.with_suffix(""), *path.parents)
            if part.parent not in packages
        }
