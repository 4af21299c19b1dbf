"""Write a commented config that holds every default. An existing file is never replaced."""

import argparse
import os
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.atomic import write_atomically
from steadybench.pipeline.config import DEFAULT_FILE, template


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", type=Path, default=DEFAULT_FILE, help="default: %(default)s")


def main(args: argparse.Namespace) -> int:
    if os.path.lexists(args.file):
        raise BenchmarkError(f"{args.file}: already exists. Move it away, or name another file.")
    write_atomically(args.file, template())
    option = "" if args.file == DEFAULT_FILE else " --configfile FILE"
    print(f"Wrote {args.file}. Edit it, then run `steadybench run{option}`.")
    return 0
