"""The mutable things that an input is made of. Each can tell whether it has changed, and most can go back."""

import contextlib
import copy
import ctypes
import io
import operator
import re
import select
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

ATOMS = frozenset({int, float, complex, bool, str, bytes, range, type(None)})
WIDTH = 4093  # words in a row of the checksum; a prime, so that no usual shape lines up with it
MAX_SUMMED_BYTES = 64_000_000  # of a larger array, evenly spaced rows are read
MAX_COMPARED_ROWS = 10_000  # of a frame that is not copied
_MISSING = object()
_COUNTER = re.compile(r"count|call|hit|run|step|times|^n$|^n_|^num", re.IGNORECASE)


def _only_marks(before: Mapping[Any, Any], now: Mapping[Any, Any]) -> bool:
    """Whether one flag has flipped or counters went up by one, and nothing else changed but what was None."""
    flips = counts = 0
    for key, item in now.items():
        old = before.get(key, 0)
        if isinstance(old, bool) and isinstance(item, bool):
            flips += old != item
        elif type(old) is type(item) is int and item == old + 1 and _COUNTER.search(str(key)):
            counts += 1
        elif key not in before or not (old is item or old is None):
            return False
    return flips < 2 and flips + counts > 0 and before.keys() <= now.keys()


class Piece:
    """This one only reads a `state`, and so cannot be restored."""

    sure = True  # False: a change is only presumed, or may do no harm
    lacks_copy = False  # it could be restored, had it been copied
    blank = False  # an array of zeros, or an empty container
    held_bytes = 0
    # Set by the snapshot: the variable that leads to it, and whether it lies in an object's private part.
    name, private = "", False

    def __init__(self, value: Any, state: Callable[[Any], Any]) -> None:
        self.value, self._state, self._before = value, state, state(value)

    def changed(self) -> bool:
        try:
            return bool(self._state(self.value) != self._before)
        except Exception:  # such as a file that is closed, or an array in the place of another
            return True

    def grew(self) -> bool:
        """Whether it has kept all that it had, as a cache does that fills."""
        return False

    def was_marked(self) -> bool:
        """Whether it only took note of the call, as with `ready = True` or `calls += 1`."""
        return False

    def restorable(self) -> bool:
        return False

    def restore(self) -> None:
        raise NotImplementedError

    def children(self) -> Iterable[Any]:
        return ()


class Stream(Piece):
    """An iterator that does not show how far it has got."""

    sure = False

    def __init__(self, value: Any) -> None:
        super().__init__(value, lambda _: object())


class Pipe(Piece):
    """It is used up by a call only if its writer has gone; otherwise it is a connection."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def changed(self) -> bool:
        if self.value.closed:
            return True
        events = select.poll()
        events.register(self.value, select.POLLHUP)
        return bool(events.poll(0))


class Size(Piece):
    """A library's container, of which only the size is seen."""

    def changed(self) -> bool:
        self.sure = not self.grew()
        return super().changed()

    def grew(self) -> bool:
        with contextlib.suppress(Exception):
            return bool(self._state(self.value) > self._before)
        return False


class Items(Piece):
    """A list, deque, set, bytearray or `array.array`."""

    def __init__(self, value: Any) -> None:
        flat = not isinstance(value, list | set) and not hasattr(value, "maxlen")
        self.value, self._state = value, lambda same: same
        self._before = copy.copy(value) if flat or hasattr(value, "maxlen") else value.copy()
        self._flat, self.blank = flat, not (any(value[:4096]) if flat else value)

    def grew(self) -> bool:
        if isinstance(self.value, set):
            return bool(self.value >= self._before)
        return len(self.value) > len(self._before) and all(map(operator.is_, self.value, self._before))

    def restorable(self) -> bool:
        return True

    def restore(self) -> None:
        if self._flat or isinstance(self.value, list):
            self.value[:] = self._before
        else:
            self.value.clear()
            (self.value.update if isinstance(self.value, set) else self.value.extend)(self._before)

    def children(self) -> Iterable[Any]:
        return () if self._flat else self._before


class Entries(Piece):
    def __init__(self, value: dict[Any, Any]) -> None:
        super().__init__(value, lambda entries: (list(entries), list(entries.values())))
        self.blank = not value

    def was_marked(self) -> bool:
        return _only_marks(dict(zip(*self._before, strict=True)), self.value)

    def gained(self) -> int:
        return len(self.value) - len(self._before[0])

    def grew(self) -> bool:
        return all(self.value.get(key, _MISSING) is item for key, item in zip(*self._before, strict=True))

    def restorable(self) -> bool:
        return True

    def restore(self) -> None:
        self.value.clear()
        self.value.update(dict(zip(*self._before, strict=True)))

    def children(self) -> Iterable[Any]:
        return self._before[1]


@cache
def _slots(of: type) -> list[str]:
    members = (item for base in of.__mro__ for item in vars(base).items() if "__slots__" in vars(base))
    return [name for name, member in members if type(member).__name__ == "member_descriptor"]


def attributes(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}  # type: ignore[arg-type]
    return {**getattr(value, "__dict__", {}), **slots}


class Attributes(Piece):
    """`is_data` tells a value that is part of a structure from one that an object merely keeps at hand."""

    def __init__(self, value: Any, is_data: Callable[[str, Any], bool]) -> None:
        super().__init__(value, attributes)
        self._is_data = is_data

    def grew(self) -> bool:
        now = attributes(self.value)
        return all(name in now for name in self._before) and all(
            item is self._before.get(name)
            or (self._before.get(name) is None and not self._is_data(name, item))
            for name, item in now.items()
        )

    def restorable(self) -> bool:
        return True

    def restore(self) -> None:
        for name in attributes(self.value).keys() - self._before.keys():
            object.__delattr__(self.value, name)
        own, slots = getattr(self.value, "__dict__", {}), _slots(type(self.value))  # type: ignore[arg-type]
        for name, item in self._before.items():
            if name in slots:
                object.__setattr__(self.value, name, item)
            else:
                own[name] = item

    def was_marked(self) -> bool:
        return _only_marks(self._before, attributes(self.value))

    def named(self) -> dict[str, Any]:
        return self._before


class File(Piece):
    """Its position. Only what is in memory also gets its content back."""

    def __init__(self, value: Any) -> None:
        in_memory = isinstance(value, io.BytesIO | io.StringIO)
        super().__init__(value, lambda file: (file.tell(), file.getvalue() if in_memory else None))
        self.blank = in_memory and not self._before[1]
        self._written: bool | None = None

    def was_written(self) -> bool:
        return self._before[1] is not None and self.restorable() and self.value.getvalue() != self._before[1]

    def restorable(self) -> bool:
        return not self.value.closed

    def restore(self) -> None:
        position, content = self._before
        if self._written is None:
            self._written = self.was_written()
        if self._written:
            self.value.seek(0)
            self.value.write(content)
            self.value.truncate()
        self.value.seek(position)


def _checksum(array: Any) -> int:
    """Depends on the order of the values, and is about as quick as reading them."""
    step = -(-array.nbytes // MAX_SUMMED_BYTES)
    if array.nbytes < 16 * WIDTH or array.dtype.hasobject:
        return zlib.crc32(array.tobytes())
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        array, step = array[::step], 1
    flat = array.ravel("K").view("u1")
    end = max(0, flat.size // (8 * WIDTH) - 1) * 8 * WIDTH
    rows = flat[:end].view("u8").reshape(-1, WIDTH)[::step]
    # Equal values can add up to nothing, so some are also taken as they are.
    return zlib.crc32(rows.sum(axis=0).tobytes() + rows[:, ::1021].tobytes() + flat[end:].tobytes())


def _is_zero(array: Any) -> bool:
    if array.dtype.hasobject or not array.flags.c_contiguous:
        return False
    flat = array.reshape(-1).view("u1")
    return not flat.size or not (flat[:4096].max() or flat.max())


class Array(Piece):
    """Restored where it lies, so that a call meets the same addresses and no new pages."""

    def __init__(self, value: Any, affordable: Callable[[int], bool]) -> None:
        self.value = value
        self._layout, memory = self._layout_now(), self._memory()
        self._sum = _checksum(memory)
        self.blank = _is_zero(memory)
        self._copy = memory.copy("K") if not self.blank and affordable(memory.nbytes) else None
        self.lacks_copy = self._copy is None and not self.blank
        self.held_bytes = 0 if self._copy is None else memory.nbytes

    def changed(self) -> bool:
        return self._layout_now() != self._layout or self.checksum() != self._sum

    def checksum(self) -> int:
        return _checksum(self._memory())

    def was_reordered(self) -> bool:
        """Whether it holds the bytes that it had, as after a sort."""
        if self._copy is None or self._copy.dtype.hasobject:
            return self._copy is not None
        before, now = (each.ravel("K").view("u1").sum(dtype="u8") for each in (self._copy, self._memory()))
        return bool(before == now)

    def _layout_now(self) -> Any:
        return self.value.shape, self.value.strides

    def _memory(self) -> Any:
        return sys.modules["numpy"].asarray(self.value)

    def restorable(self) -> bool:
        return not self.lacks_copy and self._layout_now() == self._layout

    def restore(self) -> None:
        if self._copy is None:
            self._memory().reshape(-1).view("u1").fill(0)
        else:
            self._memory()[...] = self._copy


class Buffer(Array):
    """A ctypes array or a memoryview."""

    def _layout_now(self) -> Any:
        return None

    def _memory(self) -> Any:
        import numpy

        return numpy.frombuffer(self.value, "u1")


class HostTensor(Array):
    """Read through its address: `Tensor.numpy` would forbid resizing it, and torch's operators start threads."""

    def _layout_now(self) -> Any:
        return self.value.shape, self.value.stride(), self.value.data_ptr()

    def _memory(self) -> Any:
        import numpy

        tensor, size = self.value, self.value.element_size()
        span = 1 + sum(
            (length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        memory = (ctypes.c_ubyte * (span * size)).from_address(tensor.data_ptr())
        if tensor.is_contiguous():
            return numpy.frombuffer(memory, "u1")
        return numpy.ndarray(tensor.shape, f"V{size}", memory, 0, [step * size for step in tensor.stride()])


class DeviceTensor(Piece):
    """Torch counts the writes to a tensor."""

    def __init__(self, value: Any, affordable: Callable[[int], bool]) -> None:
        super().__init__(value, lambda tensor: (tensor.shape, tensor._version))
        self._copy = value.detach().to("cpu", copy=True) if affordable(value.nbytes) else None
        self.lacks_copy = self._copy is None

    def restorable(self) -> bool:
        return not self.lacks_copy and self.value.shape == self._before[0]

    def restore(self) -> None:
        self.value.data.copy_(self._copy)


class Frame(Piece):
    """A DataFrame or Series of pandas."""

    def __init__(self, value: Any, affordable: Callable[[int], bool]) -> None:
        self.value, self._shape, self.lacks_copy = value, value.shape, not affordable(8 * value.size)
        self._step = 1 + len(value) // MAX_COMPARED_ROWS if self.lacks_copy else 1
        self._copy = value.iloc[:: self._step].copy()

    def changed(self) -> bool:
        return self.value.shape != self._shape or not self.value.iloc[:: self._step].equals(self._copy)

    def restorable(self) -> bool:
        return not self.lacks_copy

    def restore(self) -> None:
        self.value.__setstate__(self._copy.copy().__getstate__())
