"""llama.cpp's C interface, with what it logs: that is its only word on why it failed, and on what it chose."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from steadybench.errors import Unsupported
from steadybench.files.terminal import clipped, printable
from steadybench.measure.devices import Device
from steadybench.models.engines.installed import setup_command
from steadybench.toolchain.cpu import cpu_flags

_ERROR = 4  # a level of ggml's log
_POOL_OPTIONS_BYTES = 4096  # more than ggml_threadpool_params takes
_SETUP = f"run `{setup_command('llama.cpp')}`"


@dataclass
class Log:
    entries: list[tuple[int, str]] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.entries)

    @property
    def cause(self) -> str:
        """The first error, since the later ones only say that something failed."""
        first = next((text for level, text in self.entries if level == _ERROR), "it logged no cause")
        return printable(clipped(" ".join(first.split()), 300))


_listening: list[Log] = []


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def _on_log(level: int, text: bytes, user_data: int | None) -> None:
    for log in _listening:
        log.entries.append((level, text.decode(errors="replace")))


@contextlib.contextmanager
def logged() -> Iterator[Log]:
    _listening.append(log := Log())
    try:
        yield log
    finally:
        _listening.pop()


@functools.cache
def api() -> Any:
    try:
        import llama_cpp
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise Unsupported(f"llama.cpp cannot be loaded ({error}): {_SETUP}") from error
    llama_cpp.llama_log_set(_on_log, None)
    llama_cpp.llama_backend_init()
    return llama_cpp


@functools.cache
def unbound(name: str, result: Any, *arguments: Any) -> Any:
    """A function of llama.cpp or ggml that the package leaves out."""
    return ctypes.CFUNCTYPE(result, *arguments)((name, api().llama_cpp._lib))


def type_name(number: int) -> str:
    return unbound("ggml_type_name", ctypes.c_char_p, ctypes.c_int)(number).decode()


def type_number(name: str) -> int:
    return next(
        number for number in range(api().GGML_TYPE_COUNT) if type_name(number).lower() == name.lower()
    )


def block_values(number: int) -> int:
    return unbound("ggml_blck_size", ctypes.c_int64, ctypes.c_int)(number)


def type_bytes(number: int) -> float:
    """Of one value, with its share of the scales."""
    return unbound("ggml_type_size", ctypes.c_size_t, ctypes.c_int)(number) / block_values(number)


@functools.cache
def _pool(threads: int) -> int | None:
    options = ctypes.create_string_buffer(_POOL_OPTIONS_BYTES)
    unbound("ggml_threadpool_params_init", None, ctypes.c_void_p, ctypes.c_int)(options, threads)
    return unbound("ggml_threadpool_new", ctypes.c_void_p, ctypes.c_void_p)(options)


def attach_pool(context: int, threads: int) -> None:
    """As llama-bench does. Without one, each call makes and ends its own."""
    # A build that loads its CPU back end at run time has no such name.
    with contextlib.suppress(AttributeError):
        unbound("llama_attach_threadpool", None, *[ctypes.c_void_p] * 3)(context, _pool(threads), None)


def features() -> str:
    return api().llama_print_system_info().decode()


def require_fit_build(device: Device) -> list[str]:
    """Notes on the build. One that would misrepresent the device is refused."""
    built = features()
    if device.kind == "cuda":
        if "CUDA :" not in built or not api().llama_supports_gpu_offload():
            raise Unsupported(f"this llama.cpp has no CUDA back end, or that finds no GPU: {_SETUP}")
        return []
    if "avx2" in cpu_flags() and "AVX2 = 1" not in built:
        raise Unsupported(f"this llama.cpp was built without AVX2, which this CPU has: {_SETUP}")
    if "avx512f" in cpu_flags() and "AVX512 = 1" not in built:
        return [f"this llama.cpp was built without AVX-512, which this CPU has: {_SETUP}"]
    return []
