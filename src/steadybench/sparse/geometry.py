"""The shape of a kernel, and what it does to a tensor's range and stride.

Along each axis, tap ``u`` ties a *coarse* cell to the *fine* cell
``coarse * stride - padding + u * dilation``. A forward op reads fine cells and writes coarse
ones, and a transposed op does the reverse.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

Triple = tuple[int, ...]
Range = tuple[int, ...]  # (batches, X, Y, Z)
PerAxis = Any  # one integer, or three in a sequence, an array or a tensor

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
# Far above any real layer, and low enough that cell arithmetic stays well inside int64.
MAX_STEP = 2**20
MAX_TAPS = 2**15


def integers(value: PerAxis, count: int, name: str, lowest: int) -> tuple[int, ...]:
    """Read `count` integers, none below `lowest`. A lone integer stands for all of them."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    items = plain if isinstance(plain, list | tuple) else [plain] * count
    try:
        numbers = tuple(map(operator.index, items))
    except TypeError:
        numbers = ()
    if len(numbers) != count or min(numbers) < lowest:
        raise ValueError(f"{name} must be {count} integers of at least {lowest}, not {value!r}")
    return numbers


@dataclass(frozen=True)
class Geometry:
    """Kernel size, stride, padding and dilation along (x, y, z)."""

    kernel_size: Triple
    stride: Triple
    padding: Triple
    dilation: Triple

    @classmethod
    def of(
        cls, kernel_size: PerAxis, stride: PerAxis = 1, padding: PerAxis = 0, dilation: PerAxis = 1
    ) -> Geometry:
        geometry = cls(
            integers(kernel_size, 3, "kernel_size", 1),
            integers(stride, 3, "stride", 1),
            integers(padding, 3, "padding", 0),
            integers(dilation, 3, "dilation", 1),
        )
        if geometry.taps > MAX_TAPS:
            raise ValueError(f"a kernel may have {MAX_TAPS} taps, and this one has {geometry.taps}")
        if max(geometry.stride + geometry.padding + geometry.dilation) > MAX_STEP:
            raise ValueError(f"stride, padding and dilation may be at most {MAX_STEP}")
        return geometry

    @classmethod
    def submanifold(cls, kernel_size: PerAxis, dilation: PerAxis = 1) -> Geometry:
        """The kernel centred on each voxel."""
        size = integers(kernel_size, 3, "kernel_size", 1)
        spacing = integers(dilation, 3, "dilation", 1)
        if any(k % 2 == 0 for k in size):
            raise ValueError(f"a submanifold kernel needs a centre, so odd sizes, not {size}")
        return cls.of(size, 1, [d * (k // 2) for k, d in zip(size, spacing, strict=True)], spacing)

    @classmethod
    def trilinear(cls, stride: PerAxis) -> Geometry:
        """The kernel that reaches every fine cell less than one coarse cell away."""
        steps = integers(stride, 3, "stride", 1)
        return cls.of([2 * s - 1 for s in steps], steps, [s - 1 for s in steps])

    @property
    def taps(self) -> int:
        return math.prod(self.kernel_size)

    @property
    def is_pointwise(self) -> bool:
        return self.kernel_size == self.stride == (1, 1, 1) and self.padding == (0, 0, 0)

    def axes(self) -> list[tuple[int, int, int, int]]:
        """(kernel size, stride, padding, dilation) for x, then y, then z."""
        return list(zip(self.kernel_size, self.stride, self.padding, self.dilation, strict=True))

    def output_range(self, source: Range | None, transposed: bool = False) -> Range | None:
        if source is None:
            return None
        extents = []
        for extent, (k, s, p, d) in zip(source[1:], self.axes(), strict=True):
            window = d * (k - 1) + 1
            if transposed:
                extents.append((extent - 1) * s - 2 * p + window if extent else 0)
            else:
                extents.append((extent + 2 * p - window) // s + 1)
        return (source[0], *(max(0, extent) for extent in extents))

    def output_stride(self, source: Triple, transposed: bool = False) -> Triple:
        """The output's tensor stride. Level 1 is the finest there is a name for."""
        if transposed:
            return tuple(max(1, t // s) for t, s in zip(source, self.stride, strict=True))
        return tuple(t * s for t, s in zip(source, self.stride, strict=True))
