"""Tells that two functions or arguments of a user's file are the same, even if each was written or made anew."""

import functools
import hashlib
import pickle
from collections.abc import Hashable
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

MAX_DEPTH = 8
MAX_ITEMS = 100  # a longer list is hashed whole


class Likeness:
    """Calling it gives equal values only for things that are alike. What cannot be told is like itself alone."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Hashable, Any]] = {}  # with the object, so that its id stays its own

    def __call__(self, value: Any, depth: int = 0) -> Hashable:
        if value is None or type(value) in (bool, int, float, str, bytes):
            return type(value).__name__, value
        if id(value) not in self._known:
            self._known[id(value)] = id(value), value  # for one that holds itself
            try:
                found = self._of(value, depth + 1) if depth < MAX_DEPTH else id(value)
            except Exception:
                found = id(value)
            self._known[id(value)] = found, value
        return self._known[id(value)][0]

    def _of(self, value: Any, depth: int) -> Hashable:
        parts: list[Any]
        if isinstance(value, FunctionType):
            held = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = [value.__code__, id(value.__globals__), value.__defaults__, value.__kwdefaults__, *held]
        elif isinstance(value, CodeType):
            parts = [value.co_code, value.co_consts, value.co_names, value.co_argcount]
        elif isinstance(value, functools.partial):
            parts = [value.func, value.args, value.keywords]
        elif isinstance(value, MethodType):
            parts = [value.__func__, value.__self__]
        elif isinstance(value, BuiltinMethodType):
            parts = [value.__name__, value.__self__]
        elif type(value) in (tuple, list, dict) and len(value) <= MAX_ITEMS:
            parts = [*value, *(value.values() if isinstance(value, dict) else ())]
        else:
            content = hashlib.blake2b()
            pickle.dump(value, SimpleNamespace(write=content.update), pickle.HIGHEST_PROTOCOL)
            return content.digest()
        return type(value), *(self(part, depth) for part in parts)
