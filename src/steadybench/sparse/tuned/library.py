"""Builds and loads the C++ beside this file."""

from __future__ import annotations

import ctypes
import functools
import warnings
from ctypes import c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.sparse.keys import OUTSIDE_INT32, REPEATED_VOXEL
from steadybench.toolchain.build import shared_library

SOURCES = [Path(__file__).with_name(name) for name in ("search.cpp", "convolve.cpp", "tiled_map.h")]
FLAGS = ("-std=gnu++17", "-ffp-contract=fast")
# OpenMP shares torch's threads, which spin between ops. Apple's compiler has only plain threads.
THREAD_FLAGS = ("-fopenmp", "-pthread")


class KeysTooWide(Exception):
    """The bounding box has over 2**128 cells, which takes all four columns spanning int32."""


_ERRORS: dict[int, tuple[type[Exception], str]] = {  # `Status` in tiled_map.h
    1: (ValueError, REPEATED_VOXEL),
    2: (ValueError, OUTSIDE_INT32),
    3: (KeysTooWide, ""),
    4: (MemoryError, "out of memory in the tuned sparse convolution"),
}
_RETURNING_STATUS = {
    "map_match": [c_void_p, c_int64, c_void_p, c_int64, c_void_p, c_int, c_void_p],
    "map_generate": [c_void_p, c_int64, c_void_p, c_int, c_void_p, c_void_p],
    "map_reverse": [c_void_p] * 2,
    "convolve": [c_void_p, c_void_p, c_int64, c_void_p, c_void_p, c_int64, c_int],
    "weight_gradient": [c_void_p, c_void_p, c_int64, c_void_p, c_int64, c_void_p, c_int],
}
_RETURNING_NOTHING = {
    "map_describe": [c_void_p] * 2,
    "map_take_coords": [c_void_p] * 2,
    "map_count_pairs": [c_void_p] * 2,
    "map_export": [c_void_p] * 4,
    "map_free": [c_void_p],
}


def _raise_on_failure(status: Any, *_: Any) -> Any:
    if status:
        kind, message = _ERRORS[status]
        raise kind(message)
    return status


def build(flags: tuple[str, ...]) -> ctypes.CDLL:
    built = ctypes.CDLL(str(shared_library("sparse", SOURCES, (*FLAGS, *flags))))
    for name, arguments in _RETURNING_STATUS.items():
        getattr(built, name).argtypes = arguments
        getattr(built, name).errcheck = _raise_on_failure
    for name, arguments in _RETURNING_NOTHING.items():
        getattr(built, name).argtypes = arguments
        getattr(built, name).restype = None
    return built


@functools.cache
def load() -> ctypes.CDLL | str:
    """The library, or the reason why there is none."""
    for threading in THREAD_FLAGS:
        try:
            return build((threading,))
        except (BenchmarkError, OSError) as error:
            reason = " ".join(str(error).split())
    warnings.warn(f"sparse ops take the slower portable path: {reason}", RuntimeWarning, stacklevel=1)
    return reason


def library() -> ctypes.CDLL:
    loaded = load()
    if isinstance(loaded, str):
        raise BenchmarkError(loaded)
    return loaded
