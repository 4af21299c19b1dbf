"""The loops of kernels.c as cases."""

import ctypes
import os
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.calibration.peak import peak_case
from steadybench.errors import BenchmarkError
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.closeness import require_close
from steadybench.toolchain.build import shared_library

GROW = {"float32": 0, "float64": 1}  # with the next four, `enum Task` of kernels.c
FILL, READ, WARM_AND_READ, GIVEN_LOOP = 2, 3, 4, 5
BLOCK_BYTES = 512  # what one turn of the read loop takes with the widest vectors
GROWTH_TOLERANCE = 5e-5  # above float32's rounding, and below what one missing step would change


class Kernels:
    """Raises BuildError where the loops cannot be compiled."""

    def __init__(self, threads: int) -> None:
        source = Path(__file__).with_name("kernels.c")
        self._library = ctypes.CDLL(
            str(shared_library("peaks", [source], ("-pthread", "-ffp-contract=fast")))
        )
        pointer, whole = ctypes.c_void_p, ctypes.c_int64
        self._run = self._library.run_threads
        self._run.argtypes = (ctypes.c_int, ctypes.c_int, pointer, whole, pointer, whole, pointer, pointer)
        self._run.restype = ctypes.c_double
        self.threads = threads
        # With cores to spare the scheduler chooses better: it knows which of them share hardware.
        allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self._cpus = np.array(allowed if len(allowed) == threads else [-1] * threads, np.intc)

    def _constant(self, name: str) -> int:
        return ctypes.c_int.in_dll(self._library, name).value

    def run(self, task: int, calls: int, data: np.ndarray, loop: Any = None) -> tuple[float, np.ndarray]:
        """The seconds taken, and each thread's result. `loop` is a C function, for GIVEN_LOOP."""
        results = np.zeros(self.threads, np.uint64)
        arguments = (self._cpus.ctypes.data, calls, data.ctypes.data, data.size // self.threads)
        seconds = self._run(task, self.threads, *arguments, loop, results.ctypes.data)
        if seconds < 0:
            raise BenchmarkError(f"could not start {self.threads} threads. Lower the device's `threads`.")
        return seconds, results

    def fma_case(self, dtype: str) -> BenchmarkCase:
        vector_bytes, chains, steps = map(self._constant, ("vector_bytes", "chains", "steps"))
        lanes, nothing = vector_bytes // np.dtype(dtype).itemsize, np.empty(0, np.uint64)
        expected = np.full(self.threads, lanes * chains * (chains + 1) / 2 * (1 + 1 / steps) ** steps)
        return peak_case(
            lambda: self.run(GROW[dtype], 1, nothing)[1].view(np.float64),
            lambda sums: require_close(sums, expected, GROWTH_TOLERANCE, "the sum of the chains"),
            {"flops": 2 * lanes * chains * steps * self.threads},
            {"method": f"native, {8 * vector_bytes}-bit vectors"},
            timer=lambda calls: self.run(GROW[dtype], calls, nothing)[0],
        )

    def read_case(self, size_bytes: int, cached: bool, details: dict[str, Any]) -> BenchmarkCase:
        words = max(1, size_bytes // self.threads // BLOCK_BYTES) * BLOCK_BYTES // 8 * self.threads
        buffer = np.empty(words + BLOCK_BYTES // 8, np.uint64)
        data = buffer[-buffer.ctypes.data % BLOCK_BYTES // 8 :][:words]
        self.run(FILL, 1, data)  # by the threads that read it, so that each finds its part in nearby memory
        task = WARM_AND_READ if cached else READ
        return peak_case(
            lambda: self.run(task, 1, data)[1],
            lambda sums: sum(sums.tolist()) == words * (words - 1) // 2,
            {"bytes": data.nbytes},
            details | {"method": "native"},
            timer=lambda calls: self.run(task, calls, data)[0],
        )
