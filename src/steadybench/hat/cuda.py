"""Launches a package's kernel on a GPU, and times it as the harness times any call there."""

import itertools
import re
import weakref
from ctypes import c_size_t, c_uint64, c_void_p

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.hat.guards import MARGIN_BYTES
from steadybench.hat.inputs import InputSets
from steadybench.hat.package import Target
from steadybench.hat.rotation import Rotation
from steadybench.hat.signature import Passing
from steadybench.hat.target import refusal
from steadybench.measure.device_timers import latency_timer, queued_timer
from steadybench.measure.driver import MAX_DYNAMIC_SHARED_BYTES, SHARED_BYTES_PER_BLOCK, Gpu

GPU_ALIGNMENT_BYTES = 256  # what cudaMalloc gives, and so what kernels assume


def runs_on(instruction_set: str, capability: int) -> bool:
    """sm_90a is for that chip alone, sm_100f for the later ones of its family too, and sm_90 for all later ones."""
    wanted = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)([a-z]?)", instruction_set.lower())
    if wanted is None:
        return True
    least = int(wanted[1] + wanted[2])
    return least <= capability <= {"a": least, "f": least // 10 * 10 + 9}.get(wanted[3], capability)


def require_gpu_target(target: Target, gpu: Gpu) -> None:
    unmet = []
    if not runs_on(target.gpu_instruction_set, gpu.capability):
        unmet.append(f"it needs {target.gpu_instruction_set}, and this GPU is sm_{gpu.capability}")
    for kind, needed_kb, present in (
        ("global", target.gpu_global_memory_kb, gpu.memory_bytes),
        ("shared", target.gpu_shared_memory_kb, gpu.attribute(SHARED_BYTES_PER_BLOCK)),
    ):
        if needed_kb > present >> 10:
            unmet.append(f"it needs {needed_kb} KB of {kind} memory, and this GPU has {present >> 10}")
    if unmet:
        raise SkipCase(refusal(unmet), transient=True)


class CudaRotation(Rotation):
    timer = "cuda"

    def __init__(self, inputs: InputSets, count: int, gpu: Gpu, code: bytes, symbol: bytes) -> None:
        super().__init__(inputs, count)
        function, launch = inputs.function, inputs.function.launch
        assert launch is not None
        if function.allocates or function.output_sizes or function.returns:
            raise BenchmarkError(f"{function.name}: a kernel cannot return, allocate or size a result.")
        driver = self._driver = gpu.driver
        module = driver.make(c_void_p, "cuModuleLoadData", code)
        weakref.finalize(self, driver.library.cuModuleUnload, module)
        kernel = driver.make(c_void_p, "cuModuleGetFunction", module, symbol)
        if launch.shared_bytes:  # over 48 KiB must be asked for
            driver.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_BYTES, launch.shared_bytes)
        self._gpu, self._timer = gpu, latency_timer
        self._sets = gpu.allocate(count * inputs.set_bytes + 2 * MARGIN_BYTES, self) + MARGIN_BYTES
        self._template = gpu.allocate(inputs.template.size, self)
        if inputs.set_bytes:
            source = c_void_p(inputs.template.ctypes.data)
            driver.call("cuMemcpyHtoD_v2", c_uint64(self._template), source, c_size_t(inputs.template.size))
        self._launch = (kernel, *launch.grid, *launch.block, launch.shared_bytes, None)  # the default stream
        self._parameters = self._parameter_table()

    def _parameter_table(self) -> list[c_void_p]:
        """For each set, what a launch takes: an array of pointers to the arguments' values."""
        inputs, arguments = self.inputs, self.inputs.function.arguments
        sets = np.arange(self.count, dtype=np.uint64)
        self._addresses = np.zeros((len(arguments), self.count), np.uint64)
        self._table = np.zeros((self.count, len(arguments) + 1), np.uint64)
        for position, argument in enumerate(arguments):
            if argument.passing is Passing.VALUE:
                self._table[:, position] = inputs.slots[position].ctypes.data
            else:
                addresses = self._addresses[position]
                addresses[:] = self._sets + inputs.offsets[argument.name] + sets * inputs.set_bytes
                self._table[:, position] = addresses.ctypes.data + sets * addresses.itemsize
        start, row_bytes = self._table.ctypes.data, self._table.strides[0]
        return [c_void_p(start + index * row_bytes) for index in range(self.count)]

    def _run(self, first: int, calls: int) -> float:
        launch, fixed, parameters = self._driver.library.cuLaunchKernel, self._launch, self._parameters
        turns, count, wait = itertools.count(first), self.count, self._gpu.wait

        def call() -> None:
            if status := launch(*fixed, parameters[next(turns) % count], None):
                self._driver.check("cuLaunchKernel", status)

        return self._timer(call, lambda _: wait())(calls)

    def time_queued(self, calls: int) -> float:
        """As `time`, but with one wait for all the calls between two restores."""
        self._timer = queued_timer
        try:
            return self.time(calls)
        finally:
            self._timer = latency_timer

    def _restore(self) -> None:
        """Whole sets, in a few large copies."""
        total, block = self.count * self.inputs.set_bytes, self.inputs.template.size
        for start in range(0, total, max(block, 1)):
            size = c_size_t(min(block, total - start))
            self._driver.call("cuMemcpyDtoD_v2", c_uint64(self._sets + start), c_uint64(self._template), size)
        self._driver.call("cuCtxSynchronize")

    def _read(self, start: int, size: int) -> np.ndarray:
        memory = np.empty(size, np.uint8)
        if size:
            source = c_uint64(self._sets + start)
            self._driver.call("cuMemcpyDtoH_v2", c_void_p(memory.ctypes.data), source, c_size_t(size))
        return memory

    def _write(self, start: int, data: np.ndarray) -> None:
        if data.size:
            source = c_void_p(data.ctypes.data)
            self._driver.call("cuMemcpyHtoD_v2", c_uint64(self._sets + start), source, c_size_t(data.size))
