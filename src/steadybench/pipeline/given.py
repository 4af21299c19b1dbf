"""Settings that pass through Snakemake, which reads `1.10` as 1.1 and `024` as 20. We read their text again."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from steadybench.errors import BenchmarkError
from steadybench.files.terminal import shown
from steadybench.files.text import read_argument, read_settings, read_text

_FLAGS = ("--config", "-C")
Keys = tuple[str, ...]


def read_assignment(entry: str) -> dict[str, Any]:
    """One `KEY=VALUE` of `--config`."""
    key, equals, value = entry.partition("=")
    if not equals:
        raise BenchmarkError(
            f"--config: {shown(entry)} is not KEY=VALUE. Put targets before --config, and quotes around a "
            "value that has spaces."
        )
    if not re.fullmatch(r"[a-zA-Z_][\w-]*\w", key):
        section, dot, name = key.partition(".")
        fix = f"Write '{section[:40]}={{{name[:40]}: VALUE}}'" if dot else "Correct it"
        raise BenchmarkError(f"--config: Snakemake takes no key like {shown(key)}. {fix}.")
    return {key: read_argument(value, f"--config {key[:40]}")}


def with_checked_config(arguments: list[str]) -> list[str]:
    """Snakemake's arguments, with every `--config` in one, as it would keep only the last.

    Each value is read here first, because Snakemake expands aliases without a limit.
    """
    rest: list[str] = []
    entries: list[str] = []
    inside = False
    for argument in arguments:
        flag, _, value = argument.partition("=")
        if flag in _FLAGS:
            inside = not value
            entries += filter(None, [value])
        elif inside := inside and not argument.startswith("-"):
            entries.append(argument)
        else:
            rest.append(argument)
    for entry in entries:
        read_assignment(entry)
    end = rest.index("--") if "--" in rest else len(rest)
    return [*rest[:end], "--config", *entries, *rest[end:]] if entries else arguments


def _readings(theirs: Any, ours: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any, Any]]:
    if isinstance(theirs, Mapping) and isinstance(ours, Mapping):
        for key in theirs.keys() & ours.keys():
            yield from _readings(theirs[key], ours[key], (*keys, key))
    else:
        yield keys, theirs, ours


def as_typed_in(files: Iterable[Path], config: Mapping[str, Any]) -> dict[str, Any]:
    """Another workflow's `config` for ours, with each value that came from one of its `files` read again."""
    readings: list[tuple[Keys, Any, Any]] = []
    for path in files:
        with suppress(BenchmarkError, yaml.YAMLError, ValueError):  # the file is that workflow's affair
            ours = read_settings(path)
            readings += _readings(yaml.safe_load(read_text(path)), ours)

    def reread(value: Any, keys: Keys) -> Any:
        if isinstance(value, Mapping):
            return {key: reread(each, (*keys, key)) for key, each in value.items()}
        same = (
            ours for at, theirs, ours in reversed(readings) if at[-len(keys) :] == keys and theirs == value
        )
        return next(same, value)

    return reread(config, ())
