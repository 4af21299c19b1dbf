"""The flags that `bisect` and `history` share."""

import argparse
from pathlib import Path

from steadybench.cli.compare import add_point_arguments, add_threshold_argument, typed
from steadybench.files.settings import positive_number

FILE_HELP = "a .py file of cases, or a .hat file"


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--build", metavar="COMMAND", help="run this once in the top folder of each commit's copy")
    add_threshold_argument(add)
    add(
        "--timeout",
        type=typed(positive_number),
        metavar="SECONDS",
        help="after which a commit that hangs counts as failed (default: 600)",
    )
    add("--log", type=Path, metavar="FILE", help="append the workers' output, such as tracebacks")

    add_point_arguments(parser.add_argument_group("the points").add_argument)

    versions = parser.add_argument_group(
        "where commits edit FILE",
        "By default its newest version times them all, if it imports the project's code.",
    ).add_mutually_exclusive_group()
    for flag, value, meaning in (
        ("--same-cases", True, "time every commit with its newest version"),
        ("--own-cases", False, "time each commit with its own version"),
    ):
        versions.add_argument(flag, dest="shared", action="store_const", const=value, help=meaning)
