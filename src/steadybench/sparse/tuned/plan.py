"""The tuned dataflow: pair lists for each tile of 256 output rows, held in native memory."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from steadybench.sparse.dataflows import Plan
from steadybench.sparse.geometry import INT32_MAX, Geometry, Range
from steadybench.sparse.pairs import Pairs
from steadybench.sparse.tuned.library import library, load

# The narrower ones are widened on the way in, as few CPUs have arithmetic for them.
DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def why_not(feats: Tensor) -> str | None:
    """The reason why the tuned path cannot take these features, or None if it can."""
    if feats.device.type != "cpu":
        return "the tuned path is for CPUs"
    if feats.dtype not in DTYPES:
        return f"the tuned path computes in float32, which cannot stand in for {feats.dtype}"
    loaded = load()
    return loaded if isinstance(loaded, str) else None


class TunedPlan(Plan):
    def __init__(self, make: Callable[..., int], *arguments: Any) -> None:
        self._library, self._map = library(), ctypes.c_void_p()
        make(*arguments, ctypes.byref(self._map))
        weakref.finalize(self, self._library.map_free, self._map)
        facts = _int64s([0] * 4)
        self._library.map_describe(self._map, facts)
        self.n_in, self.n_out, self.taps, identity_tap = facts
        self.identity_tap: int | None = identity_tap if identity_tap >= 0 else None

    @cached_property
    def reverse(self) -> TunedPlan:
        return TunedPlan(self._library.map_reverse, self._map)

    @cached_property
    def pairs(self) -> Pairs:  # type: ignore[override]
        with torch.inference_mode(False):  # a later call may have to save them for a backward pass
            return self.read_back()

    def read_back(self) -> Pairs:
        counts = torch.empty(self.taps, dtype=torch.int64, device="cpu")
        self._library.map_count_pairs(self._map, counts.data_ptr())
        cursors = counts.cumsum(0) - counts
        in_rows, out_rows = counts.new_empty((2, int(counts.sum())))
        self._library.map_export(self._map, cursors.data_ptr(), in_rows.data_ptr(), out_rows.data_ptr())
        return Pairs(in_rows, out_rows, counts.tolist(), self.n_in, self.n_out, self.identity_tap)

    def take_coords(self) -> Tensor:
        coords = torch.empty((self.n_out, 4), dtype=torch.int32, device="cpu")
        self._library.map_take_coords(self._map, coords.data_ptr())
        return coords

    def convolve(self, feats: Tensor, weight: Tensor) -> Tensor:
        # Native code trusts these sizes.
        if len(feats) != self.n_in or weight.shape[:2] != (self.taps, feats.shape[1]):
            raise ValueError("the features or the weights do not fit this kernel map")
        rows, panels = feats.float().contiguous(), self._whole_vectors(weight)
        out = rows.new_empty((self.n_out, panels.shape[2]))
        self._library.convolve(
            self._map,
            rows.data_ptr(),
            rows.shape[1],
            panels.data_ptr(),
            out.data_ptr(),
            out.shape[1],
            torch.get_num_threads(),
        )
        if out.shape[1] > weight.shape[2]:
            out = out[:, : weight.shape[2]].clone(memory_format=torch.contiguous_format)
        return out.to(feats.dtype)

    def input_gradient(self, grad: Tensor, weight: Tensor) -> Tensor:
        if self.identity_tap is None:
            return self.reverse.convolve(grad, weight.transpose(1, 2))
        # A submanifold map is its own reverse, with the kernel mirrored.
        return self.convolve(grad, weight.flip(0).transpose(1, 2))

    def weight_gradient(self, feats: Tensor, grad: Tensor) -> Tensor:
        if (len(feats), len(grad)) != (self.n_in, self.n_out):
            raise ValueError("the features or the gradient do not fit this kernel map")
        rows, grads = feats.float().contiguous(), self._whole_vectors(grad)
        parts = rows.new_zeros((torch.get_num_threads(), self.taps, rows.shape[1], grads.shape[1]))
        self._library.weight_gradient(
            self._map,
            rows.data_ptr(),
            rows.shape[1],
            grads.data_ptr(),
            grads.shape[1],
            parts.data_ptr(),
            len(parts),
        )
        return parts.sum(0)[:, :, : grad.shape[1]]

    def _whole_vectors(self, values: Tensor) -> Tensor:
        """Contiguous float32, with the last axis padded to a multiple of the vector width."""
        missing = -values.shape[-1] % self._library.vector_lanes()
        return (pad(values, (0, missing)) if missing else values).float().contiguous()


def match(coarse: Tensor, fine: Tensor, geometry: Geometry) -> TunedPlan:
    """The forward map from the voxels `fine` onto the voxels `coarse`."""
    inputs = _rows(fine)
    outputs = inputs if coarse is fine else _rows(coarse)
    return TunedPlan(
        library().map_match,
        outputs.data_ptr(),
        len(outputs),
        inputs.data_ptr(),
        len(inputs),
        _axes(geometry),
        torch.get_num_threads(),
    )


def generate(
    coords: Tensor, geometry: Geometry, transposed: bool, clip: Range | None
) -> tuple[TunedPlan, Tensor]:
    """The map onto every voxel that `coords` reaches inside `clip`, and those voxels, sorted."""
    inputs = _rows(coords)
    extents = None if clip is None else _int64s(clip[1:])
    plan = TunedPlan(
        library().map_generate, inputs.data_ptr(), len(inputs), _axes(geometry), transposed, extents
    )
    return plan, plan.take_coords()


def _rows(coords: Tensor) -> Tensor:
    if len(coords) > INT32_MAX:
        raise ValueError(f"the tuned path numbers rows in int32, and {len(coords):,} is too many")
    return coords.to("cpu", torch.int32).contiguous()


def _axes(geometry: Geometry) -> ctypes.Array[ctypes.c_int64]:
    return _int64s([number for axis in geometry.axes() for number in axis])


def _int64s(numbers: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(numbers))(*numbers)
