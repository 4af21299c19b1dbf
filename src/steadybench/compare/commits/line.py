"""Lines of commits: the oldest first, and each a parent of the next."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from steadybench.compare.revisions import commit_of, git
from steadybench.errors import BenchmarkError
from steadybench.files.terminal import printable, shortened

SHORT_HASH, MAX_SUBJECT_COLUMNS = 8, 72


@dataclass(frozen=True)
class Commit:
    hash: str
    parents: tuple[str, ...] = field(default=(), compare=False)
    date: str = field(default="", compare=False)  # of committing, in ISO 8601
    subject: str = field(default="", compare=False)

    @property
    def short(self) -> str:
        return self.hash[:SHORT_HASH]

    @property
    def title(self) -> str:
        """For a terminal."""
        return f"{self.short} ({shortened(printable(self.subject), MAX_SUBJECT_COLUMNS)})"


class NotRunning(Exception):
    """A commit does not build, load or pass its check, so it has no time."""

    def __init__(self, commit: Commit, cause: str, status: str = "error") -> None:
        super().__init__(cause)
        self.commit, self.cause, self.status = commit, cause, status


def _listed(repository: Path, *arguments: str) -> list[Commit] | None:
    """The newest first."""
    said = git(
        repository, "rev-list", "--encoding=UTF-8", "--format=%x00%H%x00%P%x00%cI%x00%s%x00", *arguments, "--"
    )
    if said is None:
        return None
    fields = os.fsencode(said).decode(errors="replace").split("\0")
    return [
        Commit(fields[at], tuple(fields[at + 1].split()), *fields[at + 2 : at + 4])
        for at in range(1, len(fields), 5)
    ]


def commit_named(repository: Path, revision: str) -> Commit:
    (commit,) = _listed(repository, "--max-count=1", commit_of(repository, revision)) or []
    return commit


def fork_of(repository: Path, one: Commit, other: Commit) -> Commit | None:
    """The newest commit that both descend from, which may be one of them."""
    base = git(repository, "merge-base", one.hash, other.hash)
    return commit_named(repository, base) if base else None


def line_between(repository: Path, ancestor: Commit, last: Commit) -> list[Commit]:
    """With both ends. At a merge it takes the first parent that leads to the ancestor."""
    on_the_way = _listed(repository, "--ancestry-path", f"{ancestor.hash}..{last.hash}") or ()
    known, line = {commit.hash: commit for commit in (ancestor, *on_the_way)}, [last]
    while line[-1] != ancestor:
        line.append(next(known[parent] for parent in line[-1].parents if parent in known))
    return line[::-1]


def merged_branches(repository: Path, before: Commit, merge: Commit) -> list[list[Commit]]:
    """The line of each branch that `merge` brings to its parent `before`, from where that forked."""
    tips = (commit_named(repository, parent) for parent in merge.parents if parent != before.hash)
    return [
        line_between(repository, fork, tip)
        for tip in tips
        if (fork := fork_of(repository, before, tip)) and fork != tip
    ]


def line_of_range(repository: Path, given: str, last: int | None) -> list[Commit]:
    """A range's first parents, at most its `last`, after the commit that the oldest of them started from."""
    limit = [] if last is None else [f"--max-count={last}"]
    commits = _listed(repository, "--first-parent", *limit, "--end-of-options", given)
    if commits is None:
        raise BenchmarkError(
            f"{repository}: git knows no range {given!r}. Give one such as HEAD~15..HEAD that starts no earlier "
            "than the first commit, or a branch; a shallow clone must fetch more."
        )
    if not commits:
        raise BenchmarkError(f"{given}: holds no commit. Give the older end first, as in v1.0..HEAD.")
    if any(newer.parents[:1] != (older.hash,) for newer, older in pairwise(commits)):
        raise BenchmarkError(f"{given}: holds several branches. Give one, as in main..feature.")
    return [*(commit_named(repository, parent) for parent in commits[-1].parents[:1]), *commits[::-1]]


def counted(commits: Sequence[Commit]) -> str:
    return f"{len(commits)} commit{'s' * (len(commits) != 1)}"
