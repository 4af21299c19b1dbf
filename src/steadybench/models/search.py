"""Everything in and below a folder that looks like a model, whether or not it can be read."""

from __future__ import annotations

import functools
import os
import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from steadybench.errors import BenchmarkError, Unsupported, warn
from steadybench.files.bundle import bundle
from steadybench.files.hashing import DIGEST_LENGTH
from steadybench.measure import products
from steadybench.models.own import is_own
from steadybench.models.source import file_suffixes, inspect_export, inspect_file, inspect_original
from steadybench.models.weight_files import has_own_weights, looks_like_weights, why_unread
from steadybench.plugin.kinds import Source

MAX_ENTRIES = 200_000  # looked at below the first level: a link to a data set must not hold up the run
_CONFIGS = ("config.json", "config.yaml", "config.yml")
_STEP = re.compile(r"(checkpoint-)(\d{1,18})")  # a Trainer's folder
_LOGS = re.compile(r"(.*[_-])?(logs?|tensorboard|tb|mlruns)", re.IGNORECASE)
_OUR_CONVERSION = re.compile(rf"{products.FOLDER}/[0-9a-f]{{{DIGEST_LENGTH}}}(\.\w+\.part)?")  # as under `.`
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
    is_export: bool = False  # of a format whose checkpoints can be single files

    @property
    def is_demo(self) -> bool:
        return self.folder.parent == demo_folder()

    @property
    def is_trained(self) -> bool:
        return bool(self.source and self.source.weight_files)

    @property
    def claim(self) -> int:
        """To a short name. What is only skipped renames no checkpoint, and an export renames no original."""
        return 0 if self.status == "skipped" else 1 if self.is_export else 2

    @property
    def identity(self) -> str:
        """The same however it was reached. Each part of a damaged series has the same problem."""
        if self.source and is_own(self.source):  # two adapters may read one folder
            return "\0".join(map(os.path.realpath, (self.folder, self.source.config_path)))
        if self.is_export and self.source and self.source.weight_files:
            return "\0".join(map(os.path.realpath, self.source.weight_files))  # two may share a graph
        return (self.is_export and self.problem) or os.path.realpath(self.folder)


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


def _inspected(inspect: Callable[[Path], Source | None], path: Path, depth: int) -> Found | None:
    try:
        source = inspect(path)
    except BenchmarkError as error:
        return _found(path, depth, error)
    return _found(path, depth, source) if source else None


def checkpoint(folder: Path) -> Found | None:
    """What the folder itself is."""
    own = _inspected(inspect_original, folder, 1)
    return own if _is_whole(own, (each.name for each in _listing(folder)[1])) else _export(folder, 1) or own


def _is_whole(own: Found | None, names: Iterable[str]) -> bool:
    """Files for other engines are then its copies, which must not stand in for it even if it is damaged."""
    return bool(own and (own.is_trained or (own.problem and has_own_weights(names))))


def _export(folder: Path, depth: int) -> Found | None:
    found = _inspected(inspect_export, folder, depth)
    return found and replace(found, is_export=True)


def exports(paths: Iterable[Path], depth: int = 1, own: Found | None = None) -> tuple[list[Found], set[Path]]:
    """The checkpoints among these files, and the files that they account for. `own` is that of their folder."""
    found = {own.identity: own} if own else {}
    taken = set(own.source.weight_files if own and own.source else ())
    for path in sorted(paths):
        if path not in taken and os.path.isfile(path) and (each := _inspected(inspect_file, path, depth)):
            if each.source and each.source.weight_files:
                taken.update(each.source.weight_files)
                each = _found(each.source.weight_files[0], depth, each.source)
            taken.add(path)
            each = replace(each, is_export=True)
            found.setdefault(each.identity, each)
    # What comes with a model, such as its tokenizer or its projector for images, gets no row.
    places = [(each, each.folder if each is own else each.folder.parent) for each in found.values()]
    with_models = {place for each, place in places if each.status != "skipped"}
    rows = [each for each, place in places if each.status != "skipped" or place not in with_models]
    return rows, taken


def _exports_in(
    folder: Path, depth: int, files: list[os.DirEntry[str]]
) -> tuple[list[Found], list[os.DirEntry[str]]]:
    """Those of a folder without an original, and its files that are not theirs."""
    suffixes, own = file_suffixes(), _export(folder, depth)
    found, taken = exports(
        (Path(each) for each in files if each.name.lower().endswith(suffixes)), depth + 1, own
    )
    names = {path.name for path in taken}
    return found, [] if own in found else [each for each in files if each.name not in names]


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
        if depth and _OUR_CONVERSION.fullmatch(f"{folder.parent.name}/{folder.name}"):
            continue
        folders, files = _listing(folder)
        looked_at += len(folders) + len(files) if depth else 0
        own, others = _inspected(inspect_original, folder, depth), files
        if not (in_model or _is_whole(own, (each.name for each in files))):
            made, others = _exports_in(folder, depth, files)
            found += made
            if any(each.status != "skipped" or each.folder == folder for each in made):
                own = None  # its config is that of these files
        unread = why_unread(each.name for each in others)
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
            lone = (each for each in others if not depth or (each.is_symlink() and not os.path.exists(each)))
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
