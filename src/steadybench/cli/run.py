"""Run the workflow in the current folder. Settings come from config/config.yaml, if it exists, and --configfile."""

import argparse
import json
import os
import sys
from typing import NoReturn

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import bundle
from steadybench.pipeline import CONFIG_FILES_VARIABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--configfile", metavar="FILE", help="settings that override config/config.yaml")
    parser.add_argument("arguments", nargs="*", help="targets and options for Snakemake, such as -n or -F")


def split_config_files(arguments: list[str]) -> tuple[list[str], list[str]]:
    """(config files, the rest). Unlike Snakemake, this does not take a target after the file for another file."""
    files, rest = [], []
    after_file = False
    remaining = iter(arguments)
    for argument in remaining:
        option, _, value = argument.partition("=")
        if option in ("--configfile", "--configfiles"):
            files.append(value or next(remaining, ""))
            after_file = True
        elif after_file and argument.lower().endswith((".yaml", ".yml", ".json")):
            files.append(argument)
        else:
            rest.append(argument)
            after_file = False
    if "" in files:
        raise BenchmarkError("--configfile needs the path of a YAML file.")
    return [os.path.abspath(file) for file in files], rest


def run_workflow(files: list[str], rest: list[str]) -> NoReturn:
    """Snakemake takes this process's place."""
    os.environ[CONFIG_FILES_VARIABLE] = json.dumps(files)
    os.execv(
        sys.executable, [sys.executable, "-m", "snakemake", f"--snakefile={bundle() / 'Snakefile'}", *rest]
    )


def main(args: argparse.Namespace) -> NoReturn:
    run_workflow(*split_config_files(args.arguments))
