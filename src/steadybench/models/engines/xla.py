"""The engine `xla`: the decoder in plain JAX, on any device."""

from __future__ import annotations

from steadybench.measure.devices import Device
from steadybench.models.decoder.ops import Ops
from steadybench.models.engines.decoder_engine import DecoderEngine
from steadybench.plugin.kinds import Source
from steadybench.plugin.model import engine_builder

SLOW_BFLOAT16 = (
    "XLA on a CPU converts bfloat16 weights to float32 in every call, which is very slow; "
    "the engine `native` reads them directly"
)
_CUDNN_ATTENTION_CAPABILITY = 8.0  # Ampere


def make_ops(dtype: str, device: Device) -> Ops:
    capability = float(device.jax().compute_capability) if device.kind == "cuda" else 0.0
    return Ops(dtype, on_cpu=device.kind == "cpu", has_cudnn=capability >= _CUDNN_ATTENTION_CAPABILITY)


def open_engine(source: Source, dtype: str, contexts: list[int], device: Device) -> DecoderEngine:
    note = SLOW_BFLOAT16 if dtype == "bfloat16" and device.kind == "cpu" else None
    return DecoderEngine(source, make_ops(dtype, device), device, contexts, note)


build = engine_builder(open_engine)
