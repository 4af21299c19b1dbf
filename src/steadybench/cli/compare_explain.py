"""The flags of `steadybench compare` that ask why, and what they add to its answer."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from steadybench.errors import BenchmarkError, warn
from steadybench.files.atomic import write_atomically
from steadybench.files.ignored import ignore_in_git

if TYPE_CHECKING:
    from steadybench.compare.points import Match
    from steadybench.compare.render import Answer
    from steadybench.runner.crew import Bench

FLAME_GRAPH = Path("explain", "flamegraph.svg")  # in the results folder


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("why").add_argument
    add(
        "--explain",
        action="store_true",
        help="then profile both sides, and list the functions, layers and ops whose time changed most",
    )
    add(
        "--flamegraph",
        type=Path,
        metavar="FILE",
        help=f"--explain, with its differential flame graph here (default: results/{FLAME_GRAPH})",
    )


def _is_asked(args: argparse.Namespace) -> bool:
    return bool(args.explain or args.flamegraph)


def check_explain_flags(args: argparse.Namespace, sides: int) -> None:
    """Before anything is timed."""
    if _is_asked(args) and sides > 2:
        raise BenchmarkError("--explain is for two sides. Rank them first, then give it two of them.")
    if args.flamegraph and (args.flamegraph.suffix.lower() != ".svg" or args.flamegraph.is_dir()):
        raise BenchmarkError(
            f"{args.flamegraph}: a flame graph is an SVG file. Give a name that ends in .svg."
        )


def _written(args: argparse.Namespace, svg: str | None) -> Path | None:
    """A graph that cannot be written must not cost the verdict. An earlier one must not pass for this one's."""
    path = args.flamegraph or args.records / FLAME_GRAPH
    try:
        if svg:
            write_atomically(path, svg)
        elif not args.flamegraph:
            path.unlink(missing_ok=True)
    except (BenchmarkError, OSError) as error:
        warn(f"no flame graph was written: {error}")
        return None
    if svg and not args.flamegraph:
        ignore_in_git(path.parent)
    return path if svg else None


def explained(
    args: argparse.Namespace, answer: "Answer", bench: "Bench | None" = None, matches: "Sequence[Match]" = ()
) -> "Answer":
    """Without a `bench`, the sides are stored results."""
    if not _is_asked(args):
        return answer
    from steadybench.compare.explained import explain_rows
    from steadybench.compare.render_explained import flame_graph, sequel

    if bench and sys.stderr.isatty():
        print("Profiling both sides.", file=sys.stderr)
    found = explain_rows(bench, matches, answer.rows, args.budget) if bench else {}
    cause = "no point has a ratio" if bench else "stored results hold no profile. Compare the code itself"
    remarks = [*answer.remarks, *[f"Not explained: {cause}."] * (not found)]
    graph = _written(args, flame_graph(answer.rows, found))
    return replace(answer, remarks=remarks, sequel=sequel(answer.rows, found, graph))
