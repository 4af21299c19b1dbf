"""Listens to calls of Python's own functions for a while, and leaves nothing behind that could slow a timed call.

An audit hook would hear the same, but it cannot be removed, and it slows `id`, and so `deepcopy`, for good.
"""

import contextlib
import functools
import gc
import os
import pkgutil
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from steadybench.files.bundle import is_local

Tap = tuple[Any, str, Callable[..., None]]  # an owner, its function's name, and who hears its arguments
# These act for whoever calls them.
_GO_BETWEENS = (
    "os",
    "posixpath",
    "genericpath",
    "glob",
    "pathlib",
    "collections.abc",
    "importlib",
    "importlib.util",
)
_OURS = ("steadybench.measure.", "importlib._bootstrap", "_frozen_importlib", "pathlib.", "_collections_abc")


@functools.cache
def _is_users(file: str) -> bool:
    return os.path.isabs(file) and is_local(Path(file))


def is_called_by_user() -> bool:
    """Rather than by a library."""
    frame: types.FrameType | None = sys._getframe()
    while frame and (
        (name := str(frame.f_globals.get("__name__"))) in _GO_BETWEENS or name.startswith(_OURS)
    ):
        frame = frame.f_back
    return frame is not None and _is_users(str(frame.f_globals.get("__file__")))


class _Tapped:
    """Not a function, which would become a method where a class keeps it, as a built-in does not."""

    def __init__(self, original: Any, listener: Callable[..., None], busy: set[int]) -> None:
        functools.update_wrapper(self, original)
        self.original, self._busy = original, busy
        self.listener: Callable[..., None] | None = listener

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if (
            self.listener and (thread := threading.get_ident()) not in self._busy
        ):  # a listener opens files too
            self._busy.add(thread)
            try:
                with contextlib.suppress(Exception):  # the call itself will say what is wrong with them
                    self.listener(*arguments, **keywords)
            finally:
                self._busy.discard(thread)
        return self.original(*arguments, **keywords)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and isinstance(self.original, types.FunctionType)
        return types.MethodType(self, instance) if binds else self

    def __eq__(self, other: object) -> bool:  # as in `os.stat in os.supports_fd`
        return bool(self.original == getattr(other, "original", other))

    def __hash__(self) -> int:
        return hash(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.original.__module__}:{self.original.__qualname__}",)


def _give_back(kept: Sequence[_Tapped]) -> None:
    """The real functions, to code that kept these, as by `from os import stat`."""
    for holder in gc.get_referrers(*kept) if kept else ():
        if isinstance(holder, types.CellType):
            holder.cell_contents = holder.cell_contents.original
        elif type(holder) is dict:
            holder.update(
                {name: each.original for name, each in list(holder.items()) if type(each) is _Tapped}
            )


@contextlib.contextmanager
def tapped(taps: Sequence[Tap]) -> Iterator[None]:
    busy: set[int] = set()
    made = []
    for owner, name, listener in taps:
        setattr(owner, name, tap := _Tapped(getattr(owner, name), listener, busy))
        made.append((owner, name, tap.original, weakref.ref(tap)))
        del tap
    try:
        yield
    finally:
        for owner, name, original, reference in made:
            if getattr(owner, name) is reference():  # else the case has put its own there
                setattr(owner, name, original)
        kept = [each for *_, reference in made if (each := reference()) is not None]
        for each in kept:
            each.listener = None
        _give_back(kept)
