"""Cases whose time or memory is known apart from the harness. On a CPU they are small, and kernels are sleeps."""

import ctypes
import os
import time

import numpy as np

from steadybench import BenchmarkCase
from steadybench.measure.driver import Gpu

SPIN_MS, CHASED_LINES, LINE_BYTES = 2, 2000, 512
LARGE_MB, SMALL_MB, CHECK_MB = 400, 8, 600
# `spin` runs for that many nanoseconds. `chase` makes that many loads past L1, each waiting for the one before.
PTX = f""".version 6.0
.target sm_60
.address_size 64
.visible .entry spin(.param .u64 unused, .param .u64 count) {{
    .reg .u64 %now, %end;
    .reg .pred %more;
    ld.param.u64 %end, [count];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %more, %now, %end;
    @%more bra again;
    ret;
}}
.visible .entry chase(.param .u64 zeros, .param .u64 count) {{
    .reg .u64 %at, %left, %zero;
    .reg .pred %more;
    ld.param.u64 %at, [zeros];
    ld.param.u64 %left, [count];
again:
    ld.global.cg.u64 %zero, [%at];
    add.u64 %at, %at, %zero;
    add.u64 %at, %at, {LINE_BYTES};
    sub.u64 %left, %left, 1;
    setp.ne.u64 %more, %left, 0;
    @%more bra again;
    st.global.u64 [%at], %zero;
    ret;
}}
"""


def on_gpu():
    return os.environ["JAX_PLATFORMS"] != "cpu"


def kernel(name, count, address=None):
    """A launch that no framework knows of."""
    if not on_gpu():
        return lambda: time.sleep(SPIN_MS / 1000)
    gpu, size = Gpu(0), (CHASED_LINES + 1) * LINE_BYTES
    module = gpu.driver.make(ctypes.c_void_p, "cuModuleLoadData", PTX.encode())
    function = gpu.driver.make(ctypes.c_void_p, "cuModuleGetFunction", module, name.encode())
    zeros = gpu.allocate(size, gpu)
    gpu.driver.call("cuMemsetD8_v2", ctypes.c_uint64(zeros), 0, ctypes.c_size_t(size))
    values = [ctypes.c_uint64(value) for value in (address or zeros, count)]

    def launch():
        parameters = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
        with gpu.current():
            gpu.driver.call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)

    return launch


def cases(framework, names):
    if framework == "jax":
        import jax

        put, compiled, half = jax.numpy.asarray, jax.jit, lambda x: x.astype("float16")
    else:
        import torch

        put, compiled, half = torch.tensor, lambda function: function, lambda x: x.half()

    def ones(megabytes):
        return np.ones(megabytes * (250_000 if on_gpu() else 250), np.float32)

    def case(name, setup, run, **more):
        return BenchmarkCase(name, framework, ({},), setup, lambda x: x, run, modes=["hot_op"], **more)

    def launching(name, *arguments):
        return case(name, lambda _: (kernel(*arguments), put([1.0])), lambda given: given[0]() or given[1])

    def matrix(_):
        side = 8192 if on_gpu() else 128
        values = put(np.random.default_rng(0).standard_normal((side, side), np.float32) / side**0.5)
        return half(values) if on_gpu() else values  # every card multiplies float16 as such

    square, double = compiled(lambda x: x @ x), compiled(lambda x: x + x)

    def fetched(params, fixture, x, output):
        """By the time of day, until the host has a value of the last product."""
        float(output[0, 0])
        start = time.time()
        for _ in range(30):
            output = square(x)
        float(output[0, 0])
        return {"fetched_ms": (time.time() - start) / 30 * 1000}

    def wasteful_check(params, fixture, x, output):
        waste = put(ones(CHECK_MB)) if framework == "jax" else put(ones(CHECK_MB), device=x.device)
        return float(output[-1]) == 2 * float(waste[-1])

    found = [
        launching("spin", "spin", SPIN_MS * 10**6),
        launching("chase", "chase", CHASED_LINES),
        launching("fault", "chase", 1, 8),
        case("product", matrix, square, details=fetched),
        case("large", lambda _: put(ones(LARGE_MB)), double),
        case("small", lambda _: put(ones(SMALL_MB)), double, check=wasteful_check),
        case("tiny", lambda _: put([1.0]), double),
        case("numpy", lambda _: np.arange(100.0), np.sum),
        case("assertion", lambda _: (put([1.0]), put([5])), lambda given: given[0][given[1]]),
    ]
    return [next(each for each in found if each.name == name) for name in names]
