"""List the records and converted weights that the config no longer uses, and remove them once that is confirmed."""

import argparse
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.pipeline import RESULTS
from steadybench.pipeline.claim import claimed
from steadybench.pipeline.config import load_config
from steadybench.pipeline.prune import unused_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--configfile", type=Path, action="append", default=[], help="as for `steadybench run`"
    )
    parser.add_argument("--yes", action="store_true", help="remove them without asking")


def main(args: argparse.Namespace) -> int:
    if any(Path(".snakemake/locks").glob("*")):
        raise BenchmarkError(
            "a run is using this folder. Wait for it; if it was killed, run `steadybench run --unlock`."
        )
    with claimed(RESULTS) if RESULTS.is_dir() else nullcontext():
        return _prune(args)


def _prune(args: argparse.Namespace) -> int:
    unused = list(unused_files(load_config(args.configfile), RESULTS))
    for path, description in unused:
        print(f"{path}: {description}")
    if not unused:
        print("Nothing to prune.")
    elif args.yes or (
        sys.stdin.isatty() and input(f"Remove these {len(unused)} files? [y/N] ").lower() in ("y", "yes")
    ):
        for path, _ in unused:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        print(f"Removed {len(unused)} files.")
    else:
        print("Nothing was removed. Add --yes to remove these files.")
    return 0
