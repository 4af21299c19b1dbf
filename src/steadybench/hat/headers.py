"""The parts of C's standard headers that kernels use. nvcc takes them from the host, and NVRTC has none."""

import math
from collections.abc import Mapping

import numpy as np

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
IMPLIED = ("math.h", "limits.h", "stddef.h")  # nvcc gives every kernel these
_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_SUFFIXES = {np.int64: "LL", np.uint32: "U", np.uint64: "ULL"}


def _macros(values: Mapping[str, object]) -> str:
    return "".join(f"#ifndef {name}\n#define {name} {value}\n#endif\n" for name, value in values.items())


def _types(aliases: Mapping[str, str]) -> str:
    return "".join(
        f"typedef {kind} {name}; namespace std {{ using ::{name}; }}\n" for name, kind in aliases.items()
    )


def _limits(names: Mapping[str, int]) -> str:
    """NAME_MIN, NAME_MAX and UNAME_MAX, for integers of so many bits."""
    values = {}
    for name, bits in names.items():
        signed, unsigned = np.dtype(f"int{bits}").type, np.dtype(f"uint{bits}").type
        largest = f"{np.iinfo(signed).max}{_SUFFIXES.get(signed, '')}"
        values[f"{name}_MAX"], values[f"{name}_MIN"] = largest, f"(-{largest} - 1)"
        values[f"U{name.replace('SCHAR', 'CHAR')}_MAX"] = (
            f"{np.iinfo(unsigned).max}{_SUFFIXES.get(unsigned, '')}"
        )
    return _macros(values)


def _floats(prefix: str, dtype: type[np.floating], suffix: str) -> str:
    kind = np.finfo(dtype)
    sizes = {"MAX": kind.max, "MIN": kind.smallest_normal, "EPSILON": kind.eps}
    values = {f"{prefix}_{name}": f"{float(size)!r}{suffix}" for name, size in sizes.items()}
    return _macros({**values, f"{prefix}_MANT_DIG": kind.nmant + 1})


# Only the first is a constant expression, and CUDA 12 may lack it.
_FLOAT_OF = """#if __CUDACC_VER_MAJOR__ >= 13
#define __FLOAT_OF(bits) __builtin_bit_cast(float, bits)
#else
#define __FLOAT_OF(bits) __int_as_float(bits)
#endif
"""
_MATH = {
    "INFINITY": "__FLOAT_OF(0x7f800000)",
    "HUGE_VALF": "INFINITY",
    "HUGE_VAL": "((double)INFINITY)",
    "NAN": "__FLOAT_OF(0x7fc00000)",
    "M_E": math.e,
    "M_LOG2E": math.log2(math.e),
    "M_LN2": math.log(2),
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}
_SIZED = {
    f"{prefix}int{bits}_t": f"{sign} {kind}"
    for bits, kind in _INTEGERS.items()
    for sign, prefix in (("signed", ""), ("unsigned", "u"))
}
_C_HEADERS = {
    "math": _FLOAT_OF + _macros(_MATH),
    "float": _floats("FLT", np.float32, "F") + _floats("DBL", np.float64, ""),
    "limits": _limits({"SCHAR": 8, "SHRT": 16, "INT": 32, "LLONG": 64}) + _macros({"CHAR_BIT": 8}),
    "stdint": _types(_SIZED | {"intptr_t": "long long", "uintptr_t": "unsigned long long"})
    + _limits({f"INT{bits}": bits for bits in _INTEGERS}),
    # What kernels use of these, such as size_t, assert, printf and memcpy, is built in.
    "stddef": "namespace std { using ::size_t; using ::ptrdiff_t; }\n",
    **dict.fromkeys(("assert", "stdio", "stdlib", "string"), ""),
}
HEADERS = {
    **{f"{name}.h": f"#pragma once\n{text}" for name, text in _C_HEADERS.items()},
    **{f"c{name}": f"#include <{name}.h>\n" for name in _C_HEADERS},
}
