"""The types of the decoder's weights and cache, and the bytes that they take."""

from __future__ import annotations

import math
from dataclasses import dataclass

from steadybench.models.architecture import DTYPE_BYTES, Architecture, is_matrix, weight_shapes
from steadybench.models.costs import Widths

WEIGHT_BITS = {"float32": 32, "bfloat16": 16, "int8": 8, "int4": 4}
AUTO = "auto"
CACHE_TYPES = ("float32", "float16", "bfloat16", "int8")  # finest first
BLOCK = 32  # quantised weights that share a scale
HEADER_BYTES = 2  # of a block
SCALE_BYTES = 4  # at the end of a row of an int8 cache
_LEAST_HEAD_BITS = 6  # with 4, SmolLM2's `kl` is a third higher


def block_bytes(bits: int) -> int:
    return BLOCK * bits // 8 + HEADER_BYTES


@dataclass(frozen=True)
class Formats:
    dtype: str
    cache_setting: str = AUTO

    @property
    def is_quantised(self) -> bool:
        return self.dtype not in DTYPE_BYTES

    @property
    def cache_type(self) -> str:
        if self.cache_setting != AUTO:
            return self.cache_setting
        return "float16" if self.is_quantised else self.dtype

    @property
    def coarsest(self) -> str:
        """Of the types that a pass rounds its own values to."""
        types = "int8" if self.is_quantised else self.dtype, self.cache_type
        return max(types, key=CACHE_TYPES.index)

    @property
    def cache_padding(self) -> int:
        """The elements of a row of the cache that are not values."""
        return SCALE_BYTES if self.cache_type == "int8" else 0

    def bits_of(self, model: Architecture, name: str) -> int:
        """A router and a table of positions are small, and a model is sensitive to them."""
        bits = WEIGHT_BITS[self.dtype]
        if not is_matrix(name) or (
            self.is_quantised and name.endswith(("router.weight", "positions.weight"))
        ):
            return WEIGHT_BITS["float32"]
        is_head = name == ("embed.weight" if model.tied_head else "head.weight")
        return max(bits, _LEAST_HEAD_BITS) if is_head else bits

    def widths(self, model: Architecture) -> Widths:
        def value_bytes(bits: int, depth: int) -> float:
            return bits / 8 if bits > 8 else math.ceil(depth / BLOCK) * block_bytes(bits) / depth

        shapes = weight_shapes(model).items()
        own = {name: value_bytes(self.bits_of(model, name), shape[-1]) for name, shape in shapes}
        cache = DTYPE_BYTES.get(self.cache_type, 1) + self.cache_padding / model.cache_slot_shape[1]
        return Widths(WEIGHT_BITS[self.dtype] / 8, cache, own)
