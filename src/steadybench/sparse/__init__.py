"""Sparse 3D voxel ops in torch, and the suite that times them and other libraries'."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from steadybench.sparse import ops
    from steadybench.sparse.tensor import SparseTensor

__all__ = ["SparseTensor", "ops"]


def __getattr__(name: str) -> Any:
    # The planner imports this package, and must not pay for importing torch.
    if name == "SparseTensor":
        return importlib.import_module(f"{__name__}.tensor").SparseTensor
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
