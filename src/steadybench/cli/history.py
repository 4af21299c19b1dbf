"""Time each commit of a range, and mark the steps in results/history.csv and results/history.png.

Each commit takes turns with a fixed one, and is measured once: a later run measures only what is new. Commits are
timed in temporary copies. Exits 0, with or without steps, and 2 for bad usage or if no commit runs.
"""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path

from steadybench.cli.commit_flags import FILE_HELP, add_shared_arguments
from steadybench.cli.compare import typed
from steadybench.compare.commits.line import commit_named, counted, line_of_range
from steadybench.compare.revisions import repository_of
from steadybench.errors import BenchmarkError
from steadybench.files.atomic import try_writing_in, unwritable
from steadybench.files.settings import integer

BRANCH_COMMITS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=FILE_HELP)
    add("range", metavar="RANGE", help="such as v1.0..HEAD, which times v1.0 too, or a branch")
    add(
        "--last",
        type=typed(integer()),
        metavar="COUNT",
        help=f"only so many of the newest commits (default: all of a range, and {BRANCH_COMMITS} of a branch)",
    )
    add(
        "--anchor", metavar="REV", help="the commit that paces the others (default: as before, or the oldest)"
    )
    add("--retry-failed", action="store_true", help="try again the commits that did not run last time")
    add(
        "--records",
        type=Path,
        default=Path("results"),
        metavar="FOLDER",
        help="the results folder, for the table, the plot and the records (default: %(default)s)",
    )
    add_shared_arguments(parser)


def main(args: argparse.Namespace) -> int:
    from steadybench.cli.commit_jobs import file_of, hide_from_git, jobs_for, say
    from steadybench.compare.commits import timeline
    from steadybench.compare.commits.history import History
    from steadybench.report.tables import write_csv

    if find_spec("ruptures") is None:
        raise BenchmarkError(
            "history finds steps with ruptures, which is not installed. Run `pip install ruptures`; from "
            "Python 3.14 on, that needs a C compiler."
        )
    start, repository = time.monotonic(), repository_of(file_of(args))
    is_capped = args.last is None and ".." not in args.range
    line = line_of_range(repository, args.range, BRANCH_COMMITS if is_capped else args.last)
    anchor = commit_named(repository, args.anchor) if args.anchor else None
    with jobs_for(args, repository, line) as jobs:
        hide_from_git(args.records)
        try:
            try_writing_in(args.records / "records")
        except OSError as error:
            raise unwritable(args.records, error) from error
        jobs.copies.versions.shared = (
            jobs.copies.prefers_one_version() if args.shared is None else args.shared
        )
        history = History(jobs, line, say, args.retry_failed)
        curves = history.run(anchor)
    # Only now, so that bad input gets its message without waiting for matplotlib.
    from steadybench.compare.commits.plot import history_plot
    from steadybench.report import style

    table, plot = args.records / "history.csv", args.records / "history.png"
    write_csv(table, timeline.rows_of(history, curves), timeline.COLUMNS)
    style.save(history_plot(history, curves), plot)
    if is_capped and len(line) > BRANCH_COMMITS and line[0].parents:
        history.notes.append(f"{args.range} has older commits too. --last takes more.")
    fresh = [commit for commit in line if commit in history.fresh]
    closing = [
        f"Measured {counted(fresh)} in {time.monotonic() - start:.0f} s on {jobs.copies.bench.device.name}; "
        f"{len(line) - len(fresh)} came from records.",
        f"Wrote {table} and {plot}.",
    ]
    print(timeline.as_text(history, curves, closing), end="")
    return 0
