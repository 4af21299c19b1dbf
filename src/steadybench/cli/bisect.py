"""Name the commit between GOOD and BAD that made a point slower.

Commits are timed in temporary copies, so the working tree is left alone. Exits 0 with an answer, which may be
that nothing got slower or that several commits share the blame; 1 if it stays open; and 2 for bad usage.
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from steadybench.cli.commit_flags import FILE_HELP, add_shared_arguments
from steadybench.cli.compare import STDOUT, typed
from steadybench.compare.commits.line import Commit, commit_named, fork_of, line_between
from steadybench.compare.revisions import git, repository_of
from steadybench.errors import BenchmarkError
from steadybench.files.atomic import try_writing_in, unwritable, write_atomically
from steadybench.files.settings import positive_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=FILE_HELP)
    add("good", metavar="GOOD", help="a revision from before the slowdown")
    add("bad", metavar="BAD", help="a later one that has it")
    add(
        "--json",
        metavar="FILE",
        help="write an object with `commit`; `-` replaces the text on standard output",
    )
    add(
        "--budget",
        type=typed(positive_number),
        metavar="SECONDS",
        help="for timing, without builds (default: 150, or what 120 pairs take if that is more)",
    )
    add(
        "--records",
        type=Path,
        metavar="FOLDER",
        help="the results folder that keeps the records and the builds' logs (default: .git/steadybench)",
    )
    add_shared_arguments(parser)


def _line(repository: Path, args: argparse.Namespace) -> tuple[Sequence[Commit], list[str]]:
    """With a note if it does not start at GOOD."""
    good, bad = (commit_named(repository, name) for name in (args.good, args.bad))
    fork = fork_of(repository, good, bad)
    if good == bad:
        raise BenchmarkError(f"{args.good} and {args.bad} are the same commit. Give an earlier one as GOOD.")
    if fork is None:
        raise BenchmarkError(
            f"{args.good} and {args.bad} have no commit in common. Check them; a shallow clone must fetch more."
        )
    if fork == bad:
        raise BenchmarkError(
            f"BAD ({args.bad}) is older than GOOD ({args.good}). Swap them. To find what made the code faster, "
            f"run `steadybench history` on {args.bad}..{args.good}."
        )
    note = (
        f"{args.good} is not an ancestor of {args.bad}, so GOOD is {fork.short}, where their branches part."
    )
    return line_between(repository, fork, bad), [note] * (fork != good)


def _require_writable(path: Path) -> None:
    if path.is_dir():
        raise BenchmarkError(f"{path}: is a folder. Give the name of a file to write.")
    try:
        if not path.exists():
            try_writing_in(path.parent)
    except OSError as error:
        raise unwritable(path, error) from error


def main(args: argparse.Namespace) -> int:
    from steadybench.cli.commit_jobs import file_of, hide_from_git, jobs_for, say
    from steadybench.compare.commits import blame
    from steadybench.compare.commits.bisection import HIDDEN, UNDECIDED, Bisection

    start, repository = time.monotonic(), repository_of(file_of(args))
    line, notes = _line(repository, args)
    if args.json and args.json != STDOUT:
        _require_writable(Path(args.json))
    args.records = (
        args.records or repository / str(git(repository, "rev-parse", "--git-common-dir")) / "steadybench"
    )
    with jobs_for(args, repository, line) as jobs:
        hide_from_git(args.records)
        finding = Bisection(jobs, args.budget, args.shared, say).run(line)
    finding.notes[:0] = notes
    file = jobs.copies.versions.place
    closing = (
        f"Took {time.monotonic() - start:.0f} s and {jobs.pairs} pairs on {jobs.copies.bench.device.name}, "
        f"with a threshold of {args.threshold:g}%. Intervals are for 95% confidence."
    )
    as_json = blame.as_json(finding, file)
    print(as_json if args.json == STDOUT else blame.as_text(finding, file, jobs.threshold, closing), end="")
    if args.json and args.json != STDOUT:
        write_atomically(Path(args.json), as_json)
    return int(finding.outcome in (HIDDEN, UNDECIDED))
