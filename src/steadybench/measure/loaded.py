"""What this process has loaded, by name. `runner/states.py` says what each name stands for at present."""

import contextlib
import ctypes
import os
import re
import stat
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from steadybench.files.bundle import bundle, is_local

# A name is one of these, a colon, and then:
FILE = "file"  # a path, whose content counts
EXISTS = "exists"  # a path that was only looked for
LISTING = "listing"  # a folder, then `/*` and the suffix of the names that count
MODULE = "module"  # a folder, then the name of a module that was sought in it
LIBRARY = "library"  # a top-level module, as the environment provides it
PROGRAM = "program"  # a command that was sought on the PATH
VARIABLE = "variable"

Names = dict[str, bool]  # whether each has stayed as it was when it was used
CLOCK_TICK_NS = 5_000_000  # by which a file's times may lag
_NO_INPUT = re.compile(
    r"(^/(dev(?!/shm)|etc|proc|run(?!/media)|sys)|/(__pycache__|site-packages|\.snakemake|\.triton|torchinductor_[^/]*))(/|$)"
)


class _Link(ctypes.Structure):
    """The public start of an entry in the loader's list."""

    _fields_ = [
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    ]


def _shared_libraries() -> Iterator[str]:
    """By the paths that the loader opened. The kernel's list has their links resolved, and a link may be moved."""
    at = ctypes.CDLL(None)._handle if sys.platform == "linux" else None
    while at:
        link = _Link.from_address(at)
        if os.sep in (path := os.fsdecode(link.name or b"")):
            plain = os.path.abspath(path)
            yield plain if ".." not in path or os.path.realpath(plain) == os.path.realpath(path) else path
        at = link.next


class Loaded:
    """Modules and shared libraries that belong to no installed package."""

    def __init__(self, ignored: Sequence[str]) -> None:
        """`ignored` are folders of our own making."""
        self._ignored = tuple(os.path.join(folder, "") for folder in ignored)
        self._start_ns = time.time_ns() - CLOCK_TICK_NS
        self._modules: set[str] = set()
        self._seen = {str(bundle() / "pyproject.toml")}  # in a checkout, steadybench reads its own
        self._counted: dict[str, bool] = {}  # by folder
        self.files: dict[str, list[int]] = {}  # with their marks
        self.made: set[str] = set()  # by this process, or by its children

    def counts(self, folder: str) -> bool:
        if folder not in self._counted:
            self._counted[folder] = (
                not _NO_INPUT.search(folder)
                and not os.path.join(os.path.realpath(folder), "").startswith(self._ignored)
                and is_local(Path(folder))
            )
        return self._counted[folder]

    def is_new(self, status: os.stat_result) -> bool:
        """Written since this began, and so a product and not an input. Not if a clock put it in the future."""
        return self._start_ns <= status.st_ctime_ns <= time.time_ns()

    def add_file(self, path: str) -> None:
        if path in self._seen or not self.counts(os.path.dirname(path)):
            return
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path)
            self._seen.add(path)
            if stat.S_ISREG(status.st_mode):
                self.made.add(path) if self.is_new(status) else self.files.update({path: _mark(path)})

    def is_made(self, path: str) -> bool:
        while path not in self.made and path != (folder := os.path.dirname(path)):
            path = folder
        return path in self.made

    def _add_code(self) -> None:
        for name in sys.modules.keys() - self._modules:
            self._modules.add(name)
            # vars(), because a lazy module would answer getattr by importing something.
            own = vars(module) if hasattr(module := sys.modules.get(name), "__dict__") else {}
            if isinstance(file := own.get("__file__"), str) and os.path.isabs(file):
                self.add_file(getattr(own.get("__loader__"), "__dict__", {}).get("archive") or file)
        for path in _shared_libraries():
            self.add_file(path)

    def names(self) -> Names:
        self._add_code()
        return {
            f"{FILE}:{path}": _is_unchanged(path, mark)
            for path, mark in self.files.items()
            if not self.is_made(path)
        }


def _mark(path: str) -> list[int]:
    """Without the time of the last change, which a new mode or link moves too."""
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ino]


def _is_unchanged(path: str, mark: list[int]) -> bool:
    with contextlib.suppress(OSError):
        return _mark(path) == mark
    return False
