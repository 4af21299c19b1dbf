"""Each commit in a temporary folder of its own: checked out, built and listed when it is first needed."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from steadybench.compare.commits.line import Commit, NotRunning
from steadybench.compare.commits.versions import Versions
from steadybench.compare.revisions import BuildFailure, Tree
from steadybench.compare.sides import SUITES, Side, suites_of, whole_failure
from steadybench.errors import BenchmarkError
from steadybench.measure.suite import Json, Subject
from steadybench.runner.crew import Bench

MAX_COPIES = 32  # a long history must not fill the disk


@dataclass
class _Copy:
    side: Side
    own: bytes | None  # the file of cases as the commit, or its build, gave it
    listed: dict[str | None, list[Subject]] = field(default_factory=dict)  # by the version of that file


@dataclass
class Copies:
    versions: Versions
    kind: str
    config: Json
    bench: Bench
    scratch: Path
    build: str | None
    logs: Path  # the folder for the builds' output
    on_work: Callable[[str], None]
    _copies: dict[Commit, _Copy] = field(default_factory=dict)  # the last used is last
    _unbuilt: dict[Commit, NotRunning] = field(default_factory=dict)

    @property
    def holds_cases(self) -> bool:
        """As against describing a binary, which no other version of the file would fit."""
        return bool((target := SUITES[self.kind].target) and target.listing)

    @property
    def is_cold(self) -> bool:
        return self.kind in self.config["cold_l2"]

    def prefers_one_version(self) -> bool:
        versions = self.versions
        return self.holds_cases and versions.are_several and versions.uses_the_project(bool(self.build))

    def folder(self, commit: Commit) -> Path:
        """All are equally long, since a path's length moves what a process keeps in memory."""
        return self.scratch / commit.hash[:16] / "tree"

    def subjects(self, commit: Commit) -> Sequence[Subject]:
        """Raises NotRunning."""
        if commit in self._unbuilt:
            raise self._unbuilt[commit]
        copy = self._copies.pop(commit) if commit in self._copies else self._made(commit)
        self._copies[commit] = copy
        if len(self._copies) > MAX_COPIES:
            shutil.rmtree(self._copies.pop(next(iter(self._copies))).side.scratch, ignore_errors=True)
        version = self.versions.used_by(commit)
        self._place_cases(commit, copy, version)
        if version not in copy.listed:
            self.on_work(f"loading {commit.short}")
            try:
                found = copy.side.subjects(self.bench, suites_of(self.kind))
            except BenchmarkError as error:
                raise NotRunning(commit, self.plain(str(error))) from error
            copy.listed[version] = [
                each.with_cold_l2(self.bench.device) if self.is_cold else each for each in found
            ]
        if failure := whole_failure(copy.listed[version]):
            raise NotRunning(commit, self.plain(failure[1]), failure[0])
        return copy.listed[version]

    def plain(self, message: str) -> str:
        """Without the folders of the copies, which will be gone when it is read."""
        for commit in self._copies:
            message = message.replace(f"{self.folder(commit)}/", "")
        return message

    def _made(self, commit: Commit) -> _Copy:
        repository, folder = self.versions.repository, self.folder(commit)
        folder.parent.mkdir()
        if self.build:
            self.on_work(f"building {commit.short}")
            try:
                tree = Tree.built(
                    repository, commit.hash, folder, self.build, self.logs / f"{commit.short}.log"
                )
            except BuildFailure as failure:
                shutil.rmtree(folder.parent, ignore_errors=True)
                self._unbuilt[commit] = NotRunning(commit, str(failure))
                raise self._unbuilt[commit] from failure
        else:
            tree = Tree.checked_out(repository, commit.hash, folder)
        side = Side(str(self.versions.file), self.kind, self.config, folder.parent, tree=tree)
        own = folder / self.versions.place
        return _Copy(side, own.read_bytes() if self.versions.is_inside and own.is_file() else None)

    def _place_cases(self, commit: Commit, copy: _Copy, version: str | None) -> None:
        if not self.versions.is_inside:
            return
        place, content = self.versions.place, copy.own
        if self.holds_cases and version and (content is None or self.versions.shared):
            content = self.versions.content(version)
        if content is None:
            raise NotRunning(
                commit, f"it has no {place}" + (", and its build makes none" if self.build else "")
            )
        path = self.folder(commit) / place
        if path.is_file() and path.read_bytes() == content:
            return
        if not path.parent.resolve().is_relative_to(self.folder(commit)):
            raise NotRunning(commit, f"a link leads from its {place} out of the repository")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # it may be a link
            path.write_bytes(content)
        except OSError as error:
            raise NotRunning(commit, f"{place} cannot be put in its copy ({error.strerror})") from error
