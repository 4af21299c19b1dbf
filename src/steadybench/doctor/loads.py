"""In the worker: loads whose length is known apart from the timer, and what else only a worker can try."""

import ctypes
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from steadybench.doctor.timing import MAX_TRIALS, SLEEP_S, Trial, is_settled
from steadybench.errors import WrongOutput
from steadybench.measure.case import BenchmarkCase
from steadybench.measure.devices import Device
from steadybench.measure.ready import ReadyPoint
from steadybench.measure.worker import Session
from steadybench.toolchain.build import compiler, shared_library

# (side, products in a chain): milliseconds at least, so that the cost of fetching the result is lost in them.
HOST_CHAIN, ACCELERATOR_CHAIN = (1024, 2), (4096, 16)
QUEUED_CALLS = 2
_SOURCES = {
    "c": "#include <stdlib.h>\nint answer(void) { return abs(-42); }\n",
    "cc": '#include <optional>\n#include <thread>\nextern "C" int answer() { return *std::optional(42); }\n',
}


def _chain(framework: str, device: Device) -> Callable[[], Any]:
    side, length = HOST_CHAIN if device.kind == "cpu" else ACCELERATOR_CHAIN
    values = np.random.default_rng(0).standard_normal((side, side), np.float32) / np.float32(side**0.5)

    def products(matrix: Any, squash: Callable[[Any], Any]) -> Any:
        product = matrix
        for _ in range(length):
            product = squash(product @ matrix)
        return product.sum()

    if framework == "jax":
        import jax

        compiled = jax.jit(lambda matrix: products(matrix, jax.numpy.tanh))
        array = jax.device_put(values, device.jax())
        return lambda: compiled(array)
    import torch

    tensor = torch.from_numpy(values).to(device.torch)
    return lambda: products(tensor, torch.tanh)


def _sleep() -> float:
    time.sleep(SLEEP_S)
    return 0.0


def read_timer(session: Session, framework: str | None, queued: bool = False) -> list[Trial]:
    """The harness's reading of a call, and the time of day that passes until the host has the call's value."""
    load, latest = _chain(framework, session.device) if framework else _sleep, [0.0]

    def run(_: None) -> Any:
        latest[0] = load()
        return latest[0]

    case = BenchmarkCase("load", "doctor", ({},), lambda _: None, lambda _: None, run, framework=framework)
    point = ReadyPoint(case, {}, "hot_op", session.device)
    timer, calls = (point.queued, QUEUED_CALLS) if queued else (point.timer, 1)
    assert timer is not None
    trials: list[Trial] = []
    while len(trials) < MAX_TRIALS and not is_settled(trials):
        start = time.time()
        reading = float(timer(calls))
        float(latest[0])
        trials.append((reading, time.time() - start))
    return trials


def build_and_call(session: Session, folder: str) -> str:
    """The C++ compiler's version, once a library in each language has given its answer."""
    for suffix, text in _SOURCES.items():
        (source := Path(folder, f"answer.{suffix}")).write_text(text)
        flags = ["-std=c++17", "-pthread"] * (suffix == "cc")
        if ctypes.CDLL(str(shared_library("answer", [source], flags))).answer() != 42:
            raise WrongOutput("a function that it compiled gives the wrong value")
    return compiler(cxx=True)[1]


def import_engine(session: Session, builder: str) -> None:
    """The builder's module may have a `require_device`, which raises if its library cannot use one."""
    module = import_module(builder.partition(":")[0])
    if require_device := getattr(module, "require_device", None):
        require_device(session.device)
