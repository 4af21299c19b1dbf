"""From the config's `checkpoints` to named checkpoints."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.settings import Setting, list_of
from steadybench.models import hub
from steadybench.models.own import entries as own_entries
from steadybench.models.search import Found, checkpoint, demo_folder, exports, search, stray
from steadybench.plugin.kinds import Format
from steadybench.plugin.registry import installed

DEFAULT_FOLDER = "runs"
MAX_CHECKPOINTS = 10_000  # a pattern that matches more is taken for a mistake
SETTINGS = {
    "checkpoints": Setting(
        None,
        list_of(own_entries.parse_entry),
        "run folders, folders of them, globs, Hugging Face folders, hf:ORG/NAME, or for a model class of your "
        "own {path: runs/mine, adapter: my_model.py}; unset: runs/, else the demos",
    ),
}


def discover(entries: Sequence[own_entries.Entry] | None) -> list[Found]:
    """Each checkpoint once, however many entries or links lead to it."""
    if entries is None:
        entries = [DEFAULT_FOLDER if os.path.lexists(DEFAULT_FOLDER) else str(demo_folder())]
    found = [each for entry in entries for each in _expand(entry)]
    by_target: dict[str, Found] = {}
    # A link such as `latest` gives way to the folder beside it that it points to.
    for each in sorted(found, key=lambda each: (each.depth, os.path.islink(each.folder))):
        by_target.setdefault(each.identity, each)
    if len(by_target) > MAX_CHECKPOINTS:
        raise BenchmarkError(f"`checkpoints` matches over {MAX_CHECKPOINTS:,} checkpoints. Narrow it.")
    order = {each.folder: index for index, each in reversed(list(enumerate(found)))}
    named = {os.path.realpath(os.path.expanduser(entry)) for entry in entries if isinstance(entry, str)}
    return _named(own_entries.settled(sorted(by_target.values(), key=lambda each: order[each.folder]), named))


def _expand(entry: own_entries.Entry) -> list[Found]:
    if not isinstance(entry, str):
        return own_entries.expand(entry)
    if hub.is_hub_name(entry):
        return [_from_hub(entry)]
    path = os.path.expanduser(entry)
    # A real folder wins over a pattern, for names such as `run[1]`.
    is_pattern = not os.path.lexists(path)
    matches = sorted(glob.glob(path, recursive=True)) if is_pattern else [path]
    if not matches:
        raise BenchmarkError(
            f"`checkpoints`: {entry} matches nothing (looked from {Path.cwd()}). "
            "Give a model's folder or file, a folder of them, a glob or hf:ORG/NAME."
        )
    paths = [Path(os.path.abspath(match)) for match in matches]
    folders = [each for each in paths if os.path.isdir(each)]
    checkpoints = [
        each for folder in folders for each in _within(folder, is_pattern or entry == DEFAULT_FOLDER)
    ]
    covered = {*folders, *(each.folder for each in checkpoints)}
    files = [each for each in paths if covered.isdisjoint((each, each.parent))]
    lone, taken = exports(files)
    checkpoints += [*lone, *filter(None, (stray(each) for each in files if each not in taken))]
    is_known = any(each.source or each.status == "error" for each in checkpoints)
    if folders and not is_known and (broken := installed(Format).broken):  # it may be of that format
        return [Found(folders[0], folders[0].parts, problem=" ".join(broken.values()))]
    if not checkpoints:
        cause = "holds no checkpoint" if folders else "is no folder and no model's file"
        raise BenchmarkError(
            f"`checkpoints`: {entry} {cause}. A checkpoint is a folder with config.yaml and .msgpack "
            "weights, with config.json and .safetensors, or with openvino_model.xml; or a .gguf or .onnx file. "
            "Give one, or a folder above it. A model class of your own needs an `adapter` (bench's --adapter)."
        )
    return checkpoints


def _from_hub(entry: str) -> Found:
    path = hub.fetch(entry, exports=True)
    found = checkpoint(path) if path.is_dir() else next(iter(exports([path])[0]), None)
    found = found or Found(path, (), problem=f"{entry}: it is no model, or has no config.")
    return replace(found, parts=hub.parts_of(entry))


def _within(folder: Path, whole: bool) -> list[Found]:
    """A model that is asked for by name comes alone, without the earlier checkpoints in its folder."""
    own = checkpoint(folder)
    if not (own and own.is_trained):
        return search(folder)
    if not whole:
        return [own]
    return [each if each.folder == folder else replace(each, depth=each.depth + 1) for each in search(folder)]


def _named(checkpoints: list[Found]) -> list[Found]:
    """The path below the folder searched, with as many parents as it takes to tell it from the others."""
    depths = [each.depth for each in checkpoints]
    while True:
        names = [
            Path(*each.parts[-depth:]).as_posix() for each, depth in zip(checkpoints, depths, strict=True)
        ]
        uses = Counter(
            (name, claim)
            for each, name in zip(checkpoints, names, strict=True)
            for claim in range(each.claim + 1)
        )
        longer = [
            depth + (uses[name, each.claim] > 1 and depth < len(each.parts))
            for each, name, depth in zip(checkpoints, names, depths, strict=True)
        ]
        if longer == depths:
            return [replace(each, name=name) for each, name in zip(checkpoints, names, strict=True)]
        depths = longer
