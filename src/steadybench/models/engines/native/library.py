"""Builds the kernels on first use and registers them with JAX."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from pathlib import Path

import jax
import jaxlib

from steadybench.toolchain.build import shared_library

FOLDER = Path(__file__).parent
# Not -ffast-math: the exponential depends on exact rounding, and a NaN must reach the output check.
FLAGS = ("-std=c++17", "-ffp-contract=fast", "-fno-math-errno", "-pthread")


@functools.cache
def load_kernels() -> ctypes.CDLL:
    """Returns the functions of handlers.cc that are not for XLA."""
    sources = [FOLDER / "handlers.cc", *sorted(FOLDER.glob("*.h"))]
    # The version is among the flags so that other XLA headers at the same path give a new build.
    xla = ("-isystem", jax.ffi.include_dir(), f"-DSTEADY_JAXLIB={jaxlib.__version__}")
    library = ctypes.CDLL(str(shared_library("decoder", sources, (*FLAGS, "-fvisibility=hidden", *xla))))
    for name in ("steady_linear", "steady_lookup", "steady_attend", "steady_step_heads", "steady_step_block"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform="cpu")
    size = ctypes.c_int64
    matrix = ctypes.c_int, ctypes.c_void_p, size, size
    library.steady_multiplies_bfloat16.restype = ctypes.c_bool
    library.steady_panel_bytes.argtypes, library.steady_panel_bytes.restype = [ctypes.c_int, size], size
    library.steady_pack_in_place.argtypes = [*matrix, size]
    library.steady_pack.argtypes = [*matrix, ctypes.c_void_p, size, size]
    return library


@contextlib.contextmanager
def timed_blocks() -> Iterator[ctypes.Array[ctypes.c_double]]:
    """The seconds that the kernel for a whole block spends on attention, and on the MLP, in calls that end here."""
    seconds = (ctypes.c_double * 2)()
    load_kernels().steady_time_blocks(seconds)
    try:
        yield seconds
    finally:
        load_kernels().steady_time_blocks(None)
