"""Packs functions and inputs of the calling process for the workers of a race."""

import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from steadybench.compare.racer import strided_view
from steadybench.files.bundle import is_local


class Packer:
    """Also learns what the workers will import, and whether any array is on an accelerator."""

    def __init__(self, caller: str | None) -> None:
        """The `caller`'s module goes by value, as `__main__` does: to import it could start the race again."""
        module = sys.modules.get(caller or "")
        self._by_value = module if module and caller != "__main__" and _is_users(module) else None
        self._modules: set[str] = set()
        self.device = "cpu"

    def pack(self, value: Any) -> bytes:
        """By reference if the caller's module holds something that cannot go by value."""
        if self._by_value is not None:
            with contextlib.suppress(Exception), _by_value(self._by_value):
                return self._dumps(value)
        return self._dumps(value)

    def _dumps(self, value: Any) -> bytes:
        see, file = self._see, io.BytesIO()

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, item: Any) -> Any:
                see(item)
                return _with_strides(item) or super().reducer_override(item)

        Pickler(file).dump(value)
        return file.getvalue()

    def _see(self, item: Any) -> None:
        self._modules.add(_home(item))
        if (torch := sys.modules.get("torch")) and isinstance(item, torch.Tensor) and item.is_cuda:
            self.device = str(item.device)
        elif type(item).__name__ == "ArrayImpl" and (place := next(iter(item.devices()))).platform != "cpu":
            self.device = f"{place.platform}:{place.id}"

    def installed_modules(self) -> list[str]:
        """Those that were packed, or that the user's own modules have imported."""
        seen, waiting, found = set[str](), list(self._modules), []
        while waiting:
            module = sys.modules.get(name := waiting.pop())
            if name in seen or module is None or name.partition(".")[0] in _NEVER_WARMED:
                continue
            seen.add(name)
            if not _is_users(module):
                found += [name] if getattr(module, "__spec__", None) else []
            elif module is not self._by_value:
                waiting += map(_home, list(vars(module).values()))
        return sorted(found)


_NEVER_WARMED = {"__main__", "__mp_main__", "cloudpickle", "steadybench", *sys.stdlib_module_names}


def _home(item: Any) -> str:
    if issubclass(type(item), ModuleType):
        return str(vars(item).get("__name__"))
    return str((item if issubclass(type(item), type | FunctionType) else type(item)).__module__)


def _is_users(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return not isinstance(file, str) or is_local(Path(file))


@contextlib.contextmanager
def _by_value(module: ModuleType) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _with_strides(item: Any) -> tuple[Any, ...] | None:
    """Pickling would make a view such as `x[:, 0]` contiguous, and so quicker to read than it is."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(item) is not numpy.ndarray or item.flags.forc or item.dtype.hasobject:
        return None
    base = item
    while getattr(base, "base", None) is not None and not (type(base) is numpy.ndarray and base.flags.forc):
        base = base.base
    if type(base) is not numpy.ndarray or not base.flags.forc:
        return None
    offset = item.ctypes.data - base.ctypes.data
    return strided_view, (base, offset, item.shape, item.strides, item.dtype, item.flags.writeable)
