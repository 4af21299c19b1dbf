"""The libraries that the suite can time. Another is a file here and a line in each list below."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from steadybench.measure.devices import Device

if TYPE_CHECKING:
    from steadybench.sparse.backends.base import Backend


@dataclass(frozen=True)
class Library:
    module: str
    distributions: tuple[str, ...]  # whose versions are part of a point's key
    how_to_install: str


_SPCONV_BUILDS = ("", "-cu114", "-cu118", "-cu120", "-cu121", "-cu124", "-cu126")
LIBRARIES = {
    "builtin": Library("torch", (), "torch is not installed: `pip install torch`"),
    "spconv": Library(
        "spconv",
        tuple(f"spconv{build}" for build in _SPCONV_BUILDS),
        "spconv is not installed: `pip install spconv` (CPU) or `pip install spconv-cu126` (CUDA), "
        "on Python 3.13 or older",
    ),
    "torch_lattice": Library(
        "torch_lattice",
        ("torch-lattice",),
        "torch-lattice is not installed: in a Python 3.14 environment, `pip install --no-deps torch-lattice` "
        "and `pip install torch==2.11.0 nvidia-cuda-runtime-cu12 lattice-contract numpy safetensors tqdm`, "
        "then give that environment's interpreter as the back end's `python`",
    ),
}


def load_backend(name: str, device: Device, settings: Mapping[str, Any]) -> Backend:
    if name == "spconv":
        from steadybench.sparse.backends.spconv import Spconv

        return Spconv(device, settings)
    if name == "torch_lattice":
        from steadybench.sparse.backends.lattice import TorchLattice

        return TorchLattice(device, settings)
    from steadybench.sparse.backends.builtin import Builtin

    return Builtin(device, settings)
