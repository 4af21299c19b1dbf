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
import types
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any

from steadybench.measure.loaded import EXISTS, LIBRARY, LISTING, MODULE, PROGRAM, VARIABLE, Loaded, Names
from steadybench.measure.openings import Openings, folders_under
from steadybench.measure.taps import Tap, is_called_by_user, tapped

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


def _constants(code: types.CodeType) -> Iterator[Any]:
    for value in code.co_consts:
        yield from _constants(value) if isinstance(value, types.CodeType) else [value]


def _variables_in(binary: str) -> list[str]:
    """Native code reads its variables unseen, but it holds their names."""
    with contextlib.suppress(OSError), open(binary, "rb") as file:
        if file.read(4) == b"\x7fELF" and b"getenv" in (content := file.read(MAX_SCANNED_BYTES)):
            found = re.findall(rb"\0([A-Z][A-Z0-9_]{2,60})(?=\0)", content)
            return [name.decode() for name in dict.fromkeys(found)][:MAX_SCANNED_NAMES]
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
            (environ, "__getitem__", self._on_variable),
            (environ, "__iter__", self._on_all_variables),
        ]
        self._openings.resume()
        sys.meta_path.insert(0, self)
        try:
            with tapped(taps):
                yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            for path in self._openings.pause():
                # Python's own imports are known, so only a child can have had a use for another module.
                if self._has_children or not path.endswith(".py"):
                    self._add_data(path)

    def find_spec(self, name: str, folders: Sequence[str] | None = None, target: Any = None) -> None:
        """As a finder that finds nothing. A module that is missing, or could be shadowed, may appear later."""
        is_top = "." not in name and name not in sys.stdlib_module_names and name != "steadybench"
        if not is_called_by_user():
            self._by_libraries |= {name} if is_top else set()
            return
        self._others |= {f"{LIBRARY}:{name}"} if is_top else set()
        for folder in filter(self.counts, map(_absolute, sys.path if folders is None else folders)):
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
        for path in (_absolute(os.path.join(folder or ".", word)) for word in words):
            if os.path.isfile(path) and os.path.realpath(path) != os.path.realpath(sys.executable):
                self._openings.add([os.path.dirname(path)] if self.counts(os.path.dirname(path)) else [])

    def _on_all_variables(self, _: Any) -> None:
        self._copying = list(os.environ)[::-1]

    def _on_variable(self, _: Any, name: str) -> None:
        if self._copying and self._copying.pop() == name:
            return
        self._copying = []
        if is_called_by_user():
            self._others.add(f"{VARIABLE}:{os.fsdecode(name)}")

    def _watch_named_folders(self, module: types.ModuleType) -> None:
        """Native code may read what a module names, outside the project too."""
        values = list(vars(module).values())
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            values += _constants(compile(Path(vars(module)["__file__"]).read_bytes(), "", "exec"))
        for value in values:
            if issubclass(type(value), str | PurePath) and os.sep in (text := str(value)).strip(os.sep):
                if os.path.isfile(text) and self.counts(folder := os.path.dirname(_absolute(text))):
                    self._openings.add([folder])
                elif os.path.isdir(text) and not _absolute(text).startswith(self._project):
                    self._openings.add(filter(self.counts, [_absolute(text)]))

    def _scan_new_files(self) -> None:
        new = {path for path in self.files.keys() - self._scanned if path.startswith(self._project)}
        self._scanned |= self.files.keys()
        self._others |= {f"{VARIABLE}:{name}" for path in new for name in _variables_in(path)}
        for module in list(sys.modules.values()) if any(path.endswith(".py") for path in new) else ():
            if hasattr(module, "__dict__") and str(vars(module).get("__file__")) in new:
                self._watch_named_folders(module)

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
