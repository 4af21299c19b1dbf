"""The entries of `checkpoints` that have an adapter. Nothing here runs it."""

from __future__ import annotations

import glob
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.files.patterns import distinct_names
from steadybench.files.settings import Schema, Setting, key_name, parse_section, text
from steadybench.models import hub
from steadybench.models.own import OWN, is_own
from steadybench.models.search import Found, storable
from steadybench.plugin.kinds import Source

Entry = str | Mapping[str, str]
_KEYS: Schema = {"path": Setting(None, text, ""), "adapter": Setting(None, text, "")}


def parse_entry(value: Any) -> Entry:
    if not isinstance(value, Mapping) or "hf" in map(key_name, value):  # the second is `hf: ORG/NAME`
        return text(value)
    entry = parse_section(value, _KEYS, "checkpoints.")
    if entry["path"] is None:
        raise ValueError(
            "an entry has no `path`; write {path: runs/mine, adapter: my_model.py}, with one dash for both "
            "keys. The folder may be empty"
        )
    return entry if entry["adapter"] else entry["path"]


def with_adapters(
    paths: Sequence[str], adapter: str | None, configured: Sequence[Entry] | None
) -> list[Entry]:
    """For paths that a command was given. Without an `adapter`, each keeps any that the config gives it."""
    if adapter is not None:
        return [{"path": path, "adapter": adapter} for path in paths]
    known = defaultdict(list)
    for entry in configured or ():
        for match in [] if isinstance(entry, str) else _matches(entry["path"]):
            known[os.path.realpath(match)].append(entry["adapter"])  # type: ignore[index]
    found: list[Entry] = []
    for path in paths:
        matches = [(match, known.get(os.path.realpath(match))) for match in _matches(path)] if known else []
        own = [{"path": match, "adapter": each} for match, adapters in matches for each in adapters or ()]
        found += [*[path] * (not own or not all(adapters for _, adapters in matches)), *own]
    return found


def _matches(given: str) -> list[str]:
    path = os.path.expanduser(given)
    return [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))


def expand(entry: Mapping[str, str]) -> list[Found]:
    """Each folder or file that `path` matches is one model, whatever it holds."""
    given, adapter = entry["path"], _adapter(entry["adapter"])
    if hub.is_hub_name(given):
        return [replace(_found(hub.fetch(given), adapter), parts=hub.parts_of(given))]
    paths = [Path(os.path.abspath(match)) for match in _matches(given)]
    if len(paths) > 1:
        paths = [path for path in paths if path != adapter and path.name != "__pycache__"]
    if not paths:
        raise BenchmarkError(
            f"`checkpoints`: {given} matches nothing (looked from {Path.cwd()}). Give the folder or file "
            f"that {adapter.name} loads. For a model without weights, make an empty folder."
        )
    return [_found(path, adapter) for path in paths]


def _found(path: Path, adapter: Path) -> Found:
    return Found(path, tuple(map(storable, path.parts)), Source(OWN, adapter, {"path": str(path)}, ()))


def _adapter(given: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if not os.path.exists(path):
        raise BenchmarkError(
            f"`checkpoints`: the adapter {given} does not exist (looked from {Path.cwd()}). "
            "Give the Python file that defines `load(path, dtype, device)`."
        )
    if not (path.is_file() and path.suffix.lower() == ".py"):
        raise BenchmarkError(
            f"`checkpoints`: the adapter {given} is no Python file. Give the .py file that defines "
            "`load(path, dtype, device)`. A LoRA adapter's folder is a checkpoint by itself."
        )
    return path


def settled(found: list[Found], named: Collection[str]) -> list[Found]:
    """Without what a search could not read at an own model's path, and with a name for each reading of a path.

    `named` are the real paths that are entries by themselves.
    """
    own = {os.path.realpath(each.folder) for each in found if is_own(each.source)}
    if not own:
        return found
    holders = {os.path.dirname(path) for path in own if os.path.isfile(path)}

    def is_covered(each: Found) -> bool:
        path = os.path.realpath(each.folder)
        if is_own(each.source) or each.is_trained or (each.source and path in named):
            return False
        is_below = each.status == "skipped" and not own.isdisjoint(map(str, Path(path).parents))
        return path in own or path in holders or is_below

    found = [each for each in found if not is_covered(each)]
    readings: dict[str, list[Found]] = defaultdict(list)
    for each in found:
        readings[os.path.realpath(each.folder)].append(each)

    def told_apart(each: Found) -> Found:
        rivals = readings[os.path.realpath(each.folder)]
        if not (each.source and is_own(each.source)) or len(rivals) == 1:
            return each
        adapters = [rival.source.config_path for rival in rivals if rival.source and is_own(rival.source)]
        name = storable(distinct_names(adapters)[adapters.index(each.source.config_path)])
        return replace(each, parts=(*each.parts[:-1], f"{each.parts[-1]} ({name})"))

    return list(map(told_apart, found))
