"""The caches of transformers: their size, and how to take back a step."""

from __future__ import annotations

import copy
from collections import UserDict
from collections.abc import Callable, Iterator
from typing import Any

_Container = dict[Any, Any] | list[Any]


def _walk(value: Any) -> Iterator[Any]:
    """Every dict, list and tensor in it."""
    if hasattr(value, "nbytes"):
        yield value
    elif isinstance(value, UserDict):
        yield from _walk(value.data)
    elif isinstance(value, dict | list | tuple):
        yield from () if isinstance(value, tuple) else (value,)
        for inner in _values(value):
            yield from _walk(inner)


def _values(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def contents(cache: Any) -> list[Any]:
    holders = [] if cache is None else [cache, *getattr(cache, "layers", ())]
    return [each for holder in holders for each in _walk(vars(holder))]


def tensor_bytes(cache: Any) -> int:
    return sum(
        each.nbytes for each in contents(cache) if hasattr(each, "nbytes") and each.is_floating_point()
    )


def _layer_kinds(cache: Any) -> set[str]:
    return {type(layer).__name__ for layer in getattr(cache, "layers", ())}


def holds_only_keys_and_values(cache: Any) -> bool:
    kinds = _layer_kinds(cache)
    return bool(kinds) and kinds <= {"DynamicLayer", "DynamicSlidingWindowLayer"}


class Rewinder:
    """Learns from one trial step how to undo it, so that every timed step is at the same context."""

    def __init__(self, cache: Any, step: Callable[[], Any]) -> None:
        """`step` returns the cache after it."""
        self._cache, self._crops = cache, _layer_kinds(cache) == {"DynamicLayer"}
        held = [] if self._crops else contents(cache)
        # A window that has dropped a token cannot be cropped. A step replaces its tensors, so keep the old ones.
        saved = [(each, copy.copy(each)) for each in held if isinstance(each, dict | list)]
        tensors = [] if holds_only_keys_and_values(cache) else [x for x in held if hasattr(x, "nbytes")]
        clones = [(each, each.clone()) for each in tensors]
        self.allocated = tensor_bytes(step())
        self._replaced = [(now, old) for now, old in saved if _ids(now) != _ids(old)]
        # A recurrent state is overwritten, and so has to be copied back.
        self._overwritten = [(now, old) for now, old in clones if not now.equal(old)]
        self.state_bytes = sum(now.nbytes for now, _ in self._overwritten if now.is_floating_point())
        self.rewind()

    def rewind(self, state: bool = True) -> None:
        """Without `state`, only the keys, values and counters."""
        if self._crops:
            self._cache.crop(-1)
        for now, old in self._replaced:
            now.clear()
            (now.update if isinstance(now, dict) else now.extend)(old)
        if self._overwritten:
            import torch

            with torch.inference_mode():
                for now, old in self._overwritten:
                    if state or not now.is_floating_point():
                        now.copy_(old)


def _ids(container: _Container) -> list[int]:
    return list(map(id, _values(container)))
