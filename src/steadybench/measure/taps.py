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
    "pkgutil",
    "collections.abc",
    "importlib",
    "importlib.util",
)
_OURS = ("steadybench.measure.", "importlib._bootstrap", "_frozen_importlib", "pathlib.", "_collections_abc")


@functools.cache
def _is_users(file: str) -> bool:
    return os.path.isabs(file) and is_local(Path(file))


def called_by_user() -> str | None:
    """The function that the user's code called, if it was not a library's. Empty for the tapped one itself."""
    frame: types.FrameType | None = sys._getframe()
    function = ""
    while frame and (
        (name := str(frame.f_globals.get("__name__"))) in _GO_BETWEENS or name.startswith(_OURS)
    ):
        function, frame = "" if name == __name__ else frame.f_code.co_name, frame.f_back
    return function if frame and _is_users(str(frame.f_globals.get("__file__"))) else None


def is_called_by_user() -> bool:
    return called_by_user() is not None


class _Tapped:
    """Not a function, which would become a method where a class keeps it, as a built-in does not."""

    def __init__(self, owner: Any, name: str, listener: Callable[..., None], busy: set[int]) -> None:
        self.original = getattr(owner, name)
        functools.update_wrapper(self, self.original, updated=())
        self._place, self._busy = (owner, name), busy
        self.listener: Callable[..., None] | None = listener

    def remove(self) -> None:
        owner, name = self._place
        if self.listener and getattr(owner, name) is self:  # else the case has put its own there
            setattr(owner, name, self.original)
        self.listener = None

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


_EVER: list[_Tapped] = []  # Dynamo knows the built-ins by their ids, which no other object may come to have


def _remove_all() -> None:
    """In a forked child, which nobody hears and which may live on to do timed work."""
    for tap in reversed(_EVER):
        tap.remove()


os.register_at_fork(after_in_child=_remove_all)


def _give_back(kept: Sequence[_Tapped]) -> None:
    """The real functions, to code that kept these, as by `from os import stat`."""
    for holder in gc.get_referrers(*kept) if kept else ():
        if isinstance(holder, types.CellType):
            holder.cell_contents = holder.cell_contents.original
        elif type(holder) is dict:
            real = {name: each.original for name, each in list(holder.items()) if type(each) is _Tapped}
            if "__module__" not in holder:
                holder.update(real)
                continue
            # A class caches its attributes, so it must be told.
            for owner in (each for each in gc.get_referrers(holder) if issubclass(type(each), type)):
                for name, function in real.items():
                    type.__setattr__(owner, name, function)


@contextlib.contextmanager
def tapped(taps: Sequence[Tap]) -> Iterator[None]:
    busy: set[int] = set()
    made = [_Tapped(*tap, busy) for tap in taps]
    _EVER.extend(made)
    references = list(map(sys.getrefcount, made))
    for number, (owner, name, _) in enumerate(taps):
        setattr(owner, name, made[number])
    try:
        yield
    finally:
        for number in range(len(made)):
            made[number].remove()
        now = list(map(sys.getrefcount, made))
        _give_back([tap for tap, before, after in zip(made, references, now, strict=True) if after > before])
