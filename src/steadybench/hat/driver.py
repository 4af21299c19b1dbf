"""The few calls of NVIDIA's driver API that launching and timing a kernel takes."""

import ctypes
import os
import sys
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase

LIBRARY = "libcuda.so.1"
# From cuda.h.
SHARED_BYTES_PER_BLOCK, L2_BYTES, CAPABILITY_MAJOR, CAPABILITY_MINOR = 97, 38, 75, 76
MAX_DYNAMIC_SHARED_BYTES = 8
OUT_OF_MEMORY = 2
# A kernel's own faults, such as an illegal address. After one, CUDA fails every call until the process ends.
KERNEL_FAULTS = (700, 702, 710, 714, 715, 716, 717, 718, 719)


class Driver:
    """Integers pass as C `int`; wrap anything wider in its ctypes type."""

    def __init__(self) -> None:
        """Raises SkipCase if there is no usable GPU."""
        try:
            self.library = ctypes.CDLL(LIBRARY)
            self.call("cuInit", 0)
        except (OSError, BenchmarkError) as error:
            raise SkipCase(f"there is no CUDA GPU here ({error})", transient=True) from None

    def call(self, name: str, *arguments: Any) -> None:
        self.check(name, self.library[name](*arguments))

    def make(self, kind: Any, name: str, *arguments: Any) -> Any:
        """For a call whose first argument receives its result."""
        result = kind()
        self.call(name, ctypes.byref(result), *arguments)
        return result

    def check(self, name: str, status: int) -> None:
        if status:
            text = ctypes.c_char_p()
            self.library.cuGetErrorString(status, ctypes.byref(text))
            message = f"{name} failed: {(text.value or b'unknown error').decode()} (CUDA error {status})"
            if status in KERNEL_FAULTS:  # so the row is `crashed`, and the next function gets a fresh worker
                print(message, file=sys.stderr, flush=True)
                os._exit(1)
            raise MemoryError(message) if status == OUT_OF_MEMORY else BenchmarkError(message)


class Gpu:
    """One GPU, made current for this thread."""

    def __init__(self, index: int) -> None:
        self.driver = Driver()
        self._device = self.driver.make(ctypes.c_int, "cuDeviceGet", index)
        context = self.driver.make(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", self._device)
        self.driver.call("cuCtxSetCurrent", context)
        self.capability = 10 * self.attribute(CAPABILITY_MAJOR) + self.attribute(CAPABILITY_MINOR)
        self.memory_bytes = self.driver.make(ctypes.c_size_t, "cuDeviceTotalMem_v2", self._device).value

    def attribute(self, which: int) -> int:
        return self.driver.make(ctypes.c_int, "cuDeviceGetAttribute", which, self._device).value
