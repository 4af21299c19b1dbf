"""What each thing that a worker used stands for at present, to be stored with its results and compared later."""

import contextlib
import functools
import importlib.machinery as machinery
import os
import platform
import re
import shutil
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from steadybench.errors import BenchmarkError
from steadybench.files.bundle import is_local
from steadybench.files.hashing import FileMemo, digest
from steadybench.files.packages import listed_files, top_modules
from steadybench.files.patterns import place_of
from steadybench.measure.loaded import EXISTS, FILE, LIBRARY, LISTING, MODULE, PROGRAM, VARIABLE, Names
from steadybench.records.record import Used
from steadybench.toolchain.build import cache_folder

ABSENT = "absent"
UNSETTLED = "changed while in use"  # which nothing equals
_OF_PATHS = (FILE, EXISTS, LISTING, MODULE)
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/opt/", f"{sys.base_prefix}/", f"{sys.prefix}/")


def variable_digests() -> dict[str, str]:
    """Not their values, which may be private."""
    return {name: digest([name, value])[:12] for name, value in os.environ.items()}


def own_folders(results: Path) -> list[str]:
    """What a worker reads in these is made from what the key holds."""
    return [os.path.realpath(folder) for folder in (results / "work", results / "traces", cache_folder())]


def _release(package: metadata.Distribution) -> str:
    """One that was built from a checkout keeps its version while its code changes."""
    found = re.search(r"^Version: *(.*)", package.read_text("METADATA") or "", re.MULTILINE)
    version = found[1] if found else str(package.version)  # which parses the whole description
    if not package.read_text("direct_url.json"):
        return version
    code = (line for line in listed_files(package) if not re.search(r"\.dist-info/|\.pyc,", line))
    return f"{version} {digest(sorted(code))}"


def providers(folder: Path) -> dict[str, str]:
    """For each top-level module in a folder of packages, the releases that it is of."""
    found: dict[str, set[str]] = {}
    for package in metadata.distributions(path=[str(folder)]):
        release = _release(package)
        for name in top_modules(package):
            found.setdefault(name, set()).add(release)
    return {name: ", ".join(sorted(releases)) for name, releases in found.items()}


def _search_path() -> list[str]:
    """A worker's, without what this process has put before it."""
    own = sysconfig.get_path("stdlib")
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return [*map(os.path.abspath, given), *sys.path[sys.path.index(own) if own in sys.path else 0 :]]


def _origin(name: str) -> Path | None:
    """Of a top-level module, which is not imported. A package's is its folder."""
    machinery.PathFinder.invalidate_caches()
    for finder in sys.meta_path:
        with contextlib.suppress(Exception):  # an editable install's finder is anyone's code
            if spec := finder.find_spec(name, _search_path() if finder is machinery.PathFinder else None):
                return Path(next(iter(spec.submodule_search_locations or [str(spec.origin)])))
    return None


class States:
    """Make one for each moment: it remembers what it has looked at."""

    def __init__(self, results: Path, variables: dict[str, str] | None = None) -> None:
        """`variables` are the digests of the planner's, since a scheduler gives each job others."""
        self._hashes = FileMemo(results / "work" / "used.json")
        self._results, self._root = os.path.realpath(results), os.getcwd()
        self.variables = variable_digests() if variables is None else variables
        self._now = functools.cache(self._look)
        self._providers = functools.cache(lambda folder: self._hashes.get(folder, providers))

    def save(self) -> None:
        """So that the next process need not read an unchanged file."""
        with contextlib.suppress(BenchmarkError):
            self._hashes.save()

    def _look(self, kind: str, name: str) -> str:
        with contextlib.suppress(OSError, BenchmarkError):
            if kind == FILE:
                return self._hashes.get(Path(name)) if os.path.isfile(name) else ABSENT
            if kind == EXISTS:
                return "there" if os.path.exists(name) else ABSENT
            if kind == LISTING:
                folder, _, suffix = name.rpartition("*")
                paths = (path for path in Path(folder).iterdir() if os.path.realpath(path) != self._results)
                names = (path.name for path in paths if not path.name.startswith((".", "__pycache__")))
                return digest(sorted(each for each in names if each.endswith(suffix)))
            if kind == MODULE:
                endings = [start + end for start in ("", "/__init__") for end in machinery.all_suffixes()]
                return " ".join(end for end in endings if os.path.isfile(name + end)) or ABSENT
            if kind == LIBRARY and (origin := _origin(name)):
                if is_local(origin):
                    return place_of(origin)
                return self._providers(origin.parent).get(name) or self._look(FILE, str(origin))
            if kind == PROGRAM and (program := shutil.which(name)):
                return self._look(FILE, program) if _is_built(program) else "there"
            if kind == VARIABLE:
                return self.variables.get(name, ABSENT)
        return ABSENT

    def used(self, names: Names) -> Used:
        """With the paths inside the project made relative, so that it can be moved."""
        states = {}
        for entry, is_settled in names.items():
            kind, _, name = entry.partition(":")
            name = name.removeprefix(os.path.join(self._root, "")) if kind in _OF_PATHS else name
            name = "." if kind in _OF_PATHS and name == self._root else name
            states[f"{kind}:{name}"] = self._now(kind, name) if is_settled else UNSETTLED
        return Used(self._root, platform.node(), states)

    def _present(self, kind: str, name: str, used: Used) -> set[str]:
        """What it may now be. Nothing if this machine cannot tell."""
        if kind not in (*_OF_PATHS, LIBRARY, PROGRAM, VARIABLE):  # of a later release
            return set()
        is_outside, is_ours = kind in _OF_PATHS and os.path.isabs(name), used.host == platform.node()
        if not is_ours and (kind == PROGRAM or (is_outside and name.startswith(_SYSTEM))):
            return set()
        if not is_ours and used.root != self._root and name == "LD_LIBRARY_PATH":  # a colleague's
            return set()
        if not is_outside:
            return {self._now(kind, name)}
        # If the project was moved or copied, a path outside it may have gone along, or not.
        along = os.path.normpath(os.path.join(self._root, os.path.relpath(name, used.root)))
        return {self._now(kind, name), self._now(kind, along)} - {ABSENT} or ({ABSENT} if is_ours else set())

    def change(self, used: Used) -> str | None:
        """The first thing that is not as it was, in words."""
        for entry, state in used.states.items():
            kind, _, name = entry.partition(":")
            if state == UNSETTLED:
                return f"{name} {UNSETTLED}"
            if others := self._present(kind, name, used) - {state}:
                what = name if kind in (FILE, EXISTS) else f"the {kind} {name}"
                return (
                    f"{what} {'is new' if state == ABSENT else 'is gone' if ABSENT in others else 'changed'}"
                )
        return None


def _is_built(program: str) -> bool:
    """An environment's own commands differ with where it is installed."""
    return Path(program).parent != Path(sysconfig.get_path("scripts"))
