"""The engine `native` as a worker builds it."""

from __future__ import annotations

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.measure.devices import Device
from steadybench.models.decoder.formats import AUTO
from steadybench.models.decoder.loaded import Program
from steadybench.models.decoder.ops import Ops
from steadybench.models.engines.decoder_engine import DecoderEngine
from steadybench.models.engines.native.ops import NativeOps
from steadybench.plugin.kinds import Source
from steadybench.plugin.model import engine_builder
from steadybench.toolchain.build import NoCompiler


class NativeEngine(DecoderEngine):
    def full_pass(self, tokens: np.ndarray) -> np.ndarray:
        """By plain JAX, so that the kernels, as built for this CPU, are not checked against themselves."""
        return self.load(Ops(self.dtype, cache_type=self.ops.formats.cache_type)).logits(tokens)

    def estimates(self, program: Program) -> dict[str, float | None]:
        """XLA cannot see into the kernels."""
        return dict.fromkeys(program.estimates())


def make_ops(dtype: str, device: Device, cache_type: str = AUTO) -> Ops:
    if device.kind != "cpu":
        raise BenchmarkError(
            f"the engine native runs only on a CPU, not on {device.name}. Use the engine xla."
        )
    return NativeOps(dtype, cache_type)


def open_engine(
    source: Source, dtype: str, contexts: list[int], device: Device, cache_type: str = AUTO
) -> NativeEngine:
    try:
        ops = make_ops(dtype, device, cache_type)
    except NoCompiler as error:
        raise SkipCase(f"the engine native cannot be built: {error}", transient=True) from error
    return NativeEngine(source, ops, device, contexts)


build = engine_builder(open_engine)
