"""Sparse 3D voxel ops in torch, and the suite that times them and other libraries'."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["SparseTensor", "ops"]

if TYPE_CHECKING:
    from steadybench.sparse import ops
    from steadybench.sparse.tensor import SparseTensor
else:

    def __getattr__(name: str) -> object:
        # The planner imports this package, and must not pay for importing torch.
        if name == "SparseTensor":
            return import_module(f"{__name__}.tensor").SparseTensor
        if name == "ops":
            return import_module(f"{__name__}.ops")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
