"""Whether a call used the accelerator. A CPU's time must never stand under its name."""

from typing import Any

from steadybench.errors import SkipCase
from steadybench.measure import outputs
from steadybench.measure.devices import Device
from steadybench.measure.frameworks import jax_memory, torch_on

_JAX_PLATFORMS = {"cuda": ("gpu", "cuda"), "tpu": ("tpu",)}


def _allocations(device: Device) -> dict[str, int]:
    cuda = torch_on(device)
    return {
        "torch": cuda.memory_stats(device.torch).get("allocation.all.allocated", 0) if cuda else 0,
        "jax": jax_memory(device).get("num_allocs", 0),
    }


def _is_on(array: Any, device: Device) -> bool:
    if hasattr(array, "is_cuda"):
        return str(array.device) == device.torch
    if hasattr(array, "block_until_ready"):  # its sharding outlives a donation
        places = getattr(getattr(array, "sharding", None), "device_set", ())
        return any(place.platform in _JAX_PLATFORMS[device.kind] for place in places)
    return device.kind == "cuda" and hasattr(array, "__cuda_array_interface__")  # CuPy's and Numba's


class Placement:
    """Make it just before the call. What merely lies on the device may be an earlier point's, and proves nothing."""

    def __init__(self, device: Device) -> None:
        self._device, self._before = device, _allocations(device)

    def framework(self, *given_and_returned: Any, named: str | None = None) -> str | None:
        """The one that used the device, or None for another library. Raises SkipCase if nothing did.

        A suite that has `named` its framework may keep arrays out of our sight, so any there will do.
        """
        device = self._device
        for array in outputs.arrays(given_and_returned):
            if _is_on(array, device):
                return outputs.framework_of(array)
        for name, count in _allocations(device).items():
            if count > (0 if name == named else self._before[name]):
                return name
        raise SkipCase(
            f"the call took, made and returned no array on {device.name}, so it ran on the CPU. "
            "If it did use the device, return an array that it wrote there"
        )
