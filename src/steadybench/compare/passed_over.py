"""Packages in which revisions differ, but which their workers took from an installed copy."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from steadybench.compare.revisions import Tree, git

_REMARK = re.compile(r"an installed `[^`]+` ran, so changes to .+? do not show \(add .+? to PYTHONPATH\)")


def _differ(a: Path, b: Path) -> bool:
    return not filecmp.cmp(a, b, shallow=False) if a.is_file() and b.is_file() else a.is_file() != b.is_file()


def _namesakes(repository: Path, names: Iterable[str]) -> dict[PurePosixPath, list[PurePosixPath]]:
    """Packages and modules that could be imported by one of these names, with their files."""
    wanted, found = set(names), defaultdict(list)
    paths = set(map(PurePosixPath, filter(None, (git(repository, "ls-files", "-z") or "").split("\0"))))
    for path in paths:
        for place in (path, *path.parents):
            if place.name.removesuffix(".py") in wanted and place.with_name("__init__.py") not in paths:
                found[place].append(path)
    return found


def remarks_on(trees: Sequence[Tree], installed: Mapping[str, str]) -> list[str]:
    """`installed` has the folder of each top-level module that a worker took from the environment."""
    if not (trees and installed):
        return []
    remarks = []
    for place, files in sorted(_namesakes(trees[0].repository, installed).items()):
        name = place.name.removesuffix(".py")
        code = [file.relative_to(place.parent) for file in files if file.suffix == ".py"]
        # A folder of tests or examples may be named after a library.
        is_a_copy = sum(Path(installed[name], file).is_file() for file in code) > len(code) / 2
        if is_a_copy and any(
            _differ(trees[0].folder / file, other.folder / file) for other in trees[1:] for file in files
        ):
            remarks.append(
                f"an installed `{name}` ran, so changes to {place} do not show (add {place.parent} to PYTHONPATH)"
            )
    return remarks


def remarks_in(note: str) -> list[str]:
    """Those that a stored note holds."""
    return _REMARK.findall(note)
