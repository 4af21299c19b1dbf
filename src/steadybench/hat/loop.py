"""The C source of the timing loop, generated for one signature. No text from the package enters it."""

import ctypes
import tempfile
from collections.abc import Callable
from pathlib import Path

from steadybench.hat.inputs import VALUE_SLOT_BYTES
from steadybench.hat.signature import Function, Passing
from steadybench.toolchain.build import shared_library

STRINGS_ARE_CODE = True  # so none is left out of a key as a message
_SOURCE = """\
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

static int64_t now_ns(void) {{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}}

int64_t timed_loop({returned} (*function)({types}), void (*release)(void *), char *slots,
                   const size_t *offsets, char *sets, size_t set_bytes, size_t count, size_t first, size_t calls) {{
{declarations}
    char *set = sets + first * set_bytes, *const end = sets + count * set_bytes;
    const int64_t start = now_ns();
    for (; calls; calls--) {{
        {store}function({arguments});
{releases}
        set += set_bytes;
        if (set == end) set = sets;
    }}
    return now_ns() - start;
}}
"""


def loop_source(function: Function) -> str:
    types, arguments, declarations, releases = [], [], [], []
    for n, argument in enumerate(function.arguments):
        if argument.passing is Passing.VALUE:
            carrier = str(argument.element.carrier)
            types.append(carrier)
            declarations.append(f"    const {carrier} a{n} = *({carrier} *)(slots + {n * VALUE_SLOT_BYTES});")
            arguments.append(f"a{n}")
            continue
        types.append("void *")
        declarations.append(f"    const size_t a{n} = offsets[{n}];")
        arguments.append(f"set + a{n}")
        if argument.passing is Passing.ALLOCATED:
            result = f"*(void **)(set + a{n})"
            releases.append(f"        if (release && {result}) {{ release({result}); {result} = NULL; }}")
    returned = function.returns.carrier if function.returns else "void"
    last_slot = len(function.arguments) * VALUE_SLOT_BYTES
    return _SOURCE.format(
        returned=returned,
        types=", ".join(types) or "void",
        declarations="\n".join(declarations),
        store=f"*({returned} *)(slots + {last_slot}) = " if function.returns else "",
        arguments=", ".join(arguments),
        releases="\n".join(releases),
    )


def build_loop(function: Function) -> Callable[..., int]:
    """`timed_loop`, which returns nanoseconds. Raises BuildError."""
    with tempfile.TemporaryDirectory(prefix="steadybench-hat-") as folder:
        source = Path(folder, "loop.c")
        source.write_text(loop_source(function))
        loop = ctypes.CDLL(str(shared_library("hat-loop", [source]))).timed_loop
    loop.argtypes = [ctypes.c_void_p] * 5 + [ctypes.c_size_t] * 4
    loop.restype = ctypes.c_int64
    return loop
