"""The C types that a HAT argument can have, and how each is stored and passed."""

import ctypes
import re
from dataclasses import dataclass
from typing import Any

from steadybench.errors import BenchmarkError

STRINGS_ARE_CODE = True  # so none is left out of a key as a message


@dataclass(frozen=True)
class ElementType:
    """`dtype` is NumPy's name. `carrier` is the C type that holds the value in a call, if any."""

    dtype: str
    size_bytes: int
    carrier: str | None

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    @property
    def integer_range(self) -> range:
        count = 256**self.size_bytes
        return range(count) if self.dtype.startswith("u") else range(-count // 2, count // 2)

    @property
    def ctype(self) -> Any:
        assert self.carrier is not None
        return getattr(ctypes, "c_" + self.carrier.removesuffix("_t").replace(" ", ""))


def _integer(size_bytes: int, signed: bool) -> ElementType:
    name = f"{'' if signed else 'u'}int{8 * size_bytes}"
    return ElementType(name, size_bytes, f"{name}_t")


POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
_INTEGER_WORDS = {"signed", "unsigned", "char", "short", "int", "long"}
_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__"}
_NAMED = {
    **{f"int{8 * size}_t": _integer(size, True) for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}_t": _integer(size, False) for size in (1, 2, 4, 8)},
    **dict.fromkeys(["ssize_t", "ptrdiff_t", "intptr_t"], _integer(POINTER_BYTES, True)),
    **dict.fromkeys(["size_t", "uintptr_t"], _integer(POINTER_BYTES, False)),
    **dict.fromkeys(["bool", "_Bool"], ElementType("bool", 1, "bool")),
    **dict.fromkeys(["float", "float32_t"], ElementType("float32", 4, "float")),
    **dict.fromkeys(["double", "float64_t"], ElementType("float64", 8, "double")),
    "double long": ElementType("longdouble", ctypes.sizeof(ctypes.c_longdouble), "long double"),
    # HAT headers define these two as uint16_t, so they travel in an integer register.
    "float16_t": ElementType("float16", 2, "uint16_t"),
    "bfloat16_t": ElementType("bfloat16", 2, "uint16_t"),
    # The compilers' own half types travel in the low bytes of a floating-point register.
    **dict.fromkeys(["_Float16", "__fp16", "half", "__half"], ElementType("float16", 2, "float")),
    **dict.fromkeys(["__bf16", "__nv_bfloat16"], ElementType("bfloat16", 2, "float")),
    **dict.fromkeys(["_Complex float", "complex float"], ElementType("complex64", 8, None)),
    **dict.fromkeys(["_Complex double", "complex double"], ElementType("complex128", 16, None)),
}


def element_type(spelling: str) -> ElementType:
    """The type that C spells so; qualifiers and pointer stars are ignored."""
    words = sorted(type_words(spelling))
    if found := _NAMED.get(" ".join(words)):
        return found
    if words and set(words) <= _INTEGER_WORDS:
        if "char" in words:
            size = 1
        elif "short" in words:
            size = ctypes.sizeof(ctypes.c_short)
        else:
            widths = (ctypes.c_int, ctypes.c_long, ctypes.c_longlong)
            size = ctypes.sizeof(widths[min(words.count("long"), 2)])
        return _integer(size, "unsigned" not in words)
    raise BenchmarkError(
        f"{spelling[:80]!r} is not a C number type. Describe a struct as an array of uint8_t"
    )


def type_words(spelling: str) -> list[str]:
    """The words that name the type itself."""
    words = re.findall(r"\w+", spelling.replace("std::", ""))
    return [word for word in words if word not in _QUALIFIERS]
