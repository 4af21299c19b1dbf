"""What the user's code reads or looks for while it loads, sets up and makes its first call."""

import builtins
import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import SourceFileLoader
from importlib.util import source_from_cache
from pathlib import PurePath
from typing import Any

from steadybench.measure import spelt
from steadybench.measure.loaded import (
    EXISTS,
    FILE,
    LIBRARY,
    LISTING,
    MODULE,
    PROGRAM,
    VARIABLE,
    Loaded,
    Names,
)
from steadybench.measure.openings import Openings, folders_under
from steadybench.measure.taps import Tap, called_by_user, is_called_by_user, tapped

DYNAMO = "torch._dynamo"  # it would compile our listener into a function that reads a variable
MAX_PATHS = 2000  # of data
TOO_MANY = f"it reads over {MAX_PATHS:,} files, and a change to the others will not be noticed"
# Secrets, and those that differ from one shell or allocation to the next.
_UNWATCHED_VARIABLE = re.compile(
    r"TOKEN$|SECRET|PASSW|CREDENTIAL|(API|ACCESS|PRIVATE|AUTH|LICENSE)_?KEY|^(SLURM|PBS|STEADYBENCH|SSH|TMUX)(_|$)"
    r"|^(_|(OLD)?PWD|HOME|USER|HOSTNAME|PATH|TMPDIR|TERM|SHELL|SHLVL|DISPLAY|COLUMNS|LINES)$"
)
# Code that asks for a file's time or size depends on more than its being there. "" is `os.stat` itself.
_ABOUT_CONTENT = ("", "stat", "getmtime", "getctime", "getsize")
_FILE_LOADER = next(each for each in SourceFileLoader.__mro__ if "get_data" in vars(each))


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _source_of(path: str) -> str:
    with contextlib.suppress(ValueError):
        return source_from_cache(path)
    return path


def _is_busy(folder: str) -> bool:
    """Other programs open files there all the time."""
    return folder in (*os.get_exec_path(), os.path.expanduser("~"), "/tmp", os.environ.get("TMPDIR"))


def _suffixes(paths: Iterable[str]) -> dict[str, set[str]]:
    """By folder."""
    found = defaultdict(set)
    for path in paths:
        found[os.path.dirname(path)].add(os.path.splitext(path)[1])
    return found


class Watch(Loaded):
    def __init__(self, home: str, ignored: Sequence[str], whole_listings: bool = False) -> None:
        """With `whole_listings`, any new name in a listed folder is a change."""
        super().__init__(ignored)
        self._whole_listings = whole_listings
        self._project = tuple(os.path.join(folder, "") for folder in (home, os.getcwd()))
        self._paths: dict[str, set[str]] = {EXISTS: set(), LISTING: set(), MODULE: set()}
        self._others = {f"{VARIABLE}:LD_LIBRARY_PATH"}
        self._data: set[str] = set()
        self._by_libraries: set[str] = set()  # top-level modules that they sought
        self._listed_by_libraries: set[str] = set()
        self._missed: set[str] = set()  # files of the project that were looked for in vain
        self._filled: set[str] = set()  # those of them that were then made and read, as a cache is
        self._scanned: set[str] = set()
        self._named: set[str] = set()
        self._copying: list[str] = []  # variables that a copy of them all would yet read, the next one last
        self._hearing_variables = contextlib.ExitStack()
        self._search_path = set(sys.path)  # which LIBRARY covers
        self._has_children = self._builds = False
        os.register_at_fork(before=self._on_child)
        self._openings = Openings()
        self._openings.add_under(self._project, self._is_watched)

    def _is_watched(self, folder: str) -> bool:
        """Not a results folder, where other jobs are busy."""
        return self.counts(folder) and self.counts(os.path.join(folder, "work"))

    @property
    def is_full(self) -> bool:
        return len(self._data) >= MAX_PATHS

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Around untimed work only."""
        environ = type(os.environ)
        taps: list[Tap] = [
            *((owner, "open", self._on_open) for owner in (builtins, io)),
            (io, "open_code", self._on_open),
            (_FILE_LOADER, "get_data", lambda _, path: self._on_module(_source_of(_absolute(path)))),
            (os, "open", self._on_os_open),
            *((os, name, self._on_new_mode) for name in ("chmod", "link")),
            (os, "mkdir", self._on_mkdir),
            (os, "stat", self._on_stat),
            *((os, name, self._on_listing) for name in ("listdir", "scandir")),
            *((owner, name, self._on_rename) for owner, name in ((os, "rename"), (os, "replace"))),
            (os, "system", self._on_command),
            (
                subprocess.Popen,
                "__init__",
                lambda _, args, *__, **named: self._on_command(args, named.get("cwd")),
            ),
        ]
        of_variables: list[Tap] = [
            (environ, "__getitem__", self._on_variable),
            (environ, "__iter__", self._on_all_variables),
        ]
        self._openings.resume()
        sys.meta_path.insert(0, self)
        try:
            with tapped(taps), self._hearing_variables:
                if DYNAMO not in sys.modules:
                    self._hearing_variables.enter_context(tapped(of_variables))
                yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            for path in map(_source_of, self._openings.pause()):
                # Python's own imports are known, so only a child can have had a use for another module.
                if (self._has_children or not path.endswith(".py")) and path not in self._missed:
                    self._add_data(path)

    def find_spec(self, name: str, folders: Sequence[str] | None = None, target: Any = None) -> None:
        """As a finder that finds nothing. A module that is missing, or could be shadowed, may appear later."""
        if name == DYNAMO:
            self._hearing_variables.close()
        is_top = "." not in name and name not in sys.stdlib_module_names and name != "steadybench"
        if not is_called_by_user():
            self._by_libraries |= {name} if is_top else set()
            return
        self._others |= {f"{LIBRARY}:{name}"} if is_top else set()
        for folder in filter(
            self.counts, map(_absolute, set(sys.path) - self._search_path if folders is None else folders)
        ):
            self._paths[MODULE].add(os.path.join(folder, name.rpartition(".")[2]))

    def add_file(self, path: str) -> None:
        self._filled |= {path} & self._missed
        super().add_file(path)

    def _add_data(self, path: str) -> None:
        if not self.is_full and path not in self.files:
            self.add_file(path)
            self._data |= {path} & self.files.keys()

    def _add_sought(self, kind: str, path: str) -> None:
        if len(self._paths[kind]) < MAX_PATHS and self.counts(path):
            self._paths[kind].add(path)
            if path.startswith(self._project) and not os.path.exists(path):
                self._missed.add(path)

    def _opened(self, path: str, is_written: bool) -> None:
        if os.path.isdir(path):  # which is how `tempfile` opens a file in it
            return
        if is_written:
            self.made.add(path)
            self._missed -= {path} & self._filled
        elif os.path.exists(path):
            self._add_data(path)
        elif path.startswith(self._project) or is_called_by_user():
            self._add_sought(EXISTS, path)

    def _on_open(self, file: Any, mode: str = "r", *_: Any, **__: Any) -> None:
        self._opened(_absolute(file), "r" not in mode)

    def _on_os_open(self, path: Any, flags: int, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
        if dir_fd is None:
            self._opened(_absolute(path), bool(flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)))

    def _on_module(self, path: str) -> None:
        """One that is loaded by its path need never be in `sys.modules`."""
        self.add_file(path)
        if path in self.files and path.startswith(self._project):
            self._watch_named(spelt.strings_in(path))

    def _on_new_mode(self, path: Any, *_: Any, **__: Any) -> None:
        """Afterwards it would pass for a file of the case's making."""
        self._add_data(_absolute(path))

    def _on_mkdir(self, path: Any, *_: Any, **__: Any) -> None:
        self.made |= set() if os.path.exists(path) else {_absolute(path)}

    def _on_rename(self, src: Any, dst: Any, **_: Any) -> None:
        self.made.add(_absolute(dst))

    def _on_stat(self, path: Any, **_: Any) -> None:
        path, function = _absolute(path), called_by_user()
        if function is not None:
            self._add_sought(EXISTS, path)
        # A library that builds, such as Cython, only looks at the times of sources that are up to date.
        is_source = function is None and path.startswith(self._project) and spelt.SOURCE_FILE.fullmatch(path)
        if is_source or (function in _ABOUT_CONTENT and path not in self._missed):
            self._add_data(path)

    def _on_listing(self, path: Any = ".") -> None:
        path = _absolute(path)
        if is_called_by_user():
            self._add_sought(LISTING, path)
        elif path.startswith(self._project) and path not in map(_absolute, sys.path):
            self._listed_by_libraries.add(path)

    def _on_child(self) -> None:
        self._has_children = True

    def _on_command(self, command: Any, folder: Any = None) -> None:
        self._on_child()
        if isinstance(command, str):
            self._others |= {f"{VARIABLE}:{name}" for name in spelt.expanded_in(command)}
        words = shlex.split(command) if isinstance(command, str) else command
        words = [os.fsdecode(word) for word in ([words] if isinstance(words, PurePath) else words)]
        if os.sep not in words[0] and (program := shutil.which(words[0])):
            self._others.add(f"{PROGRAM}:{words[0]}")
            words[0] = program
        self._watch_named(os.path.join(folder or "", word) for word in words if word != sys.executable)

    def _on_all_variables(self, _: Any) -> None:
        self._copying = list(os.environ)[::-1]

    def _on_variable(self, _: Any, name: str) -> None:
        if self._copying and self._copying.pop() == name:
            return
        self._copying = []
        if is_called_by_user():
            self._others.add(f"{VARIABLE}:{os.fsdecode(name)}")

    def _watch_named(self, paths: Iterable[str]) -> None:
        """Native code may read what the user's code names, outside the project too."""
        named = {_absolute(path) for path in paths if os.sep in path.strip(os.sep) and "\0" not in path}
        for path in named - self._named:
            if os.path.isfile(path):
                if self.counts(folder := os.path.dirname(path)):
                    self._openings.add([path] if _is_busy(folder) else [path, folder])
            elif not (_is_busy(path) or os.path.join(path, "").startswith(self._project)):
                self._openings.add_under([path], self._is_watched)
        self._named |= named

    def _scan_new_files(self) -> None:
        """For what cannot be heard: a build's sources, the variables of other code, and folders to watch."""
        new = self.files.keys() - self._scanned
        if not self._builds and any(spelt.BUILD_FILE.fullmatch(os.path.basename(path)) for path in new):
            self._builds = True
            for _, entries in folders_under(self._project, self._is_watched):
                for path in filter(spelt.SOURCE_FILE.fullmatch, (entry.path for entry in entries)):
                    self._add_data(path)
        new = {path for path in new if path.startswith(self._project)}
        self._scanned |= self.files.keys()
        modules = [vars(each) for each in list(sys.modules.values()) if new and hasattr(each, "__dict__")]
        own = {file: names for names in modules if (file := str(names.get("__file__"))) in new}
        for path in new:
            self._others |= {f"{VARIABLE}:{name}" for name in spelt.variables_in(path, DYNAMO in sys.modules)}
            values = list(own.get(path, {}).values())
            self._watch_named(
                {str(each) for each in values if issubclass(type(each), str | PurePath)} - {path}
            )

    def _listings(self) -> Iterator[str]:
        """Only of the kinds of file that were read there, if any were: a new note beside them changes nothing."""
        read, made = _suffixes(self._data), _suffixes(self.made)
        for folder in self._paths[LISTING] | (self._listed_by_libraries & read.keys()):
            suffixes = read[folder] - made[folder] if read[folder] or made[folder] else {""}
            suffixes = suffixes - {""} if made[folder] else suffixes
            yield from (
                os.path.join(folder, f"*{end}") for end in ([""] if self._whole_listings else suffixes)
            )

    def _is_new_file(self, path: str) -> bool:
        return os.path.isfile(path) and self.is_new(os.stat(path))

    def names(self) -> Names:
        self._add_code()
        self._scan_new_files()
        filled = {f"{FILE}:{path}": True for path in self._filled & self._missed if os.path.isfile(path)}
        outputs = {
            str(folder)
            for path in set(map(os.path.dirname, self.made))
            for folder in PurePath(path, "_").parents
        }
        sought = self._paths[EXISTS] - self.files.keys() - outputs - self._search_path
        paths = {
            EXISTS: (path for path in sought if not self._is_new_file(path)),
            LISTING: self._listings(),
            MODULE: self._paths[MODULE],
        }
        others = {
            *(f"{kind}:{path}" for kind, own in paths.items() for path in own if not self.is_made(path)),
            *(f"{LIBRARY}:{name}" for name in self._by_libraries if name in sys.modules),
            *(
                name
                for name in self._others
                if not (name.startswith(VARIABLE) and _UNWATCHED_VARIABLE.search(name.partition(":")[2]))
            ),
        }
        return filled | super().names() | dict.fromkeys(sorted(others), True)
