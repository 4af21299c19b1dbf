"""Finds the command, and turns bad input into a message."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from steadybench import __version__
from steadybench.errors import BenchmarkError

# Each is a module here with `add_arguments(parser)` and `main(args)`. Only the chosen one is imported.
COMMANDS = {
    "run": "run the workflow in the current folder; takes Snakemake's arguments",
    "bench": "time checkpoints and print a table; needs no config",
    "report": "make tables, plots and the page from results folders, without measuring",
    "table": "lay any table out as Markdown, LaTeX, PDF or SVG, with the rows and columns you choose",
    "plot": "plot any table for a paper, with the axes, colours and panels you choose",
    "init": "write a commented config/config.yaml",
    "setup": "install the builds for a GPU or TPU, or an engine such as llama.cpp",
    "doctor": "check what a run on each device needs, and say how to mend what fails",
    "devices": "list the devices on this machine",
    "prune": "remove the records that the config no longer uses",
    "compare": "tell whether B is really faster or slower than A",
    "bisect": "name the commit that made a point slower",
    "history": "time each commit of a range, and mark the steps",
    "sparse": "time the sparse 3D ops",
    "matmul": "time the matrix products and write MLCompass reports",
    "hat": "time the functions of a HAT package",
}


def _parse(arguments: list[str]) -> argparse.Namespace:
    if arguments[:1] == ["run"] and arguments[1:] not in (["-h"], ["--help"]):
        from steadybench.pipeline.given import with_checked_config

        # They are Snakemake's to parse.
        return argparse.Namespace(command="run", arguments=with_checked_config(arguments[1:]))
    parser = argparse.ArgumentParser(prog="steadybench", description="Checked, cached benchmarks.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if arguments[:1] == [name]:
            module = import_module(f"steadybench.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
    try:
        args = _parse(list(sys.argv[1:] if arguments is None else arguments))
        return import_module(f"steadybench.cli.{args.command}").main(args)
    except BenchmarkError as error:
        print(f"steadybench: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as under `| head`
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
