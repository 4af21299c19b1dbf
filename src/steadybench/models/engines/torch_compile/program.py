"""One function of fixed shapes, compiled whole, and never again."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from steadybench.errors import SkipCase
from steadybench.measure.devices import Device
from steadybench.measure.scratch import SCRATCH
from steadybench.toolchain.build import NoCompiler, compiler

_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"
_RECORDING_CALLS = 3  # a CUDA graph is warmed up, recorded, and only then replayed
_RECOMPILES = "torch.compile would compile this model again in a timed call. Use the engine `transformers`"


def cxx() -> str:
    """The compiler that the key names."""
    try:
        command, _ = compiler(cxx=True)
    except NoCompiler as error:
        raise SkipCase(f"torch.compile needs a compiler, and there is {error}") from error
    if len(command) > 1:
        raise SkipCase("torch.compile takes a compiler without flags: set CXX to a program or a script")
    return command[0]


@contextlib.contextmanager
def _caching_in(folder: str) -> Iterator[None]:
    from torch._inductor.utils import clear_caches

    names = (_CACHE_VARIABLE, "TRITON_CACHE_DIR")
    before = {name: os.environ[name] for name in names if name in os.environ}
    os.environ.update(zip(names, (folder, os.path.join(folder, "triton")), strict=True))
    clear_caches()  # those in memory
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)


@functools.cache
def _probe_cpu() -> None:
    """Inductor builds a test program for each instruction set, once. That is no part of a model's compile."""
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    pick_vec_isa()


class Program:
    """`function` takes no arguments and gives logits. `before` runs ahead of each call, uncompiled.

    Making one ends the one before it. `compile_ms` is None if an earlier worker's cache was used.
    """

    def __init__(
        self, name: str, function: Callable[[], Any], before: Callable[[], None], mode: str, device: Device
    ) -> None:
        import torch
        from torch._inductor import config

        torch.compiler.reset()
        torch._dynamo.config.recompile_limit = 1  # with `fullgraph`, a second compile raises
        self._torch, self._before, self._on_cuda = torch, before, device.kind == "cuda"
        self._compiled = torch.compile(function, mode=mode, fullgraph=True, dynamic=False)
        kept = None if SCRATCH.cold else SCRATCH.read(f"inductor-{name}")
        folder = kept or self._new_folder()
        try:
            with config.patch({"cpp.cxx": (cxx(),)}):
                _probe_cpu()
                with _caching_in(folder):
                    calls = _RECORDING_CALLS if self._on_cuda else 1
                    seconds = sum(self._seconds() for _ in range(calls))
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = " ".join(str(error).strip().split("\n")[:2])
            raise SkipCase(
                f"torch.compile cannot compile this model whole: {' '.join(cause.split())[:300]}"
            ) from error
        seconds -= calls * self._seconds()
        self.compile_ms = None if kept else seconds * 1e3
        if SCRATCH.folder and not kept:
            SCRATCH.keep(f"inductor-{name}", folder)

    def _new_folder(self) -> str:
        """An empty one for each program: kernels that another left would shorten its compile."""
        if SCRATCH.folder:
            SCRATCH.folder.mkdir(parents=True, exist_ok=True)
            return tempfile.mkdtemp(prefix="inductor-", dir=SCRATCH.folder)
        folder = tempfile.mkdtemp(prefix="steadybench-inductor-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _seconds(self) -> float:
        start = perf_counter()
        self().flatten()[0].item()  # waits for a GPU
        return perf_counter() - start

    def __call__(self) -> Any:
        self._before()
        try:
            with self._torch.no_grad():
                if not self._on_cuda:
                    return self._compiled()
                self._torch.compiler.cudagraph_mark_step_begin()
                return self._compiled().clone()  # a CUDA graph's next replay overwrites its output
        except self._torch._dynamo.exc.FailOnRecompileLimitHit as error:
            raise SkipCase(_RECOMPILES) from error
