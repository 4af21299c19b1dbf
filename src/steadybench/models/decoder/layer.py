"""What the decoder's modules share: access to their weights, and the pass that they are in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from flax import linen as nn
from jax import Array

from steadybench.models.architecture import Architecture, Shape
from steadybench.models.decoder.cache import PromptCache, StepCache
from steadybench.models.decoder.ops import Dense, Norm, Ops, Place


class Pass(NamedTuple):
    """A whole prompt from position 0, or one step at `position`."""

    batch: int
    length: int
    position: Array | None
    tables: dict[str, Array]  # the rows of the position tables for these tokens
    cache: PromptCache | StepCache


class Weight(NamedTuple):
    """An engine may store an array in another shape than the layout's."""

    array: Array
    shape: Shape
    place: Place | None = None


def as_params(weights: Mapping[str, Weight]) -> dict[str, Any]:
    """Flax's nesting of the layout's flat names: one level, for the blocks."""
    params: dict[str, Any] = {}
    for name, weight in weights.items():
        if name.startswith("blocks."):
            _, index, rest = name.split(".", 2)
            params.setdefault(f"blocks.{index}", {})[rest] = weight
        else:
            params[name] = weight
    return params


class Layer(nn.Module):
    model: Architecture
    ops: Ops

    @nn.nowrap
    def vector(self, name: str) -> Array | None:
        return self.get_variable("params", name).array if self.has_variable("params", name) else None

    @nn.nowrap
    def dense(self, name: str) -> Dense:
        weight = self.get_variable("params", f"{name}.weight")
        return Dense(weight.array, self.vector(f"{name}.bias"), weight.shape, weight.place)

    @nn.nowrap
    def norm(self, name: str, eps: float | None = None) -> Norm:
        return Norm(self.vector(f"{name}.scale"), self.vector(f"{name}.bias"), eps or self.model.norm_eps)
