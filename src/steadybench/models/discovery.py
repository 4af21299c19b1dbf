"""From the config's `checkpoints` to named checkpoint folders."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import bundle
from steadybench.models import hub
from steadybench.models.source import inspect_folder
from steadybench.plugin.kinds import Format, Source
from steadybench.plugin.registry import installed

DEFAULT_FOLDER = "runs"
MAX_CHECKPOINTS = 10_000  # a pattern that matches more is taken for a mistake


@dataclass(frozen=True)
class Found:
    folder: Path
    parts: tuple[str, ...]  # of its path or Hub name, from which its name is made
    source: Source | None = None
    problem: str | None = None  # why there is no source
    name: str = ""

    @property
    def is_demo(self) -> bool:
        return self.folder.parent == demo_folder()


def demo_folder() -> Path:
    return bundle() / "config" / "demo"


def discover(entries: Sequence[str] | None) -> list[Found]:
    """Each checkpoint once, however many entries or links lead to it."""
    if entries is None:
        entries = [DEFAULT_FOLDER if os.path.lexists(DEFAULT_FOLDER) else str(demo_folder())]
    found = [each for entry in entries for each in _expand(entry)]
    by_target: dict[str, Found] = {}
    # A link such as `latest` gives way to the folder that it points to.
    for each in sorted(found, key=lambda each: each.folder.is_symlink()):
        by_target.setdefault(os.path.realpath(each.folder), each)
    if len(by_target) > MAX_CHECKPOINTS:
        raise BenchmarkError(f"`checkpoints` matches over {MAX_CHECKPOINTS:,} checkpoints. Narrow it.")
    order = {each.folder: index for index, each in reversed(list(enumerate(found)))}
    return _named(sorted(by_target.values(), key=lambda each: order[each.folder]))


def _expand(entry: str) -> list[Found]:
    if hub.is_hub_name(entry):
        folder = hub.fetch(entry)
        found = _checkpoint(folder) or Found(folder, (), problem=f"{entry}: it has no model config.")
        return [replace(found, parts=tuple(entry[len(hub.PREFIX) :].strip().split("/")))]
    path = os.path.expanduser(entry)
    # A real folder wins over a pattern, for names such as `run[1]`.
    matches = [path] if os.path.lexists(path) else sorted(glob.glob(path, recursive=True))
    if not matches:
        raise BenchmarkError(
            f"`checkpoints`: {entry} matches nothing (looked from {Path.cwd()}). "
            "Give a run folder, a folder of them, a glob or hf:ORG/NAME."
        )
    folders = [Path(os.path.abspath(match)) for match in matches if os.path.isdir(match)]
    checkpoints = [each for folder in folders for each in _within(folder)]
    if not checkpoints and folders and (broken := installed(Format).broken):  # it may be of that format
        return [Found(folders[0], folders[0].parts, problem=" ".join(broken.values()))]
    if not checkpoints:
        cause = "holds no checkpoint" if folders else "is not a folder"
        raise BenchmarkError(
            f"`checkpoints`: {entry} {cause}. A checkpoint is a folder with config.yaml and .msgpack "
            "weights, or with config.json and .safetensors; give such a folder or the one above it."
        )
    return checkpoints


def _within(folder: Path) -> list[Found]:
    """The folder itself if it has weights; else the checkpoints in it; else its own config."""
    own = _checkpoint(folder)
    if own and own.source and own.source.weight_files:
        return [own]
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        names = []
    children = [_checkpoint(folder / name) for name in names if os.path.isdir(folder / name)]
    return [child for child in children if child] or ([own] if own else [])


def _checkpoint(folder: Path) -> Found | None:
    # Bytes that are not UTF-8 could be written to no table.
    parts = tuple(os.fsencode(part).decode(errors="backslashreplace") for part in folder.parts)
    if folder.parent.name == "snapshots" and parts[-3].startswith("models--"):  # the Hub's cache
        parts = (*parts[:-3], parts[-1], *parts[-3].split("--")[1:])
    try:
        source = inspect_folder(folder)
    except BenchmarkError as error:
        return Found(folder, parts, problem=str(error))
    return Found(folder, parts, source) if source else None


def _named(checkpoints: list[Found]) -> list[Found]:
    """The folder's name, with as many of its parents as it takes to tell it from the others."""
    depths = [1] * len(checkpoints)
    while True:
        names = [
            Path(*each.parts[-depth:]).as_posix() for each, depth in zip(checkpoints, depths, strict=True)
        ]
        uses = Counter(names)
        longer = [
            depth + (uses[name] > 1 and depth < len(each.parts))
            for each, name, depth in zip(checkpoints, names, depths, strict=True)
        ]
        if longer == depths:
            return [replace(each, name=name) for each, name in zip(checkpoints, names, strict=True)]
        depths = longer
