"""Ends a process of ours and all that it started, even if we are killed first.

A child can leave its group, lose its parent and clear its variables, but it keeps its resource limits. So on Linux
the process gets a random number as its limit on file locks, which the kernel does not enforce, and whatever bears
that mark descends from it. Elsewhere only its process group is ended.
"""

import contextlib
import os
import random
import resource
import signal
import subprocess
import sys

from steadybench.files.bundle import launch_command

RLIMIT_LOCKS = 10
MARKS = range(1 << 32, 1 << 62)
# Sleeps until its input closes, as it does however we end. A shell, as that starts ten times sooner than Python.
_KEEPER = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r line; exec \"$@\"", "steadybench-keeper")


def _mark(pid: int) -> int:
    """0 if it cannot be marked. Under another steadybench's worker, the hard limit keeps that one's mark."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        hard = resource.prlimit(pid, RLIMIT_LOCKS)[1]
        is_free = hard == resource.RLIM_INFINITY
        mark = random.SystemRandom().randrange(MARKS.start, MARKS.stop if is_free else hard)
        resource.prlimit(pid, RLIMIT_LOCKS, (mark, mark if is_free else hard))
        return mark if _bears(pid, mark) else 0
    return 0


def _bears(pid: int, mark: int) -> bool:
    try:
        return mark in resource.prlimit(pid, RLIMIT_LOCKS)
    except OSError:  # gone, or another user's
        return False


def _end_marked(mark: int) -> None:
    """Until a pass finds no more, since one may have forked before it was killed."""
    ended: set[int] = set()
    count = -1
    while count < (count := len(ended)):
        with contextlib.suppress(OSError):
            for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
                if pid not in ended and _bears(pid, mark):
                    ended.add(pid)
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)


def _end(leader: int, mark: int, is_reaped: bool) -> None:
    if not (mark and is_reaped):  # the number of a reaped process may have passed to another
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
    if mark:
        _end_marked(mark)


class Family:
    """Make it as soon as `leader`, which leads a process group, has started."""

    def __init__(self, leader: int) -> None:
        self._leader, self._mark, self._is_ended = leader, _mark(leader), False
        self._keeper = None
        with contextlib.suppress(OSError):  # without a shell, the family ends only if we end it
            self._keeper = subprocess.Popen(
                [*_KEEPER, *launch_command(__name__), str(leader), str(self._mark)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )

    def end(self, is_reaped: bool) -> None:
        """Kills them all, without waiting. `is_reaped` is said of the leader."""
        if self._is_ended:
            return
        _end(self._leader, self._mark, is_reaped)
        self._is_ended = True
        if self._keeper:
            self._keeper.kill()
            self._keeper.communicate()


def main() -> None:
    leader, mark = map(int, sys.argv[1:])
    _end(leader, mark, is_reaped=True)
