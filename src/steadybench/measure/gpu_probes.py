"""A GPU's probes, through its driver alone: they are the same in every worker, and leave nothing in a framework."""

import weakref
from ctypes import addressof, c_size_t, c_uint32, c_uint64, c_void_p

from steadybench.measure.device_timers import latency_timer
from steadybench.measure.driver import MULTIPROCESSORS, Gpu

STRINGS_ARE_CODE = True
COPIED_BYTES = 1 << 29
BLOCKS_PER_MULTIPROCESSOR, THREADS, TURNS, STEPS = 8, 256, 8192, 32
_STEP = "fma.rn.f32 %x, %x, %half, %half;\n"
# The driver compiles this for whichever GPU it has. Each thread halves its distance to 1, over and over.
PTX = f""".version 6.0
.target sm_60
.address_size 64
.visible .entry multiply_add(.param .u64 out, .param .u32 turns) {{
.reg .f32 %x, %half;
.reg .u32 %left;
.reg .u64 %out;
.reg .pred %more;
ld.param.u64 %out, [out];
ld.param.u32 %left, [turns];
mov.f32 %half, 0f3F000000;
ld.global.f32 %x, [%out];
turn:
{_STEP * STEPS}
sub.u32 %left, %left, 1;
setp.ne.u32 %more, %left, 0;
@%more bra turn;
st.global.f32 [%out+4], %x;
ret;
}}
"""


class GpuProbes:
    """`multiply` times calls that do `flops` each, and `copy` calls that move `bytes`. The GPU must be current."""

    def __init__(self, gpu: Gpu) -> None:
        driver, size = gpu.driver, c_size_t(COPIED_BYTES)
        start = gpu.allocate(2 * COPIED_BYTES, self)
        source, target, turns = c_uint64(start), c_uint64(start + COPIED_BYTES), c_uint32(TURNS)
        driver.call("cuMemsetD8_v2", source, 1, size)
        module = driver.make(c_void_p, "cuModuleLoadData", PTX.encode())
        weakref.finalize(self, driver.library.cuModuleUnload, module)
        kernel = driver.make(c_void_p, "cuModuleGetFunction", module, b"multiply_add")
        blocks = BLOCKS_PER_MULTIPROCESSOR * gpu.attribute(MULTIPROCESSORS)

        def multiply() -> None:
            parameters = (c_void_p * 2)(addressof(source), addressof(turns))
            driver.call("cuLaunchKernel", kernel, blocks, 1, 1, THREADS, 1, 1, 0, None, parameters, None)

        self.flops, self.bytes = 2 * blocks * THREADS * TURNS * STEPS, 2 * COPIED_BYTES
        self.multiply = latency_timer(multiply, lambda _: gpu.wait())
        self.copy = latency_timer(
            lambda: driver.call("cuMemcpyDtoD_v2", target, source, size), lambda _: gpu.wait()
        )
