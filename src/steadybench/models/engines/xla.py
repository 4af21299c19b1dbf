"""The engine `xla`: the decoder in plain JAX, on any device."""

from __future__ import annotations

from typing import Any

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
OLD_GPU_BFLOAT16 = (
    "this GPU has no bfloat16, so XLA converts the weights to float32 in every call; "
    "use float32, or a GPU from Ampere on"
)
SLOW_QUANTISED = (
    "`xla` dequantises the weights in every call, which is very slow; on a CPU, "
    "the engine `native` multiplies them directly"
)
_AMPERE = 8.0  # the first compute capability with bfloat16, and with cuDNN's fused attention


def abilities(device: Device) -> dict[str, Any]:
    """The arguments of `Ops` that the device decides."""
    is_gpu = device.kind == "cuda"
    is_old = is_gpu and float(device.jax().compute_capability) < _AMPERE
    return {"on_cpu": device.kind == "cpu", "has_cudnn": is_gpu and not is_old, "widens": is_old}


def make_ops(dtype: str, device: Device, cache_type: str = AUTO) -> Ops:
    return Ops(dtype, cache_type=cache_type, **abilities(device))


def open_engine(
    source: Source, dtype: str, contexts: list[int], device: Device, cache_type: str = AUTO
) -> DecoderEngine:
    ops = make_ops(dtype, device, cache_type)
    widened = SLOW_BFLOAT16 if device.kind == "cpu" else OLD_GPU_BFLOAT16
    note = widened if dtype == "bfloat16" != ops.compute_type else None
    return DecoderEngine(source, ops, device, contexts, SLOW_QUANTISED if ops.formats.is_quantised else note)


build = engine_builder(open_engine)
