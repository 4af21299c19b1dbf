"""A git revision as a folder, and how a worker is made to run that folder's code."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import is_local

WORKING_TREE = "."
OWN_PACKAGE = Path("src/steadybench")


def _git(folder: Path, *arguments: str, environment: Mapping[str, str] | None = None) -> str | None:
    """Its output, or None if it fails. With an `environment`, a failure is an error."""
    if shutil.which("git") is None:
        raise BenchmarkError("--revisions needs git, which is not on the PATH. Install it.")
    command = ["git", "-C", str(folder), *arguments]
    done = subprocess.run(command, capture_output=True, env={**os.environ, **(environment or {})})
    if done.returncode and environment:
        raise BenchmarkError(f"{folder}: git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def repository_of(subject: Path) -> Path:
    """The one that holds the subject, or else the current folder's."""
    for folder in (subject.resolve() if subject.is_dir() else subject.resolve().parent, Path.cwd()):
        if root := _git(folder, "rev-parse", "--show-toplevel"):
            return Path(root).resolve()
    raise BenchmarkError(
        f"{subject}: neither it nor the current folder is in a git repository. Run from one."
    )


@dataclass(frozen=True)
class Tree:
    """The files of one revision of `repository`, in `folder`."""

    repository: Path
    folder: Path

    @staticmethod
    def checked_out(repository: Path, revision: str, folder: Path) -> "Tree":
        """Through an index of its own, so that the repository is only read."""
        if revision == WORKING_TREE:
            return Tree(repository, repository)
        commit = _git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        if commit is None:
            raise BenchmarkError(
                f"{repository}: git knows no revision {revision!r}. Check the name; a shallow clone must fetch it."
            )
        index = {"GIT_INDEX_FILE": f"{folder}.index"}
        folder.mkdir()
        _git(repository, "read-tree", "--no-sparse-checkout", commit, environment=index)
        _git(repository, "checkout-index", "--all", f"--prefix={folder}/", environment=index)
        return Tree(repository, folder)

    @property
    def is_steadybench(self) -> bool:
        return (self.repository / OWN_PACKAGE / "launch.py").is_file()

    def counterpart(self, path: Path) -> Path | None:
        """Where `path` of the working tree would be in this revision; None for a path outside the repository."""
        path = path.resolve()
        return (
            self.folder / path.relative_to(self.repository) if path.is_relative_to(self.repository) else None
        )

    def search_path(self) -> str:
        """PYTHONPATH with this revision ahead of an installed or editable copy of the project."""
        given = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        own = [
            self.counterpart(Path(entry)) for entry in (*given, *sys.path) if entry and is_local(Path(entry))
        ]
        folders = [
            folder for folder in (*own, self.folder / "src", self.folder) if folder and folder.is_dir()
        ]
        outside = [entry for entry in given if not (is_local(Path(entry)) and self.counterpart(Path(entry)))]
        return os.pathsep.join(dict.fromkeys([*map(str, folders), *outside]))

    def moved_requests(self) -> dict[str, str]:
        """Release 0.1.0's workers answer these from one module."""
        if not (self.folder / OWN_PACKAGE / "compare" / "turns.py").is_file():
            return {}
        homes = {
            "measure.turns": ("get_ready", "warm", "take_turn"),
            "cases.survey": ("list_cases",),
            "measure.worker": ("require_no_import_from",),
        }
        return {
            f"steadybench.{home}:{name}": f"steadybench.compare.turns:{name}"
            for home in homes
            for name in homes[home]
        }

    def own_launcher(self, python: str, script: Path) -> str:
        """In steadybench's own repository: stands in for `python -P launch.py`, with the revision's launch.py."""
        package = self.folder / OWN_PACKAGE
        if not (package / "cli" / "compare.py").is_file():
            raise BenchmarkError("--revisions: one of them has no `steadybench compare`. Choose a later one.")
        script.write_text(
            f'#!/bin/sh\nshift 2\nexec {shlex.join([python, "-P", str(package / "launch.py")])} "$@"\n'
        )
        script.chmod(0o700)
        return str(script)
