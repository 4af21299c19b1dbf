"""A git revision as a folder, and how a worker is made to run that folder's code."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import unwritable
from steadybench.files.bundle import is_local
from steadybench.files.ignored import ignore_in_git
from steadybench.files.terminal import clipped, printable
from steadybench.measure.family import Family
from steadybench.measure.lock import machine_lock
from steadybench.measure.remote import how_it_ended

WORKING_TREE = "."
OWN_PACKAGE = Path("src/steadybench")
PACKAGE_HOMES = ("python", "lib")  # where projects keep their packages, if not in src/ or at the top
SUBMODULE_MODE = "160000"
GIT_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
LOG_TAIL_BYTES = 1 << 14


class BuildFailure(BenchmarkError):
    """A revision's own fault, or else the command's."""


def git(
    folder: Path, *arguments: str, environment: Mapping[str, str] | None = None, given: str = ""
) -> str | None:
    """Its output, or None if it fails. With an `environment`, a failure is an error."""
    if shutil.which("git") is None:
        raise BenchmarkError("revisions need git, which is not on the PATH. Install it.")
    command = ["git", "-C", str(folder), "-c", "core.splitIndex=false", *arguments]
    variables = {**os.environ, **(environment or {})}
    done = subprocess.run(command, input=os.fsencode(given), capture_output=True, env=variables)
    if done.returncode and environment:
        raise BenchmarkError(f"{folder}: git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def commit_of(repository: Path, revision: str) -> str:
    commit = git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if commit is None or not commit.isalnum():
        raise BenchmarkError(
            f"{repository}: git knows no revision {revision!r}. Check the name; a shallow clone must fetch it."
        )
    return commit


def _write_files(repository: Path, commit: str, folder: Path, index: Path) -> None:
    """Through an index of its own, so that the repository is only read."""
    own = {"GIT_INDEX_FILE": str(index)}
    index.unlink(missing_ok=True)
    git(repository, "read-tree", "--no-sparse-checkout", commit, environment=own)
    git(repository, "checkout-index", "--all", f"--prefix={folder}/", environment=own)
    for entry in (git(repository, "ls-files", "--stage", "-z", environment=own) or "").split("\0"):
        if entry.startswith(SUBMODULE_MODE):
            module, pinned = entry.partition("\t")[2], entry.split()[1]
            if (repository / module / ".git").exists() and git(repository / module, "cat-file", "-t", pinned):
                _write_files(repository / module, pinned, folder / module, index)


def _copy_working_files(repository: Path, folder: Path) -> None:
    """Those that git does not ignore, and so none that an earlier build left."""
    listed = git(repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or ""
    for name in set(filter(None, listed.split("\0"))):
        source, copy = repository / name, folder / name
        if source.is_symlink() or source.is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, copy, follow_symlinks=False)
        elif (source / ".git").exists():
            _copy_working_files(source, copy)


def repository_of(subject: Path) -> Path:
    """The one that holds the subject, or else the current folder's."""
    for folder in (subject.resolve() if subject.is_dir() else subject.resolve().parent, Path.cwd()):
        if root := git(folder, "rev-parse", "--show-toplevel"):
            return Path(root).resolve()
    raise BenchmarkError(
        f"{subject}: neither it nor the current folder is in a git repository. Run from one."
    )


def _run_in(folder: Path, command: str, variables: Mapping[str, str], output: IO[bytes]) -> int:
    """Nothing that it started is left to run beside a timing. Nor can a hook's variables lead it to the repository."""
    environment = {name: value for name, value in os.environ.items() if name not in GIT_PLACES}
    process = subprocess.Popen(
        command,
        shell=True,
        cwd=folder,
        env={**environment, **variables},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        process_group=0,
    )
    family = Family(process.pid)
    try:
        return process.wait()
    finally:
        family.end(is_reaped=process.returncode is not None)
        process.wait()


@dataclass(frozen=True)
class Tree:
    """The files of one revision of `repository`, in `folder`."""

    repository: Path
    folder: Path

    @staticmethod
    def checked_out(repository: Path, revision: str, folder: Path) -> "Tree":
        if revision == WORKING_TREE:
            return Tree(repository, repository)
        commit = commit_of(repository, revision)
        folder.mkdir()
        _write_files(repository, commit, folder, Path(f"{folder}.index"))
        return Tree(repository, folder)

    @staticmethod
    def built(repository: Path, revision: str, folder: Path, command: str, log: Path) -> "Tree":
        """A copy, of the working tree too, in whose top folder a shell has run `command`.

        The folder of the `log` must be for such logs alone.
        """
        if revision == WORKING_TREE:
            folder.mkdir()
            _copy_working_files(repository, folder)
        else:
            Tree.checked_out(repository, revision, folder)
        tree = Tree(repository, folder)
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            ignore_in_git(log.parent)
            output = log.open("w+b")
        except OSError as error:
            raise unwritable(log, error) from error
        with output, machine_lock(timed=False):
            code = _run_in(folder, command, {"PYTHONPATH": tree.search_path()}, output)
            output.seek(max(0, output.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            lines = output.read().decode(errors="replace").strip().splitlines() or ["no output"]
        if code:
            said = next((line for line in lines if "error" in line.lower()), lines[-1]).strip()
            raise BuildFailure(f"the build {how_it_ended(code)} ({clipped(printable(said), 200)}). See {log}")
        return tree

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
        homes = [home for name in PACKAGE_HOMES if any((home := self.folder / name).glob("*/__init__.py"))]
        homes = [home for home in homes if not (home / "__init__.py").exists()]
        folders = [
            folder
            for folder in (*own, self.folder / "src", self.folder, *homes)
            if folder and folder.is_dir()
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
