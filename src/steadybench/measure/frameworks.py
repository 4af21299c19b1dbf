"""JAX and torch, if they already use a device. Asking starts neither, as that would take memory on it."""

import sys
from typing import Any

from steadybench.measure.devices import Device


def torch_on(device: Device) -> Any:
    """`torch.cuda`, or None."""
    torch = sys.modules.get("torch")
    return torch.cuda if device.kind == "cuda" and torch and torch.cuda.is_initialized() else None


def jax_memory(device: Device) -> dict[str, int]:
    """What JAX's allocator tells. Empty too with the `platform` allocator, which keeps no counts."""
    jax, bridge = map(sys.modules.get, ("jax", "jax._src.xla_bridge"))
    if jax is None or bridge is None or not bridge.backends_are_initialized():
        return {}
    try:
        return jax.devices(device.kind)[device.index].memory_stats() or {}
    except (RuntimeError, IndexError):  # it was started without this device
        return {}
