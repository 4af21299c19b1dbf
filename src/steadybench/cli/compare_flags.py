"""Reads the values of the flags that `compare` and the commands built on it share."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

from steadybench.compare.points import Comparison
from steadybench.compare.render import point_label
from steadybench.errors import BenchmarkError
from steadybench.files.settings import Parser, choice, list_of
from steadybench.measure.case import MODES
from steadybench.pipeline.config import SCHEMA, load_config, parse_config


def split(values: Sequence[str] | None) -> list[str]:
    """`a,b` is two values, unless it is a path."""
    parts = (
        part for value in values or () for part in ([value] if os.path.exists(value) else value.split(","))
    )
    return [part for part in parts if part]


def parsed(option: str, parse: Parser, value: Any) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise BenchmarkError(f"--{option}: {error}.") from error


def setting(*keys: str) -> Parser:
    found: Any = SCHEMA
    for key in keys:
        found = found[key]
    return found.parse


def is_wanted(row: Comparison, args: argparse.Namespace) -> bool:
    modes = parsed("modes", list_of(choice(*MODES)), split(args.modes) or MODES)
    return row.mode in modes and any(text in point_label(row) for text in args.filter or [""])


def config_for(args: argparse.Namespace) -> dict[str, Any]:
    config = load_config([args.configfile]) if args.configfile else parse_config({})
    config["random_weights"] |= args.random_weights
    config["timeout_s"] = args.timeout or config["timeout_s"]
    if args.contexts:
        contexts = parsed("contexts", setting("decode", "contexts"), ", ".join(args.contexts))
        batch = {**config["batch"], "context": max(contexts)}
        config |= {"prefill": {"lengths": contexts}, "decode": {"contexts": contexts}, "batch": batch}
        config["train"] = {**config["train"], "lengths": contexts}
    return config
