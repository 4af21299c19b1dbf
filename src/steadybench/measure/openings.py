"""The files that were opened in some folders, by native code and child processes too. Linux only.

The kernel does not say who opened a file, so another program may add one. That costs a measurement, not a wrong time.
"""

import contextlib
import ctypes
import itertools
import os
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator

IN_OPEN, IN_ISDIR = 0x20, 0x40000000
EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name
MAX_FOLDERS = 500
MAX_ENTRIES = 20_000  # looked at, in search of folders
_NOT_THE_USERS = {"pyvenv.cfg", "conda-meta"}


def folders_under(roots: Iterable[str], is_wanted: Callable[[str], bool]) -> Iterator[str]:
    """The nearest first, without hidden ones and Python environments."""
    waiting, seen, entries_left = deque(roots), set[str](), MAX_ENTRIES
    while waiting and len(seen) < MAX_FOLDERS:
        if (folder := os.path.realpath(waiting.popleft())) in seen or not is_wanted(folder):
            continue
        with contextlib.suppress(OSError), os.scandir(folder) as scan:
            entries = list(itertools.islice(scan, entries_left))
            entries_left -= len(entries)
            if _NOT_THE_USERS.isdisjoint(entry.name for entry in entries):
                seen.add(folder)
                yield folder
                yield from (entry.path for entry in entries if entry.name == "__pycache__")
                waiting += (entry.path for entry in entries if entry.name[0] != "." and entry.is_dir())


class Openings:
    """Sees nothing where the kernel has no inotify, or none to spare."""

    def __init__(self) -> None:
        self._libc, self._file = ctypes.CDLL(None), -1
        with contextlib.suppress(AttributeError):
            self._file = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}
        self._paused: set[str] = set()

    def add(self, folders: Iterable[str]) -> None:
        for folder in folders if self._file >= 0 else ():
            if (watch := self._libc.inotify_add_watch(self._file, os.fsencode(folder), IN_OPEN)) >= 0:
                self._folders[watch] = folder

    def resume(self) -> None:
        for _ in self._events():  # what was opened meanwhile is not of this point
            pass
        self.add(self._paused)
        self._paused.clear()

    def pause(self) -> set[str]:
        """The files since `resume`. Their folders are let go, as a watch would slow each timed opening."""
        events = {event for event in self._events() if event[0] in self._folders}
        found = {os.path.join(self._folders[watch], name) for watch, name in events if name}
        for watch in {watch for watch, _ in events}:
            self._libc.inotify_rm_watch(self._file, watch)
            self._paused.add(self._folders.pop(watch))
        return found

    def _events(self) -> Iterator[tuple[int, str]]:
        """(watch, name), which is empty for a folder."""
        with contextlib.suppress(OSError):  # there is no more
            while data := os.read(self._file, 1 << 16):
                at = 0
                while at < len(data):
                    watch, mask, _, size = EVENT.unpack_from(data, at)
                    at += EVENT.size + size
                    if mask & IN_OPEN:
                        yield (
                            watch,
                            "" if mask & IN_ISDIR else os.fsdecode(data[at - size : at].rstrip(b"\0")),
                        )
