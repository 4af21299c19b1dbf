"""Everything in and below a folder that looks like a model, whether or not it can be read."""

from __future__ import annotations

import functools
import os
import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from steadybench.errors import BenchmarkError, Unsupported, warn
from steadybench.files.bundle import bundle
from steadybench.models.source import inspect_folder
from steadybench.models.weight_files import looks_like_weights, why_unread
from steadybench.plugin.kinds import Source

MAX_ENTRIES = 200_000  # looked at below the first level: a link to a data set must not hold up the run
_CONFIGS = ("config.json", "config.yaml", "config.yml")
_STEP = re.compile(r"(checkpoint-)(\d{1,18})")  # a Trainer's folder
_LOGS = re.compile(r"(.*[_-])?(logs?|tensorboard|tb|mlruns)", re.IGNORECASE)
_OTHER_FILE = re.compile(r".*\.[a-z]{2,7}")
_warn_once = functools.cache(warn)  # a folder may be searched for each suite and device


@dataclass(frozen=True)
class Found:
    folder: Path  # or a lone file
    parts: tuple[str, ...]  # of its path or Hub name, from which its name is made
    source: Source | None = None
    problem: str | None = None  # why there is no source
    name: str = ""
    status: str = "error"  # of its rows, if there is a problem
    depth: int = 1  # how many of `parts` its name has at least

    @property
    def is_demo(self) -> bool:
        return self.folder.parent == demo_folder()

    @property
    def is_trained(self) -> bool:
        return bool(self.source and self.source.weight_files)


def demo_folder() -> Path:
    return bundle() / "config" / "demo"


def storable(text: str) -> str:
    """Bytes of a name that are not UTF-8 could be written to no table."""
    return os.fsencode(text).decode(errors="backslashreplace")


def _found(path: Path, depth: int, result: Source | BenchmarkError) -> Found:
    parts = tuple(map(storable, path.parts))
    if path.parent.name == "snapshots" and parts[-3].startswith("models--"):  # the Hub's cache
        parts, depth = (*parts[:-3], parts[-1], *parts[-3].split("--")[1:]), 1
    if isinstance(result, Source):
        return Found(path, parts, result, depth=max(depth, 1))
    status = "skipped" if isinstance(result, Unsupported) else "error"
    return Found(path, parts, problem=storable(str(result)), status=status, depth=max(depth, 1))


def checkpoint(folder: Path, depth: int = 1) -> Found | None:
    try:
        source = inspect_folder(folder)
    except BenchmarkError as error:
        return _found(folder, depth, error)
    return _found(folder, depth, source) if source else None


def stray(path: Path, depth: int = 1) -> Found | None:
    """A file of weights by itself. A broken link to what may have been a model's folder gets a warning."""
    is_weights = looks_like_weights(path.name)
    if os.path.exists(path):
        cause = Unsupported(f"{path.parent}{os.sep}{why_unread([path.name])}")
        return _found(path, depth, cause) if is_weights else None
    if not os.path.islink(path) or (not is_weights and _OTHER_FILE.fullmatch(path.name)):
        return None
    cause = Unsupported(f"{path}: a link to {os.readlink(path)}, which is not there. Restore or remove it.")
    if is_weights:
        return _found(path, depth, cause)
    _warn_once(storable(str(cause)))  # such as a stale `latest`, which is no model of its own
    return None


def _listing(folder: Path) -> tuple[list[str], list[os.DirEntry[str]]]:
    """(folders, all else), apart from hidden ones."""
    try:
        with os.scandir(folder) as listed:
            visible = [each for each in listed if not each.name.startswith(".")]
    except OSError:
        return [], []
    folders = {each.name for each in visible if (os.path.isdir(each) if each.is_symlink() else each.is_dir())}
    return list(folders), [each for each in visible if each.name not in folders]


def _order(found: Found) -> list[tuple[str, int]]:
    steps = ((part, _STEP.fullmatch(part)) for part in found.folder.parts)
    return [(step[1], int(step[2])) if step else (part, 0) for part, step in steps]


def search(root: Path) -> list[Found]:
    """Near folders first, so that the limit costs only far ones."""
    found: list[Found] = []
    bare: list[Found] = []  # configs without weights, which may only be about the checkpoints below them
    waiting, looked_at = deque([(root, 0, False)]), 0
    above = set(map(str, Path(os.path.realpath(root)).parents))  # a link must not lead out and back in
    seen: set[str] = set()
    while waiting:
        folder, depth, in_model = waiting.popleft()
        if depth > 1 and looked_at > MAX_ENTRIES:
            _warn_once(
                f"{storable(str(root))}: the search for checkpoints stopped after {MAX_ENTRIES:,} files, at "
                f"{storable(str(folder))}. Name deeper ones in `checkpoints`."
            )
            break
        is_new = (target := os.path.realpath(folder)) not in seen
        seen.add(target)
        if target in above or (not is_new and (depth > 1 or target == os.path.realpath(root))):
            continue
        folders, files = _listing(folder)
        looked_at += len(folders) + len(files) if depth else 0
        own, unread = checkpoint(folder, depth), why_unread(each.name for each in files)
        is_model = bool(own and (own.is_trained or unread))
        # Inside a model's folder, other configs and formats are its own copies and its trainer's state.
        if own and in_model:
            has_config = any(each.name.lower().endswith(_CONFIGS) for each in files)
            found += [own] * (own.is_trained or (is_model and has_config and not own.source))
        elif own and is_model:
            found.append(own)
        elif own and (depth < 2 or not any(map(_LOGS.fullmatch, folder.parts[-depth:]))):
            bare.append(own)
        if folder.name == "wandb" and depth:  # it has copies of the runs' files, and stale links
            continue
        if not (is_model or in_model):
            if unread and depth:
                found.append(_found(folder, depth, Unsupported(f"{folder}: {unread}")))
            lone = (each for each in files if not depth or (each.is_symlink() and not os.path.exists(each)))
            found += filter(None, (stray(Path(each), depth + 1) for each in lone))
        if is_new and not any(each.name == "pyvenv.cfg" for each in files):
            # A link comes last, so that the folder that it points to is the one that is searched.
            names = sorted(folders, key=lambda name: (os.path.islink(folder / name), name))
            in_model |= bool(own and own.is_trained) or (is_model and depth > 0)
            waiting += ((folder / name, depth + 1, in_model and not _STEP.fullmatch(name)) for name in names)
    return sorted([*found, *_standing(bare, found, root)], key=_order)


def _standing(bare: list[Found], found: list[Found], root: Path) -> list[Found]:
    """A config gives way to the trained models below it. That of the folder searched gives way to any."""
    above = {parent for each in found if each.is_trained for parent in each.folder.parents}
    if any(
        each.folder.parent == root and (each.source or each.status == "error") for each in (*bare, *found)
    ):
        above.add(root)
    return [each for each in bare if each.folder not in above]
