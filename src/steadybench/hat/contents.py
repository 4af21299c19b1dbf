"""The files that make up a package. They are found without running or linking anything."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from steadybench.hat.package import Package
from steadybench.toolchain.archives import beside_members, script_inputs, thin_members

ELF_RELOCATABLE = b"\x01\x00"
CUDA_HEADER_SUFFIXES = (".h", ".hpp", ".cuh")
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)', re.MULTILINE)


@dataclass(frozen=True)
class Build:
    path: Path
    parts: tuple[Path, ...]  # the file itself or, for a linker script, those that it names


def find_beside(package: Package, name: str) -> Path | None:
    """The named file. A path from the machine that built the package is looked for beside the .hat first."""
    return _find(package.path.parent, name)


def _find(folder: Path, name: str) -> Path | None:
    candidates = [folder / name, folder / PureWindowsPath(name).name]
    return next(filter(os.path.isfile, candidates[::-1] if os.path.isabs(name) else candidates), None)


def _find_library(word: str, folders: Sequence[Path]) -> Path | None:
    """`word` is a file's name, a library's name or a `-l` flag."""
    word = word.removeprefix("-l:")
    names = (word, *(f"lib{word.removeprefix('-l')}{suffix}" for suffix in (".so", ".dylib", ".a")))
    return next(filter(None, (_find(folder, name) for folder in folders for name in names)), None)


def _build(path: Path) -> Build:
    return Build(path, tuple(part for part in _behind(path, set()) if not script_inputs(part)))


def _behind(path: Path, seen: set[Path]) -> list[Path]:
    """The file and, if it is a linker script, all that it leads to."""
    if (real := path.resolve()) in seen:
        return []
    seen.add(real)
    named = (_find_library(word, [path.parent, real.parent]) for word in script_inputs(path))
    return [path, *(part for each in named if each for part in _behind(each, seen))]


def builds(package: Package) -> list[Build]:
    """The builds of the package's code that are there, `link_target` first."""
    found = (find_beside(package, name) for name in (package.link_target, *package.other_builds))
    return [_build(path) for path in dict.fromkeys(filter(None, found))]


def dependency_words(package: Package) -> list[str]:
    return [
        w for entry in package.dependencies for w in (entry.split() if entry.startswith("-") else [entry])
    ]


def _dependencies(package: Package) -> list[Path]:
    words, folder = dependency_words(package), package.path.parent
    folders = [folder, *(folder / word[2:] for word in words if word.startswith("-L"))]
    return list(filter(None, (_find_library(word, folders) for word in words)))


def companions(package: Package) -> list[Path]:
    """The files among its `deploy_files` and dependencies."""
    deployed = filter(None, (find_beside(package, name) for name in package.deploy_files))
    needed = (part for path in _dependencies(package) for part in _build(path).parts)
    own = {path for build in builds(package) for path in (build.path, *build.parts)}
    return [path for path in dict.fromkeys([*deployed, *needed]) if path not in own]


def library_folders(package: Package) -> list[Path]:
    """Where, in its own folder, it keeps shared libraries that its binary may ask the loader for."""
    scripted = (part for build in builds(package) for part in build.parts if part != build.path)
    shared = (path for path in (*companions(package), *scripted) if kind_of(path) == "shared")
    return list(dict.fromkeys(path.parent for path in shared if path.is_relative_to(package.path.parent)))


def code_files(package: Package) -> list[Path]:
    """Every file whose content can decide what the package's functions do."""
    named = [*(build.path for build in builds(package)), *companions(package), *_dependencies(package)]
    linked = [part for path in named for part in _behind(path, set())]
    members = [member for path in linked for member in thin_members(beside_members(path))]
    folders = (package.path.parent / name for name in package.deploy_files)
    # Not a folder that holds the package itself, as it may hold the results too.
    inner = (f for f in folders if os.path.isdir(f) and not package.path.is_relative_to(f.resolve()))
    deployed = [path for folder in inner for path in sorted(folder.rglob("*"))]
    found = (*linked, *members, *deployed, *_kernel_sources(package))
    return list(dict.fromkeys(filter(os.path.isfile, found)))


def _kernel_sources(package: Package) -> list[Path]:
    providers = {function.launch.provider for function in package.functions.values() if function.launch}
    sources = sorted(filter(None, (find_beside(package, provider) for provider in providers)))
    folders = list(dict.fromkeys(source.parent for source in sources))
    # A macro can name a header too, so those beside a source count whether it names them or not.
    beside = sorted(p for folder in folders for p in folder.iterdir() if p.suffix in CUDA_HEADER_SUFFIXES)
    return _with_includes([*sources, *beside], folders)


def _with_includes(sources: Iterable[Path], folders: Sequence[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    waiting = list(sources)[::-1]
    while waiting:
        if os.path.isfile(path := waiting.pop()) and path.resolve() not in found:
            found[path.resolve()] = path
            names = map(os.fsdecode, _INCLUDE.findall(path.read_bytes()))
            waiting += [folder / name for name in names for folder in (path.parent, *folders)]
    return list(found.values())


def kind_of(path: Path) -> str:
    """`archive`, `object`, `shared` or `data`."""
    with path.open("rb") as file:
        head = file.read(18)
    if head.startswith((b"!<arch>", b"!<thin>")):
        return "archive"
    if head.startswith(b"\x7fELF"):
        return "object" if head[16:] == ELF_RELOCATABLE else "shared"
    return {".o": "object", ".obj": "object", ".dylib": "shared"}.get(path.suffix, "data")
