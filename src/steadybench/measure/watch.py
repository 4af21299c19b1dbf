"""What the user's code reads or looks for while it loads, sets up and makes its first call."""

import builtins
import contextlib
import io
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import source_from_cache
from pathlib import PurePath
from typing import Any

from steadybench.measure.loaded import EXISTS, LIBRARY, LISTING, MODULE, PROGRAM, VARIABLE, Loaded, Names
from steadybench.measure.openings import Openings, folders_under
from steadybench.measure.taps import Tap, is_called_by_user, tapped

DYNAMO = "torch._dynamo"  # it would compile our listener into a function that reads a variable
MAX_PATHS = 2000  # of data
MAX_SCANNED_BYTES = 20_000_000  # of a binary, for the variables that it may read
MAX_SCANNED_NAMES = 100
TOO_MANY = f"it reads over {MAX_PATHS:,} files, and a change to the others will not be noticed"
# Secrets, and those that differ from one shell or allocation to the next.
_UNWATCHED_VARIABLE = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|_KEY$|^(_|(OLD)?PWD|HOME|USER|HOSTNAME|PATH|TMPDIR|TERM|(SLURM|PBS|STEADYBENCH)_.*)$"
)


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _source_of(path: str) -> str:
    with contextlib.suppress(ValueError):
        return source_from_cache(path)
    return path


def _quoted_in(file: str) -> list[str]:
    """The strings in Python source, or in a binary that reads variables."""
    with contextlib.suppress(OSError), open(file, "rb") as opened:
        if file.endswith(".py"):
            return re.findall(r"""["']([^"'\n]{2,300})["']""", os.fsdecode(opened.read(MAX_SCANNED_BYTES)))
        if opened.read(4) == b"\x7fELF" and b"getenv" in (content := opened.read(MAX_SCANNED_BYTES)):
            return list(map(bytes.decode, re.findall(rb"\0(\w{3,60})(?=\0)", content)))
    return []


class Watch(Loaded):
    def __init__(self, home: str, ignored: Sequence[str]) -> None:
        super().__init__(ignored)
        self._project = tuple(os.path.join(folder, "") for folder in (home, os.getcwd()))
        self._paths: dict[str, set[str]] = {EXISTS: set(), LISTING: set(), MODULE: set()}
        self._others = {f"{VARIABLE}:LD_LIBRARY_PATH"}
        self._data: set[str] = set()
        self._by_libraries: set[str] = set()  # top-level modules that they sought
        self._scanned: set[str] = set()
        self._copying: list[str] = []  # variables that a copy of them all would yet read, the next one last
        self._hearing_variables = contextlib.ExitStack()
        self._search_path = set(sys.path)  # which LIBRARY covers
        self._has_children = False
        self._openings = Openings()
        self._openings.add(folders_under(self._project, self.counts))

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
            (os, "open", self._on_os_open),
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
                if self._has_children or not path.endswith(".py"):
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

    def _add_data(self, path: str) -> None:
        if not self.is_full and path not in self.files:
            self.add_file(path)
            self._data |= {path} & self.files.keys()

    def _add_sought(self, kind: str, path: str) -> None:
        if len(self._paths[kind]) < MAX_PATHS and self.counts(path):
            self._paths[kind].add(path)

    def _opened(self, path: str, is_written: bool) -> None:
        if is_written:
            self.made.add(path)
        elif os.path.exists(path):
            self._add_data(path)
        elif path.startswith(self._project) or is_called_by_user():
            self._add_sought(EXISTS, path)

    def _on_open(self, file: Any, mode: str = "r", *_: Any, **__: Any) -> None:
        self._opened(_absolute(file), "r" not in mode)

    def _on_os_open(self, path: Any, flags: int, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
        if dir_fd is None and not os.path.isdir(path):
            self._opened(_absolute(path), bool(flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)))

    def _on_mkdir(self, path: Any, *_: Any, **__: Any) -> None:
        self.made |= set() if os.path.exists(path) else {_absolute(path)}

    def _on_rename(self, src: Any, dst: Any, **_: Any) -> None:
        self.made.add(_absolute(dst))

    def _on_stat(self, path: Any, **_: Any) -> None:
        if is_called_by_user():
            self._add_sought(EXISTS, _absolute(path))

    def _on_listing(self, path: Any = ".") -> None:
        if is_called_by_user():
            self._add_sought(LISTING, _absolute(path))

    def _on_command(self, command: Any, folder: Any = None) -> None:
        self._has_children = True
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
        for path in (_absolute(path) for path in paths if os.sep in path.strip(os.sep) and "\0" not in path):
            if os.path.isfile(path):
                self._openings.add(filter(self.counts, [os.path.dirname(path)]))
            elif not os.path.join(path, "").startswith(self._project):
                self._openings.add(folders_under([path], self.counts))

    def _scan_new_files(self) -> None:
        """For what cannot be heard: the variables that native or compiled code reads, and folders to watch."""
        new = {path for path in self.files.keys() - self._scanned if path.startswith(self._project)}
        self._scanned |= self.files.keys()
        modules = [vars(each) for each in list(sys.modules.values()) if new and hasattr(each, "__dict__")]
        own = {file: names for names in modules if (file := str(names.get("__file__"))) in new}
        for path in new:
            strings, names = _quoted_in(path), own.get(path, {})
            if not path.endswith(".py") or DYNAMO in sys.modules:
                variables = filter(re.compile("[A-Z][A-Z0-9_]+").fullmatch, dict.fromkeys(strings))
                self._others |= {
                    f"{VARIABLE}:{name}" for name in itertools.islice(variables, MAX_SCANNED_NAMES)
                }
            values = (str(value) for value in list(names.values()) if issubclass(type(value), str | PurePath))
            self._watch_named({*strings, *values} - {path})

    def _listings(self) -> Iterator[str]:
        """Only of the kinds of file that were read there, if any were: a new note beside them changes nothing."""
        for folder in self._paths[LISTING] - {os.path.dirname(path) for path in self.made}:
            suffixes = {os.path.splitext(path)[1] for path in self._data if os.path.dirname(path) == folder}
            yield from (os.path.join(folder, f"*{suffix}") for suffix in suffixes or [""])

    def _is_new_file(self, path: str) -> bool:
        return os.path.isfile(path) and self.is_new(os.stat(path))

    def names(self) -> Names:
        names = super().names()
        self._scan_new_files()
        paths = {
            EXISTS: (path for path in self._paths[EXISTS] - self.files.keys() if not self._is_new_file(path)),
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
        return names | dict.fromkeys(sorted(others), True)
