"""The files that were opened in some folders, by native code and child processes too. Linux only.

The kernel does not say who opened a file, so another program may add one. That costs a measurement, not a wrong time.
"""

import contextlib
import ctypes
import itertools
import os
import struct
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

IN_OPEN, IN_ISDIR = 0x20, 0x40000000
EVENT = struct.Struct("iIII")  # watch, mask, cookie, length of the name
MAX_FOLDERS = MAX_LINKS = 500
MAX_ENTRIES = 20_000  # looked at, in search of folders
_NOT_THE_USERS = {"pyvenv.cfg", "conda-meta"}


def folders_under(
    roots: Iterable[str], is_wanted: Callable[[str], bool]
) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """With their entries. The nearest first, without hidden ones and Python environments.

    One that a link leads to comes under the link's name, since the link may be moved.
    """
    waiting, seen, entries_left = deque(map(os.path.normpath, roots)), set[str](), MAX_ENTRIES
    while waiting and len(seen) < MAX_FOLDERS:
        if (folder := waiting.popleft()) in seen or not is_wanted(folder):
            continue
        with contextlib.suppress(OSError), os.scandir(folder) as scan:
            entries = list(itertools.islice(scan, entries_left))
            entries_left -= len(entries)
            if _NOT_THE_USERS.isdisjoint(entry.name for entry in entries):
                seen.add(folder)
                yield folder, entries
                waiting += (entry.path for entry in entries if entry.name[0] != "." and _leads_on(entry))


def _leads_on(entry: os.DirEntry[str]) -> bool:
    """To a folder, and not back to one above."""
    if not entry.is_symlink():
        return entry.is_dir()
    above, target = (os.path.join(os.path.realpath(path), "") for path in (os.path.dirname(entry), entry))
    return os.path.isdir(target) and not above.startswith(target)


class Openings:
    """Sees nothing where the kernel has no inotify, or none to spare."""

    def __init__(self) -> None:
        self._libc, self._file = ctypes.CDLL(None), -1
        with contextlib.suppress(AttributeError):
            self._file = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._paths: dict[int, set[str]] = defaultdict(set)  # of each watch, which links make several
        self._paused: set[str] = set()

    def add(self, paths: Iterable[str]) -> None:
        """Folders or files."""
        for path in paths if self._file >= 0 else ():
            if (watch := self._libc.inotify_add_watch(self._file, os.fsencode(path), IN_OPEN)) >= 0:
                self._paths[watch].add(path)

    def add_under(self, roots: Iterable[str], is_wanted: Callable[[str], bool]) -> None:
        links: list[str] = []
        for folder, entries in folders_under(roots, is_wanted):
            self.add([folder, *(entry.path for entry in entries if entry.name == "__pycache__")])
            links += (entry.path for entry in entries if entry.is_symlink())
        self.add(filter(os.path.isfile, links[:MAX_LINKS]))

    def resume(self) -> None:
        for _ in self._events():  # what was opened meanwhile is not of this point
            pass
        self.add(self._paused)
        self._paused.clear()

    def pause(self) -> set[str]:
        """The files since `resume`. Their folders are let go, as a watch would slow each timed opening."""
        events = {event for event in self._events() if event[0] in self._paths}
        found = {
            os.path.join(path, name) if name else path
            for watch, name in events
            if name is not None
            for path in self._paths[watch]
        }
        for watch in {watch for watch, _ in events}:
            self._libc.inotify_rm_watch(self._file, watch)
            self._paused |= self._paths.pop(watch)
        return found

    def _events(self) -> Iterator[tuple[int, str | None]]:
        """(watch, name), which is None for a folder and empty for a file that has its own watch."""
        with contextlib.suppress(OSError):  # there is no more
            while data := os.read(self._file, 1 << 16):
                at = 0
                while at < len(data):
                    watch, mask, _, size = EVENT.unpack_from(data, at)
                    at += EVENT.size + size
                    if mask & IN_OPEN:
                        yield (
                            watch,
                            None if mask & IN_ISDIR else os.fsdecode(data[at - size : at].rstrip(b"\0")),
                        )
