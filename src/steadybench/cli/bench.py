"""Time checkpoints and print a table. It needs no config; name the checkpoints before the options.

It runs the workflow, so it shares the records in results/ and measures only what is new. It leaves the tables
and plots there as they are. If config/config.yaml exists, it gives the settings that no option does.
"""

import argparse
import json
import os
import sys
from typing import Any, NoReturn

from steadybench.cli.run import run_workflow
from steadybench.errors import BenchmarkError
from steadybench.files.settings import choice, key_name, list_of
from steadybench.files.text import read_settings
from steadybench.models.discovery import discover
from steadybench.models.source import missing_weights
from steadybench.models.suite import NAMES
from steadybench.pipeline import BENCH_VARIABLE
from steadybench.pipeline.config import DEFAULT_FILE, load_config, parse_config

# Each option's config keys. A later option overrides an earlier one.
_KEYS = {
    "engines": ["engines"],
    "dtypes": ["dtypes"],
    "contexts": ["decode.contexts", "prefill.lengths"],
    "lengths": ["prefill.lengths"],
    "batch_sizes": ["batch.sizes"],
    **{name: [name] for name in ("rounds", "precision", "pacer", "random_weights", "remeasure")},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add_list(*names: str, metavar: str, help: str) -> None:
        parser.add_argument(*names, nargs="+", action="extend", metavar=metavar, help=help)

    add = parser.add_argument
    add(
        "checkpoints",
        nargs="+",
        metavar="CHECKPOINT",
        help="a folder, a folder of them, a glob or hf:ORG/NAME",
    )
    add_list("--engines", metavar="NAME", help="auto (default), native, xla, transformers or a plug-in's")
    add_list("--dtypes", metavar="NAME", help="float32 (default) or bfloat16")
    add_list("--contexts", metavar="N", help="tokens that a decode step attends over, and prompt lengths")
    add_list("--lengths", metavar="N", help="prompt lengths, if they differ from --contexts")
    add_list("--suites", metavar="NAME", help=f"of {', '.join(NAMES)}; default: prefill and decode")
    add_list(
        "--batch-sizes", metavar="N", help="for the suite batch, which runs at the shortest of --contexts"
    )
    add_list("--device", "--devices", metavar="NAME", help="cpu (default), cuda:0, tpu:0 or auto")
    add("--rounds", metavar="N", help="fresh processes for each point")
    add("--precision", metavar="PERCENT", help="how narrow the intervals of the ratios should be")
    add("--pacer", metavar="NAME", help="the checkpoint that the others are timed against, auto or none")
    add("--random-weights", action="store_const", const=True, help="time a folder that has only a config")
    add("--remeasure", action="store_const", const="flagged", help="measure the flagged points again")
    parser.epilog = "Separate the values of a list with spaces or commas."


def _entries(given: list[str]) -> list[str]:
    """A comma separates checkpoints, unless it is part of a folder's name."""
    split = ([each] if os.path.lexists(os.path.expanduser(each)) else each.split(",") for each in given)
    if not (entries := [part for parts in split for part in parts if part.strip()]):
        raise BenchmarkError("no checkpoint is named. Give a folder, a glob or hf:ORG/NAME.")
    return entries


def _from_options(args: argparse.Namespace) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for option, keys in _KEYS.items():
        if (value := getattr(args, option)) is not None:
            for section, _, name in (key.rpartition(".") for key in keys):
                (settings.setdefault(section, {}) if section else settings)[name] = (
                    ", ".join(value) if isinstance(value, list) else value
                )
            try:
                parse_config(settings)
            except BenchmarkError as error:
                cause = str(error).removeprefix(f"`{keys[0]}`: ").removeprefix(f"`{keys[-1]}`: ")
                raise BenchmarkError(f"--{option.replace('_', '-')}: {cause}") from error
    if args.contexts:
        settings.setdefault("batch", {})["context"] = min(parse_config(settings)["decode"]["contexts"])
    default = ["prefill", "decode", *["batch"] * bool(args.batch_sizes)]
    try:
        return settings | {"suites": list_of(choice(*NAMES), split=True)(",".join(args.suites or default))}
    except ValueError as error:
        raise BenchmarkError(f"--suites: {error}.") from error


def _devices(given: list[str]) -> list[Any]:
    """A name that the project's config declares stands for that device."""
    declared = {
        each.name: {"name": each.name, "kind": each.kind, "index": each.index, "threads": each.threads}
        for each in load_config()["devices"]
    }
    devices = [declared.get(name, name) for name in map(str.strip, ",".join(given).split(",")) if name]
    try:
        parse_config({"devices": devices})
    except BenchmarkError as error:
        raise BenchmarkError(f"--device: {str(error).removeprefix('`devices`: ')}") from error
    return devices


def settings_of(args: argparse.Namespace) -> dict[str, Any]:
    """The layer that goes over the project's config."""
    settings = _from_options(args)
    settings.update(checkpoints=_entries(args.checkpoints), calibrate=False)
    if args.device:
        settings["devices"] = _devices(args.device)
    project = (
        {key_name(key): value for key, value in read_settings(DEFAULT_FILE).items()}
        if DEFAULT_FILE.exists()
        else {}
    )
    if project.get("engines") is None:
        settings.setdefault("engines", ["auto"])
    config = load_config(overrides=settings)
    try:
        found = discover(settings["checkpoints"])
    except BenchmarkError as error:
        raise BenchmarkError(str(error).removeprefix("`checkpoints`: ")) from error
    for each in () if config["random_weights"] else found:
        if each.source and not (each.source.weight_files or each.is_demo) and len(found) == 1:
            raise missing_weights(each.source, "add --random-weights")
    # The project's choices may name a checkpoint that is not among these.
    names = {each.name for each in found}
    if str(project.get("baseline")) not in names:
        settings["baseline"] = None
    if (pacer := str(project.get("pacer"))).lower() != "none" and pacer not in names:
        settings.setdefault("pacer", None)
    return settings


def main(args: argparse.Namespace) -> NoReturn:
    os.environ[BENCH_VARIABLE] = json.dumps(settings_of(args))
    if DEFAULT_FILE.exists():
        print(f"Settings that no option gives come from {DEFAULT_FILE}.", file=sys.stderr, flush=True)
    run_workflow([], [])
