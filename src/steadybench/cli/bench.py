"""Time checkpoints and print a table. It needs no config; name the checkpoints before the options.

It runs the workflow, so it shares the records in results/ and measures only what is new. It leaves the tables
and plots there as they are. If config/config.yaml exists, it gives the settings that no option does.
"""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from steadybench.cli.run import run_workflow
from steadybench.errors import BenchmarkError
from steadybench.files.settings import choice, key_name, list_of
from steadybench.files.terminal import shown
from steadybench.files.text import read_settings
from steadybench.models.ablation import settings as ablation
from steadybench.models.discovery import discover
from steadybench.models.engine_choices import AUTO
from steadybench.models.own import is_own
from steadybench.models.own.entries import with_adapters
from steadybench.models.pacer import stated_context
from steadybench.models.source import missing_weights
from steadybench.models.suite import NAMES
from steadybench.models.variants import readers
from steadybench.pipeline import BENCH_VARIABLE
from steadybench.pipeline.config import DEFAULT_FILE, load_config, parse_config
from steadybench.plugin.kinds import PLAIN_DTYPES, Source

_SUITES = (*NAMES, "train", "quality")
# The table that sets formats side by side has one column for each suite.
_ONE_CONTEXT = 256
# At the workflow's effort, ten variants of a small model take 40 minutes, and most differ by far more than 5%.
_FEW_VARIANTS, _MANY_VARIANTS_PACING = 4, {"rounds": 2, "pacing_budget_s": 4}
# Each option's config keys. A later option overrides an earlier one.
_KEYS = {
    "engines": ["engines"],
    "dtypes": ["dtypes"],
    "contexts": ["decode.contexts", "prefill.lengths"],
    "lengths": ["prefill.lengths"],
    "batch_sizes": ["batch.sizes"],
    **{name: [f"quality.{name}"] for name in ("text", "reference")},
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
    add(
        "--adapter",
        metavar="FILE",
        help="for a model class of your own: the Python file that loads each path",
    )
    add_list(
        "--engines",
        metavar="NAME",
        help="auto (default), native, xla, transformers, torch-compile, llama.cpp, onnxruntime, openvino, ...",
    )
    add_list(
        "--dtypes",
        metavar="NAME",
        help="float32 (default), bfloat16, float16, int8, int4, or an engine's own, such as q4_0",
    )
    add_list(
        "--set",
        metavar="ENGINE.KEY=VALUES",
        help="an engine's setting, such as llama.cpp.cache_type=f16,q8_0",
    )
    add_list(
        "--vary",
        metavar="KEY=VALUES",
        help="time variations of the one CHECKPOINT's config with random weights, such as attention=mha,gqa,mla",
    )
    add(
        "--match-params",
        nargs="?",
        const=True,
        metavar="COUNT|KEYS",
        help="give each variation as many parameters as the config, or that count, or match across those keys",
    )
    add("--text", metavar="FILE", help="score quality on this text, and not on steadybench's own")
    add("--reference", metavar="CHECKPOINT", help="the model that ready-made files were made from, for KL")
    add_list("--contexts", metavar="N", help="tokens that a decode step attends over, and prompt lengths")
    add_list(
        "--lengths",
        metavar="N",
        help="lengths of prompts and of training sequences, if they differ from --contexts",
    )
    add_list(
        "--suites",
        metavar="NAME",
        help=f"of {', '.join(_SUITES)}; default: prefill and decode, and quality where some may be lost",
    )
    add_list(
        "--batch-sizes",
        metavar="N",
        help="for train, and for batch, which runs at the shortest of --contexts",
    )
    add_list(
        "--device",
        "--devices",
        metavar="NAME",
        help="cpu, cuda:0, tpu:0 or auto; default: the config's",
    )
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
        settings["suites"] = list_of(choice(*_SUITES), split=True)(",".join(args.suites or default))
    except ValueError as error:
        raise BenchmarkError(f"--suites: {error}.") from error
    if "train" in settings["suites"]:  # only then, since its keys turn it on
        sizes = {"batch_sizes": args.batch_sizes, "lengths": args.lengths or args.contexts}
        settings["train"] = {key: ", ".join(given) for key, given in sizes.items() if given}
    return settings


def _assignments(given: list[str]) -> list[str]:
    """A word without `=` is one more value, and a comma may also come before the next key."""
    return re.split(r",(?=[^,=]*=)", ",".join(given)) if given else []


def _architectures(args: argparse.Namespace, entries: list[str]) -> dict[str, Any]:
    """Every key is set, so that a sweep in the project's config stays out."""
    section: dict[str, Any] = dict.fromkeys(ablation.SECTION)
    if not args.vary:
        if args.match_params:
            raise BenchmarkError("--match-params needs variations to match. Add --vary.")
        return section
    if len(entries) > 1:
        raise BenchmarkError(f"--vary takes one checkpoint or config as its base, not {len(entries)}.")
    vary: dict[str, str] = {}
    for entry in _assignments(args.vary):
        key, _, values = entry.partition("=")
        if not values.strip() or key in vary:
            raise BenchmarkError(f"--vary: {shown(entry)}: give each key once, as in dim=256,512.")
        vary[key] = values.strip("[]")
    return section | {"base": entries[0], "vary": vary, "match_params": args.match_params}


def _variation_names(section: dict[str, Any]) -> set[str]:
    from steadybench.models.ablation.sweep import combinations  # it imports NumPy

    try:
        return {each.name for each in combinations(parse_config({ablation.NAME: section})[ablation.NAME])}
    except BenchmarkError as error:
        cause = str(error).removeprefix("`architectures.base`: ")
        for key in ("vary", "match_params"):
            cause = cause.replace(f"`architectures.{key}`", f"--{key.replace('_', '-')}")
        raise BenchmarkError(cause) from error


def _engine_settings(given: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for entry in _assignments(given):
        key, _, values = entry.partition("=")
        engine, _, name = key.rpartition(".")
        if not (engine and values.strip()):
            raise BenchmarkError(
                f"--set: {shown(entry)} is not ENGINE.KEY=VALUES, such as llama.cpp.cache_type=q8_0."
            )
        try:
            parsed = parse_config({"engine_settings": {engine: {name: values.strip("[]")}}})[
                "engine_settings"
            ]
        except BenchmarkError as error:
            raise BenchmarkError(f"--set: {str(error).removeprefix('`engine_settings`: ')}") from error
        for engine, own in parsed.items():
            found[engine] = found.get(engine, {}) | own
    return found


def _require_run(engines: Iterable[str], config: dict[str, Any], sources: Sequence[Source]) -> None:
    """The settings of an engine that does not run would be ignored."""
    running = set(config["engines"])
    if AUTO in running:
        running |= {
            "native",
            "xla",
            *(name for each in sources if each.ready_made for name in readers(each)[:1]),
        }
    if idle := [name for name in engines if name not in running]:
        raise BenchmarkError(f"--set: {idle[0]} is not among the engines. Add `--engines {idle[0]}`.")


def _wants_quality(args: argparse.Namespace, config: dict[str, Any], sources: Sequence[Source]) -> bool:
    if args.text or args.reference or "quality" in config["suites"]:
        return True
    may_lose = args.set or set(config["dtypes"]) - set(PLAIN_DTYPES) or any(e.ready_made for e in sources)
    return not args.suites and bool(may_lose or config["quality"]["text"])


def _with_quality(settings: dict[str, Any], config: dict[str, Any], sources: Sequence[Source]) -> None:
    """Sweeps that nobody chose shrink to the one point that the table shows, which every model must hold."""
    context = min([_ONE_CONTEXT, *map(stated_context, sources)])
    settings["suites"] = list(dict.fromkeys([*settings["suites"], "quality"]))
    defaults = parse_config({})
    for suite, key in (("prefill", "lengths"), ("decode", "contexts")):
        if config[suite][key] is defaults[suite][key]:
            settings[suite] = {key: [context]}


def _with_less_pacing(settings: dict[str, Any], project: dict[str, Any]) -> None:
    for key, value in _MANY_VARIANTS_PACING.items():
        if project.get(key) is None:
            settings.setdefault(key, value)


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
    entries = _entries(args.checkpoints)
    section = _architectures(args, entries)
    if args.vary and args.adapter:
        raise BenchmarkError("--vary needs a config, which a model with an --adapter lacks. Leave one out.")
    chosen = with_adapters(entries, args.adapter, load_config()["checkpoints"])
    settings.update(checkpoints=None if args.vary else chosen, architectures=section, calibrate=False)
    names = _variation_names(section) if args.vary else set()
    if args.device:
        settings["devices"] = _devices(args.device)
    project = (
        {key_name(key): value for key, value in read_settings(DEFAULT_FILE).items()}
        if DEFAULT_FILE.exists()
        else {}
    )
    if project.get("engines") is None:
        settings.setdefault("engines", ["auto"])
    if given := _engine_settings(args.set or []):
        own = load_config()["engine_settings"]
        settings["engine_settings"] = own | {name: own.get(name, {}) | given[name] for name in given}
    config = load_config(overrides=settings)
    try:
        found = [] if args.vary else discover(chosen)
    except BenchmarkError as error:
        raise BenchmarkError(str(error).removeprefix("`checkpoints`: ")) from error
    for each in found if len(found) == 1 and not config["random_weights"] else ():
        if each.source and not (each.source.weight_files or each.is_demo or is_own(each.source)):
            raise missing_weights(each.source, "add --random-weights")
    sources = [each.source for each in found if each.source]
    _require_run(given, config, sources)
    if not args.vary and _wants_quality(args, config, sources):
        _with_quality(settings, config, sources)
        if (
            len(sources) * len(config["engines"]) * len(config["dtypes"]) > _FEW_VARIANTS
            and not args.precision
        ):
            _with_less_pacing(settings, project)
    # The project's choices may name a checkpoint that is not among these.
    names |= {each.name for each in found}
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
