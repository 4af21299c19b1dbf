"""Loads matrices into the kernels' panels.

A matrix is stored as bytes, in a layout that only the kernels know (see panels.h). Its shape is
[matrices, panels, n, size], where the size, that of a float or of a block, tells its format.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from steadybench.models.architecture import Shape
from steadybench.models.decoder import blocks
from steadybench.models.decoder.formats import block_bytes
from steadybench.models.decoder.ops import ALIGNMENT_BYTES, Matrix, Place, aligned_zeros
from steadybench.models.engines.native.library import load_kernels
from steadybench.models.readers.stored import FLOAT_TYPES

_FLOATS = {32: FLOAT_TYPES["float32"], 16: FLOAT_TYPES["bfloat16"]}
_SIZES = {bits: bits // 8 for bits in _FLOATS} | {bits: block_bytes(bits) for bits in (8, 6, 4)}


def bits_of(stored_shape: Shape) -> int:
    return next(bits for bits, size in _SIZES.items() if size == stored_shape[-1])


def pack(matrices: Mapping[str, Matrix]) -> tuple[np.ndarray, dict[str, Place]]:
    """One array is quicker than many: JAX spends about 2 us on each argument, and NumPy gives a large one huge pages.

    Its memory is taken only as it is filled.
    """
    places, end = {}, 0
    for name, matrix in matrices.items():
        places[name] = place = Place(end + -end % ALIGNMENT_BYTES, _stored_shape(matrix))
        end = place.start + math.prod(place.shape)
    packed = aligned_zeros((end,), np.dtype(np.uint8))
    for name, (start, shape) in places.items():
        _fill(packed[start : start + math.prod(shape)], matrices[name])
    return packed, places


def alone(matrix: Matrix) -> np.ndarray:
    return pack({"": matrix})[0].reshape(_stored_shape(matrix))


def _stored_shape(matrix: Matrix) -> Shape:
    library, size = load_kernels(), _SIZES[matrix.bits]
    *stack, rows, depth = matrix.shape
    panels = math.ceil(rows / library.steady_panel_width())
    return math.prod(stack), panels, library.steady_panel_bytes(matrix.bits, depth) // size, size


def _fill(panels: np.ndarray, matrix: Matrix) -> None:
    library, (shape, fill, bits) = load_kernels(), matrix
    target = bits, panels.ctypes.data, *shape[-2:]
    if bits in _FLOATS:  # rearranged in place, so that no second copy exists
        fill(panels.view(_FLOATS[bits])[: math.prod(shape)].reshape(shape))
        library.steady_pack_in_place(*target, math.prod(shape[:-2]))
        return
    for first, rows in blocks.quantised_rows(shape, fill, bits):
        plain = np.ascontiguousarray(rows)
        library.steady_pack(*target, plain.ctypes.data, first, len(plain))
