"""The flags that `bisect` and `history` share."""

import argparse
from pathlib import Path

from steadybench.cli.compare import typed
from steadybench.compare.settings import DEFAULT_THRESHOLD_PERCENT
from steadybench.files.settings import percent, positive_number

FILE_HELP = "a .py file of cases, or a .hat file"


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--build", metavar="COMMAND", help="run this once in the top folder of each commit's copy")
    add(
        "--threshold",
        type=typed(percent),
        default=DEFAULT_THRESHOLD_PERCENT,
        metavar="PERCENT",
        help="a smaller change counts as none (default: %(default)g)",
    )
    add(
        "--timeout",
        type=typed(positive_number),
        metavar="SECONDS",
        help="after which a commit that hangs counts as failed (default: 600)",
    )
    add("--log", type=Path, metavar="FILE", help="append the workers' output, such as tracebacks")

    add = parser.add_argument_group("the points").add_argument
    add("--filter", nargs="+", metavar="TEXT", help="only points whose label has one of these in it")
    add("--modes", nargs="+", metavar="MODE", help="hot_op, cold_op, backward (default: all that a case has)")
    add("--configfile", type=Path, metavar="FILE", help="take sweeps and settings from a workflow's config")
    add("--device", help="cpu (default), cuda:N or tpu:N")

    versions = parser.add_argument_group(
        "where commits edit FILE",
        "By default its newest version times them all, if it imports the project's code.",
    ).add_mutually_exclusive_group()
    for flag, value, meaning in (
        ("--same-cases", True, "time every commit with its newest version"),
        ("--own-cases", False, "time each commit with its own version"),
    ):
        versions.add_argument(flag, dest="shared", action="store_const", const=value, help=meaning)
