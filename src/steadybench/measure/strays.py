"""A child that the user's code forks ends where that code does. It never goes on as a second worker."""

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # a case may have closed or replaced it
            stream.flush()


def _leave(error: BaseException | None = None) -> NoReturn:
    """With the status that a script would have, but without the exit handlers, which are the parent's."""
    code = error.code if isinstance(error, SystemExit) else error
    try:
        if not isinstance(code, int | None):
            traceback.print_exception(error)
        flush_output()
    finally:
        os._exit(code & 0xFF if isinstance(code, int) else int(code is not None))


class _LeavesWhenFreed:
    def __call__(self, *_: object) -> None:
        """As a frame's trace function, which is what it passes for."""

    def __del__(self) -> None:
        _leave()


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("steadybench.")


def _leave_on_return() -> None:
    """Hangs an object on the frame that we called, which lets go of it on returning.

    Otherwise a child would go on with the timing loop, and fork again at each call. Asking for the process id
    after each call would be timed, and tracing would slow the child's own work.
    """
    frame = sys._getframe().f_back
    while frame and not _is_ours(frame) and not (frame.f_back and _is_ours(frame.f_back)):
        frame = frame.f_back
    if frame and frame.f_trace is None and sys.gettrace() is None:
        frame.f_trace = _LeavesWhenFreed()


@functools.cache
def _watch_forks() -> None:
    os.register_at_fork(after_in_child=_leave_on_return)


@contextlib.contextmanager
def only_this_process() -> Iterator[None]:
    """No other process comes out of the block. For our own processes, as it watches every later fork."""
    _watch_forks()
    pid = os.getpid()
    try:
        yield
    except BaseException as error:
        if os.getpid() != pid:
            _leave(error)
        raise
    if os.getpid() != pid:
        _leave()
