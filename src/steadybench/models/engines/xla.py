"""The engine `xla`: the decoder in plain JAX, on any device."""

from __future__ import annotations

from steadybench.measure.devices import Device
from steadybench.models.decoder.formats import AUTO
from steadybench.models.decoder.ops import Ops
from steadybench.models.engines.decoder_engine import DecoderEngine
from steadybench.plugin.kinds import Source
from steadybench.plugin.model import engine_builder

SLOW_BFLOAT16 = (
    "XLA on a CPU converts bfloat16 weights to float32 in every call, which is very slow; "
    "the engine `native` reads them directly"
)
SLOW_QUANTISED = (
    "`xla` dequantises the weights in every call, which is very slow; on a CPU, "
    "the engine `native` multiplies them directly"
)
_CUDNN_ATTENTION_CAPABILITY = 8.0  # Ampere


def has_cudnn(device: Device) -> bool:
    return device.kind == "cuda" and float(device.jax().compute_capability) >= _CUDNN_ATTENTION_CAPABILITY


def make_ops(dtype: str, device: Device, cache_type: str = AUTO) -> Ops:
    return Ops(dtype, device.kind == "cpu", has_cudnn(device), cache_type)


def open_engine(
    source: Source, dtype: str, contexts: list[int], device: Device, cache_type: str = AUTO
) -> DecoderEngine:
    ops = make_ops(dtype, device, cache_type)
    note = SLOW_BFLOAT16 if dtype == "bfloat16" and device.kind == "cpu" else None
    return DecoderEngine(source, ops, device, contexts, SLOW_QUANTISED if ops.formats.is_quantised else note)


build = engine_builder(open_engine)
