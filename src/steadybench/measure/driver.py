"""The few calls of NVIDIA's driver API that waiting for a GPU, and launching on it, take.

They act on the GPU's primary context, which JAX, torch and every other user of CUDA's runtime share.
"""

import contextlib
import ctypes
import os
import weakref
from collections.abc import Callable, Iterator
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from steadybench.errors import BenchmarkError, SkipCase

LIBRARY = "libcuda.so.1"
# From cuda.h.
MULTIPROCESSORS, SHARED_BYTES_PER_BLOCK, L2_BYTES, CAPABILITY_MAJOR, CAPABILITY_MINOR = 16, 97, 38, 75, 76
MAX_DYNAMIC_SHARED_BYTES = 8
OUT_OF_MEMORY = 2
KERNEL_FAULTS = range(700, 722)  # such as an illegal address, which any later call may report
# A cache does not evict strictly its oldest line, so a flush writes several times its size.
FLUSHED_CACHES = 4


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
        self.check(name, getattr(self.library, name)(*arguments))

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
            raise MemoryError(message) if status == OUT_OF_MEMORY else BenchmarkError(message)


class Gpu:
    """One GPU. The driver's calls go to it while it is `current`."""

    def __init__(self, index: int, stays_current: bool = True) -> None:
        """If it `stays_current` for this thread, torch takes it for its current device too."""
        self.driver = Driver()
        self._device = self.driver.make(c_int, "cuDeviceGet", index)
        self._context = self.driver.make(c_void_p, "cuDevicePrimaryCtxRetain", self._device)
        self._popped = ctypes.byref(c_void_p())
        if stays_current:
            self.driver.call("cuCtxSetCurrent", self._context)
        self.capability = 10 * self.attribute(CAPABILITY_MAJOR) + self.attribute(CAPABILITY_MINOR)
        self.memory_bytes = self.driver.make(c_size_t, "cuDeviceTotalMem_v2", self._device).value

    def attribute(self, which: int) -> int:
        return self.driver.make(c_int, "cuDeviceGetAttribute", which, self._device).value

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        self.driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self.driver.library.cuCtxPopCurrent_v2(self._popped)

    def wait(self) -> None:
        """Until every stream is done. It is on the clock, so it does without `current` and `call`."""
        library = self.driver.library
        if not (status := library.cuCtxPushCurrent_v2(self._context)):
            status = library.cuCtxSynchronize()
            library.cuCtxPopCurrent_v2(self._popped)
        if status:
            self.driver.check("cuCtxSynchronize", status)

    def allocate(self, size: int, owner: object) -> int:
        """Memory that lasts as long as `owner`, and that no framework counts as its own."""
        with self.current():
            pointer = self.driver.make(c_uint64, "cuMemAlloc_v2", c_size_t(max(size, 1)))
        weakref.finalize(owner, self._free, pointer)
        return pointer.value

    def _free(self, pointer: c_uint64) -> None:
        with contextlib.suppress(BenchmarkError), self.current():
            self.driver.call("cuMemFree_v2", pointer)

    def flusher(self) -> Callable[[], None]:
        """A function that pushes everything out of the L2 cache, and returns when that is done."""
        size = FLUSHED_CACHES * self.attribute(L2_BYTES)

        def flush() -> None:
            self.wait()  # what another stream still has to do would come after it
            with self.current():
                self.driver.call("cuMemsetD8_v2", pointer, 1, c_size_t(size))
            self.wait()

        pointer = c_uint64(self.allocate(size, flush))
        return flush


_in_use: dict[tuple[str, int], Gpu] = {}


def _has_context(index: int) -> bool:
    try:
        library = ctypes.CDLL(LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return False
    device, flags, active = c_int(), c_int(), c_int()
    status = library.cuDeviceGet(ctypes.byref(device), index)  # it fails before `cuInit`
    status = status or library.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value) or status in KERNEL_FAULTS


def wait_if_in_use(index: int) -> None:
    """As `Gpu.wait`, but it starts nothing: a case may yet set CUDA's variables, or fork."""
    if (LIBRARY, index) not in _in_use and _has_context(index):
        _in_use[LIBRARY, index] = Gpu(index, stays_current=False)
    if gpu := _in_use.get((LIBRARY, index)):
        gpu.wait()
