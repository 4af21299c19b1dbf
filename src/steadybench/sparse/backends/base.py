"""What the cases ask of a library.

An adapter only translates: each op is the library's own. Where it has none, the case is skipped.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.measure.devices import Device
from steadybench.sparse.geometry import Geometry, Range

Sparse = Any  # the library's own sparse tensor


@dataclass(frozen=True)
class Convolution:
    kind: Literal["submanifold", "ordinary", "transposed"]  # a transposed one is onto a target
    geometry: Geometry
    normalized: bool = False


@dataclass(frozen=True)
class Layer:
    call: Callable[..., Sparse]  # takes the input, and then the target if there is one
    weight: Tensor  # the leaf that gradients are taken for, in the library's layout
    as_taps: Callable[[Tensor], Tensor] = lambda weight: weight  # from that layout to (taps, Cin, Cout)


@dataclass(frozen=True)
class MapBuilder:
    """For the 3x3x3 submanifold map."""

    build: Callable[[Sparse], Any]
    read: Callable[[Any], tuple[Tensor, Tensor, Tensor]]  # each pair's tap, output row and input row


@dataclass(frozen=True)
class Level:
    """One level of a UNet. Each field makes a layer from its weight, and the layers share their maps."""

    same: Callable[[Tensor], Callable[[Sparse], Sparse]]  # 3x3x3, submanifold
    down: Callable[[Tensor], Callable[[Sparse], Sparse]]  # 2x2x2 with stride 2, to the next level
    up: Callable[
        [Tensor], Callable[[Sparse, Sparse], Sparse]
    ]  # its transpose, onto the input that `down` had


class Adapter(ABC):
    name: str
    # By the names, and with the arguments, that `Builtin` gives them.
    functions: dict[str, Callable[..., Any]]
    cuda_only: frozenset[str] = frozenset()
    # The kinds of map (`CatalogueCase.reuses`) that the library builds again on every call.
    rebuilds: frozenset[str] = frozenset()
    # Calls to check beyond the usual, where an output is known to differ from call to call.
    extra_checks = 0
    hint_when_wrong = ""

    def __init__(self, device: Device, settings: Mapping[str, Any]) -> None:
        if device.kind == "cuda" and not torch.cuda.is_available():
            raise BenchmarkError(
                f"torch {torch.__version__} cannot use the device {device.name}. Install a CUDA build of torch."
            )
        self.device, self.on_cpu = device, device.kind == "cpu"
        self.allows_tf32 = bool(settings["allow_tf32"]) and not self.on_cpu
        torch.set_num_threads(device.thread_count)
        if not self.on_cpu:
            torch.backends.cuda.matmul.allow_tf32 = self.allows_tf32

    def op(self, name: str) -> Callable[..., Any]:
        if name not in self.functions:
            raise SkipCase(f"{self.name} has no `{name}` op")
        if self.on_cpu and name in self.cuda_only:
            raise SkipCase(f"{self.name} has its `{name}` op only on CUDA")
        return self.functions[name]

    def require_dtype(self, dtype: torch.dtype) -> None:  # noqa: B027
        """Skip a dtype that the library lacks on this device."""

    def note_on_default(self, feats: Tensor) -> str:
        """What a reader must know about a row that took the default path."""
        return ""

    @abstractmethod
    def tensor(self, feats: Tensor, coords: Tensor, spatial_range: Range, stride: int = 1) -> Sparse:
        """Wrap the arrays, with no map cached."""

    def target(self, source: Sparse, feats: Tensor, coords: Tensor, spatial_range: Range) -> Sparse:
        """The finer voxels that `source` is to be brought onto."""
        return self.tensor(feats, coords, spatial_range)

    def parts(self, x: Sparse) -> tuple[Tensor, Tensor]:
        """Features and coordinates."""
        return x.feats, x.coords

    @abstractmethod
    def default_dataflow(self, feats: Tensor) -> str: ...

    @abstractmethod
    def pointwise(self, weight: Tensor, bias: Tensor | None) -> Callable[[Sparse], Sparse]: ...

    @abstractmethod
    def convolution(self, convolution: Convolution, weight: Tensor, dataflow: str) -> Layer:
        """The layer is set up for training if `weight` requires a gradient."""

    def level(self, name: str, dataflow: str) -> Level:
        """`name` is for a library that finds a map again by its name."""

        def maker(convolution: Convolution) -> Callable[[Tensor], Callable[..., Sparse]]:
            return lambda weight: self.convolution(convolution, weight, dataflow).call

        halving = Geometry.of(2, 2)
        return Level(
            maker(Convolution("submanifold", Geometry.submanifold(3))),
            maker(Convolution("ordinary", halving)),
            maker(Convolution("transposed", halving)),
        )

    @abstractmethod
    def map_builder(self, dataflow: str) -> MapBuilder: ...
