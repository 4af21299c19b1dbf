"""From the flags of `bisect` or `history` to their jobs, and the progress that those show."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from steadybench.cli.compare import with_defaults
from steadybench.cli.compare_flags import is_wanted
from steadybench.cli.compare_live import CLEAR_LINE, workplace
from steadybench.compare.commits.copies import Copies
from steadybench.compare.commits.jobs import Jobs
from steadybench.compare.commits.line import Commit
from steadybench.compare.commits.versions import Versions
from steadybench.compare.points import Comparison
from steadybench.errors import BenchmarkError
from steadybench.files.ignored import ignore_in_git
from steadybench.files.terminal import clipped, printable

KINDS = {".py": "cases", ".hat": "hat"}  # by name alone, since the file may be in commits only


def say(line: str) -> None:
    print(CLEAR_LINE * sys.stderr.isatty() + printable(clipped(line, 300)), file=sys.stderr, flush=True)


def _show_work(text: str) -> None:
    """Until the next line takes its place."""
    if sys.stderr.isatty():
        print(CLEAR_LINE + text, end="", file=sys.stderr, flush=True)


def file_of(args: argparse.Namespace) -> Path:
    file = Path(os.path.realpath(os.path.expanduser(args.file)))
    if file.suffix.lower() not in KINDS or file.is_dir():
        raise BenchmarkError(
            f"{args.file}: is not a .py or .hat file. Give that first, and then the revisions."
        )
    return file


@contextlib.contextmanager
def jobs_for(args: argparse.Namespace, repository: Path, line: Sequence[Commit]) -> Iterator[Jobs]:
    """`args.records` must be set by now."""
    args, file = with_defaults(args), file_of(args)
    versions = Versions(repository, file, line)
    is_wanted(Comparison("", "", {}), args)  # so that a misspelt mode costs no build
    if versions.newest is None and not (args.build and versions.is_inside):
        raise BenchmarkError(
            f"{args.file}: no such file, in the working tree or in these commits. Check the path."
        )
    with workplace(args) as place:
        logs = args.records / "work" / "builds"
        kind = KINDS[file.suffix.lower()]
        copies = Copies(
            versions, kind, place.config, place.bench, place.scratch, args.build, logs, _show_work
        )
        if args.shared and not copies.holds_cases:
            raise BenchmarkError("--same-cases does not apply to a HAT package. Leave it out.")
        try:
            with contextlib.closing(
                Jobs(copies, args.records, args.threshold / 100, lambda row: is_wanted(row, args))
            ) as jobs:
                yield jobs
        finally:
            _show_work("")


def hide_from_git(results: Path) -> None:
    """Only a folder of our own making: one that was there may hold what its owner commits."""
    with contextlib.suppress(OSError):
        results.mkdir(parents=True)
        ignore_in_git(results)
