"""Weights of 8, 6 and 4 bits, in blocks of 32 along a row, and the 8-bit inputs that they multiply.

Each block of weights and of inputs is first multiplied by a Hadamard matrix. That changes no product, and spreads
a few large values over the block, so that the rest are not rounded away. It halves SmolLM2's `kl` at 8 bits.

A weight is then scale * (code - zero). A block is the bytes of its codes and a 16-bit header:

- 8 bits: a byte each. The header is the scale in bfloat16, and zero is 128.
- 6 bits: byte i has code i, and its top two bits are part i // 8 of code 24 + i % 8. Zero is 32.
- 4 bits: byte i has codes i and 16 + i. The header's last four bits count quarters from 7.5 down to the zero.
  A negative scale mirrors the grid, which gives the zeros above 7.5.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steadybench.models.architecture import Shape
from steadybench.models.decoder.formats import BLOCK, HEADER_BYTES, block_bytes
from steadybench.models.readers.stored import Fill, pieces

MOST_CODE = 127  # of an input
_HADAMARD = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * int(math.log2(BLOCK)))
_BLOCKS_AT_ONCE = 1024  # one size, so that it compiles once, and small, so that the search stays in cache
# The 4-bit grids that are tried: the steps that the block's range spans, and quarters away from centring it.
_SPANS, _NUDGES = (14.7, 16.0), (-1, 0, 1, 2)
_ZERO_BITS = 0xF


def stored_shape(shape: Shape, bits: int) -> Shape:
    return (*shape[:-1], math.ceil(shape[-1] / BLOCK), block_bytes(bits))


def quantised_rows(shape: Shape, fill: Fill, bits: int) -> Iterator[tuple[int, np.ndarray]]:
    """(first row, bytes [rows, blocks, block]), counting rows through a stack. It holds one tensor in float32."""
    depth, done = shape[-1], 0
    blocks = math.ceil(depth / BLOCK)
    step = max(1, _BLOCKS_AT_ONCE // blocks)
    batch = np.zeros((math.ceil(blocks / _BLOCKS_AT_ONCE), _BLOCKS_AT_ONCE, BLOCK), np.float32)
    padded = batch.reshape(-1)[: step * blocks * BLOCK].reshape(step, -1)
    for piece_shape, fill_piece in pieces(shape, fill):
        fill_piece(piece := np.empty(piece_shape, np.float32))
        piece = piece.reshape(-1, depth)
        for first in range(0, len(piece), step):
            count = min(step, len(piece) - first)
            padded[:count, :depth] = piece[first : first + count]
            stored = np.concatenate([np.asarray(_quantise(each, bits)) for each in batch])
            yield done, stored[: count * blocks].reshape(count, blocks, -1)
            done += count
        del piece


def mixed_weights(stored: Array) -> Array:
    """[..., padded depth] from bytes [..., blocks, block]: what `mixed_inputs` multiplies."""
    bits = (stored.shape[-1] - HEADER_BYTES) * 8 // BLOCK
    packed, header = stored[..., :-HEADER_BYTES], stored[..., -HEADER_BYTES:].astype(jnp.uint32)
    scale, zero = _grid(header[..., :1] | header[..., 1:] << 8, bits)
    if bits == 4:
        packed = jnp.concatenate([packed & 0xF, packed >> 4], -1)
    elif bits == 6:
        low, middle, high = jnp.split(packed >> 6, 3, -1)
        packed = jnp.concatenate([packed & 0x3F, low | middle << 2 | high << 4], -1)
    return (scale * (packed - zero)).reshape(*stored.shape[:-2], -1)


def mixed_inputs(x: Array) -> Array:
    """[..., padded depth], rounded as the kernels round it."""
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % BLOCK)])
    codes, scale = to_codes(_mix(padded.reshape(*x.shape[:-1], -1, BLOCK)))
    return (codes * scale).reshape(padded.shape)


def dequantised(stored: Array, depth: int) -> Array:
    mixed = mixed_weights(stored)
    return _mix(mixed.reshape(*stored.shape[:-1], BLOCK)).reshape(mixed.shape)[..., :depth]


def to_codes(x: Array) -> tuple[Array, Array]:
    """Whole numbers from -127 to 127, and the scale of each row."""
    largest = jnp.abs(x).max(-1, keepdims=True)
    return jnp.round(x * jnp.where(largest > 2.0**-100, MOST_CODE / largest, 0)), largest / MOST_CODE


def _mix(blocks: Array) -> Array:
    return jnp.matmul(blocks, _HADAMARD, precision=lax.Precision.HIGHEST)


def _grid(header: Array, bits: int) -> tuple[Array, Array | float]:
    if bits > 4:
        return lax.bitcast_convert_type(header << 16, jnp.float32), 2.0 ** (bits - 1)
    quarters = header & _ZERO_BITS
    return lax.bitcast_convert_type((header - quarters) << 16, jnp.float32), 7.5 - 0.25 * quarters


def _header(scale: Array, mantissa_bits: int) -> Array:
    return lax.bitcast_convert_type(lax.reduce_precision(scale, 8, mantissa_bits), jnp.uint32) >> 16


def _codes(weights: Array, header: Array, bits: int) -> tuple[Array, Array]:
    """And the weights that they stand for."""
    scale, zero = _grid(header, bits)
    codes = jnp.clip(jnp.round(weights * jnp.where(scale == 0, 0, 1 / scale) + zero), 0, 2**bits - 1)
    return codes, scale * (codes - zero)


def _best_header(weights: Array, low: Array, high: Array) -> Array:
    """Of the 4-bit grids, that with the least squared error."""
    middle, headers = (low + high) / 2, []
    for span in _SPANS:
        # The second term keeps a block that is far from 0 within the zeros' reach.
        size = jnp.maximum((high - low) / span, jnp.maximum(high, -low) / (span - 3.75))
        header = _header(jnp.where(middle < 0, -size, size), 3)
        quarters = jnp.minimum(jnp.floor(jnp.nan_to_num(4 * middle / _grid(header, 4)[0])), _ZERO_BITS)
        headers += [
            header | jnp.clip(quarters + nudge, 0, _ZERO_BITS).astype(jnp.uint32) for nudge in _NUDGES
        ]
    tried = jnp.stack(headers)
    errors = jnp.square((_codes(weights, tried[:, None], 4)[1] - weights) * (1 / size)).sum(1)
    return jnp.take_along_axis(tried, errors.argmin(0)[None], 0)[0]


@functools.partial(jax.jit, static_argnums=1)
def _quantise(blocks: Array, bits: int) -> Array:
    weights = _mix(blocks).T / BLOCK  # a block in each column, so that the search is over whole vectors
    low, high = weights.min(0), weights.max(0)
    if bits == 4:
        header = _best_header(weights, low, high)
    else:  # the grid has one more step below zero than above, which the largest weight takes
        header = _header(jnp.where(low + high < 0, low, high) / -(2 ** (bits - 1)), 7)
    codes = _codes(weights, header, bits)[0].astype(jnp.uint8)
    if bits == 4:
        codes = codes[:16] | codes[16:] << 4
    elif bits == 6:
        codes = codes[:24] | jnp.concatenate([codes[24:] >> shift for shift in (0, 2, 4)]) << 6
    return jnp.concatenate([codes, jnp.stack([header & 0xFF, header >> 8]).astype(jnp.uint8)]).T
