"""Tell whether B is really faster or slower than A, or rank more sides than two.

Give files of cases, functions (file.py:f), checkpoints, HAT packages, results folders or --commands; or one of them
and several of something to run it with. Exits 1 if a point is slower or newly fails (in a ranking: if a side fails),
2 for bad usage, and otherwise 0. In CI, add --gate.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from steadybench.cli.compare_explain import add_explain_arguments
from steadybench.compare.settings import (
    DEFAULT_BUDGET_S,
    DEFAULT_MEMORY_THRESHOLD_PERCENT,
    DEFAULT_THRESHOLD_PERCENT,
    MEMORY_FLOOR_MB,
)
from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.files.settings import percent, positive_number
from steadybench.runner.command import add_records_argument

STDOUT = "-"


def typed(parse: Callable[[Any], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sides",
        metavar="SIDE",
        nargs="*",
        action="extend",
        help="A, B and any more: a .py or .hat file, one function in it (file.py:f), a checkpoint, a results "
        "folder, or a suite such as `sparse`",
    )
    add(
        "sides", nargs="*", action="extend", help=argparse.SUPPRESS
    )  # for `A --gate B`, where Python allows that

    add = parser.add_argument_group("the sides", "Give one value for each side, or one for all.").add_argument
    add("--commands", nargs="+", action="extend", metavar="COMMAND", help="shell commands, in place of SIDE")
    add(
        "--env",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="a side's variables; also 'A=1 B=2', 'unset NAME', or '' for no change",
    )
    add("--engines", nargs="+", metavar="NAME", help="of a checkpoint, such as native and llama.cpp")
    add("--dtypes", nargs="+", metavar="TYPE", help="of a checkpoint, such as float32 and int4")
    add("--backends", nargs="+", metavar="NAME", help="of `sparse` or `matmul`")
    add("--pythons", nargs="+", metavar="PATH", help="interpreters, or the folders of their environments")
    add(
        "--revisions",
        nargs="+",
        metavar="REV",
        help="of git; `.` is the working tree, and B's if one is given",
    )
    add("--same-cases", action="store_true", help="use B's file of cases for both revisions")
    add("--build", metavar="COMMAND", help="run this once in the top folder of each revision's copy")
    add("--prepare", metavar="COMMAND", help="run this before each run of --commands, untimed")

    add = parser.add_argument_group("the points").add_argument
    add_point_arguments(add)
    add(
        "--suites",
        nargs="+",
        metavar="NAME",
        help="of a checkpoint: prefill, decode (default: these), batch, train",
    )
    add("--contexts", nargs="+", metavar="TOKENS", help="of a checkpoint (default: 256)")
    add("--random-weights", action="store_true", help="time a checkpoint that has only a config")
    add("--cold-l2", action="store_true", help="flush a GPU's L2 cache before each call")

    add = parser.add_argument_group("the verdict").add_argument
    add(
        "--budget",
        type=typed(positive_number),
        default=DEFAULT_BUDGET_S,
        metavar="SECONDS",
        help="for all points together (default: %(default)g)",
    )
    add_threshold_argument(add)
    add(
        "--memory-threshold",
        type=typed(percent),
        default=DEFAULT_MEMORY_THRESHOLD_PERCENT,
        metavar="PERCENT",
        help=f"a smaller change of peak memory counts as none, as does one under {MEMORY_FLOOR_MB:g} MB "
        "(default: %(default)g)",
    )
    add(
        "--gate",
        action="store_true",
        help="for CI: also exit 1 if outputs differ, memory grows, nothing was compared, or an undecided point "
        "looks far slower",
    )
    add("--fail-on-inconclusive", action="store_true", help="exit 1 for that too, or if nothing was compared")
    add(
        "--tolerance",
        type=typed(positive_number),
        metavar="SHARE",
        help="by which floats in the outputs may differ, such as 1e-3 (default: by their type)",
    )
    add("--ignore-outputs", action="store_true", help="for sides that are not meant to give the same output")
    add(
        "--timeout",
        type=typed(positive_number),
        metavar="SECONDS",
        help="after which a side fails (default: 600)",
    )
    add("--alternate", action="store_true", help="run whole processes in turn, never both sides loaded")

    add = parser.add_argument_group(
        "output", "A FILE of `-` replaces the table on standard output."
    ).add_argument
    add("--json", metavar="FILE", help="a list with an object for each point")
    add("--markdown", metavar="FILE", nargs="?", const=STDOUT, help="a table for a pull request")
    add("--log", type=Path, metavar="FILE", help="append the workers' output, such as tracebacks")
    add_records_argument(parser)
    add_explain_arguments(parser)


def add_threshold_argument(add: Callable[..., Any]) -> None:
    add(
        "--threshold",
        type=typed(percent),
        default=DEFAULT_THRESHOLD_PERCENT,
        metavar="PERCENT",
        help="a smaller change counts as none (default: %(default)g)",
    )


def add_point_arguments(add: Callable[..., Any]) -> None:
    """Those that `bisect` and `history` take too."""
    add("--filter", nargs="+", metavar="TEXT", help="only points whose label has one of these in it")
    add("--modes", nargs="+", metavar="MODE", help="hot_op, cold_op, backward (default: all that a case has)")
    add("--configfile", type=Path, metavar="FILE", help="take sweeps and settings from a workflow's config")
    add("--device", help="cpu (default), cuda:N or tpu:N")


def with_defaults(args: argparse.Namespace) -> argparse.Namespace:
    """Another command's arguments, with the default of each flag of `compare` that it lacks."""
    add_arguments(parser := argparse.ArgumentParser())
    return argparse.Namespace(**vars(parser.parse_args([])) | vars(args))


def main(args: argparse.Namespace) -> int:
    from steadybench.cli.compare_answer import answer_for, exit_status
    from steadybench.compare import render, render_ranking

    outputs = [
        (path, form) for path, form in ((args.json, "as_json"), (args.markdown, "as_markdown")) if path
    ]
    if args.json and args.json == args.markdown:
        raise BenchmarkError(f"--json and --markdown both name {args.json}. Give each a file of its own.")
    for path, _ in outputs:
        if path != STDOUT and Path(path).is_dir():
            raise BenchmarkError(f"{path}: is a folder. Give the name of a file to write.")
    answer = answer_for(args)
    forms = vars(render if isinstance(answer, render.Answer) else render_ranking)
    printed = next((form for path, form in outputs if path == STDOUT), "as_text")
    encoding = sys.stdout.encoding or "utf-8"
    print(forms[printed](answer).encode(encoding, "replace").decode(encoding), end="", flush=True)
    for path, form in outputs:
        if path != STDOUT:
            write_atomically(Path(path), forms[form](answer))
    if printed != "as_text":  # which may go to a file, and a job's log should say why it failed
        sys.stderr.writelines(f"{line}\n" for line in answer.gate_lines)
    return exit_status(args, answer)
