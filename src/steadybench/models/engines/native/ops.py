"""The decoder's operations as calls of the kernels.

A matrix is stored as bytes, in a layout that only the kernels know (see panels.h). Its shape is
[matrices, panels, n, size], where the size, that of a float or of a block, tells its format.
16-bit floats are held as integers, or XLA would convert whole arrays to float32 around every operation on them.
"""

from __future__ import annotations

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steadybench.models.architecture import Shape
from steadybench.models.decoder import blocks
from steadybench.models.decoder.cache import Slot, StepCache
from steadybench.models.decoder.formats import AUTO, block_bytes
from steadybench.models.decoder.ops import (
    ALIGNMENT_BYTES,
    Dense,
    Heads,
    Norm,
    Ops,
    PlainBlock,
    activate,
    active_window,
    aligned_zeros,
)
from steadybench.models.engines.native.library import load_kernels
from steadybench.models.readers.stored import Fill

_FUSED_ACTIVATIONS = (None, "silu", "gelu", "relu", "sigmoid")  # in the order of linear.h
_CACHE_DTYPES = {"float32": np.float32, "bfloat16": np.uint16, "float16": np.int16, "int8": np.int8}
_SIZES = {32: 4, 16: 2} | {bits: block_bytes(bits) for bits in (8, 6, 4)}
_SLAB_BYTES = 32 << 20
_ABSENT = np.zeros(0, np.float32)


def _bits_of(dense: Dense) -> np.int32:
    return np.int32({size: bits for bits, size in _SIZES.items()}[dense.weight.shape[-1]])


def _call(name: str, shape: Shape, *operands: Any, **attributes: Any) -> Array:
    return jax.ffi.ffi_call(name, jax.ShapeDtypeStruct(shape, np.float32))(
        *_or_absent(*operands), **attributes
    )


def _call_with_cache(
    name: str, columns: int, x: Array, heads: Heads, cache: StepCache, *more: Any, **attributes: Any
) -> Array:
    """A step's kernel, which writes a block's key and value in place."""
    scales = (norm.scale for norm in heads.norms) if heads.norms else (None, None)
    cos, sin, adjacent_pairs = heads.rotation or (None, None, False)
    operands = _or_absent(cache.position, *scales, cos, sin, *more)

    def kernel(keys: Slot) -> Any:
        results = (
            jax.ShapeDtypeStruct((len(x), columns), np.float32),
            jax.ShapeDtypeStruct(keys.array.shape, keys.array.dtype),
        )
        return jax.ffi.ffi_call(name, results, input_output_aliases={1: 1})(
            x,
            keys.array,
            *operands,
            key_row=np.int64(keys.first),
            n_heads=np.int64(heads.n_heads),
            kv_heads=np.int64(heads.kv_heads),
            adjacent_pairs=adjacent_pairs,
            eps=np.float32(heads.norms[0].eps if heads.norms else 0),
            scale=np.float32(heads.scoring.scale),
            softcap=np.float32(heads.scoring.softcap or 0),
            **attributes,
        )

    return cache.hand_over(len(x) * heads.kv_heads, kernel)


def _or_absent(*operands: Any) -> list[Any]:
    return [_ABSENT if operand is None else operand for operand in operands]


class NativeOps(Ops):
    # JAX spends about 10 us on each donated array of a call. With just one, filling it would take twice the memory.
    most_cache_arrays = 4
    block_activations = _FUSED_ACTIVATIONS[1:]

    def __init__(self, dtype: str, cache_type: str = AUTO) -> None:
        super().__init__(dtype, cache_type=cache_type)
        self._library = load_kernels()
        self.cache_dtype = np.dtype(_CACHE_DTYPES[self.formats.cache_type])
        self._slab = np.zeros(0, np.uint8)  # what is left of it
        self.step_heads, self.step_block = self._step_heads, self._step_block
        if self.formats.is_quantised:
            self.compute_type = "int8"
        elif dtype == "bfloat16" and self._library.steady_multiplies_bfloat16():
            self.compute_type = "bfloat16"

    def store(self, shape: Shape, fill: Fill) -> np.ndarray:
        """Rearranged in place, so that no second copy of the matrix exists."""
        bits = 8 * self.dtype.itemsize
        panels = self._panels(shape, bits)
        fill(panels.reshape(-1).view(self.dtype)[: math.prod(shape)].reshape(shape))
        self._library.steady_pack_in_place(bits, panels.ctypes.data, *shape[-2:], len(panels))
        return panels

    def store_blocks(self, shape: Shape, fill: Fill, bits: int) -> np.ndarray:
        panels = self._panels(shape, bits)
        for first, rows in blocks.quantised_rows(shape, fill, bits):
            plain = np.ascontiguousarray(rows)
            self._library.steady_pack(
                bits, panels.ctypes.data, *shape[-2:], plain.ctypes.data, first, len(plain)
            )
        return panels

    def matrix(self, dense: Dense) -> Array:
        return self.lookup(dense, jnp.arange(math.prod(dense.shape[:-1]), dtype=np.int32)).reshape(
            dense.shape
        )

    def lookup(self, table: Dense, rows: Array) -> Array:
        return _call(
            "steady_lookup",
            (len(rows), table.shape[-1]),
            table.weight,
            jnp.asarray(rows, np.int32),
            bits=_bits_of(table),
            matrices=np.int64(len(table.weight)),
            columns=np.int64(table.shape[-2]),
        )

    def to_cache(self, x: Array) -> Array:
        return lax.bitcast_convert_type(super().to_cache(x), self.cache_dtype)

    def product(self, subscripts: str, left: Array, right: Array) -> Array:
        return jnp.einsum(subscripts, left, right)

    def linear(
        self,
        x: Array,
        dense: Dense,
        *,
        norm: Norm | None = None,
        activation: str | None = None,
        residual: Array | None = None,
    ) -> Array:
        return self._multiply(x, dense, None, norm, activation, residual)

    def per_head(self, x: Array, dense: Dense) -> Array:
        heads = np.broadcast_to(np.arange(x.shape[1], dtype=np.int32)[:, None], x.shape[:3])
        return self._multiply(x.reshape(-1, x.shape[-1]), dense, heads.reshape(-1)).reshape(*x.shape[:3], -1)

    def experts(self, x: Array, chosen: Array, up: Dense, down: Dense, activation: str) -> Array:
        hidden = self._multiply(x, up, chosen.reshape(-1), activation=activation)
        return self._multiply(hidden, down, chosen.reshape(-1)).reshape(*chosen.shape, -1)

    def attend(
        self,
        queries: Array,
        keys: Slot,
        values: Slot | int,
        position: Array | None,
        window: int | None,
        scale: float,
        softcap: float | None = None,
    ) -> Array:
        source = keys if isinstance(values, int) else values
        width = values if isinstance(values, int) else source.array.shape[-1] - self.formats.cache_padding
        return _call(
            "steady_attend",
            (*queries.shape[:3], width),
            queries,
            keys.array,
            source.array,
            np.int32(0) if position is None else position,
            key_row=np.int64(keys.first),
            value_row=np.int64(source.first),
            rows=np.int64(keys.rows),
            window=np.int64(active_window(window, keys) or keys.array.shape[-2]),
            scale=np.float32(scale),
            softcap=np.float32(softcap or 0),
        )

    def _step_heads(self, projected: Array, heads: Heads, cache: StepCache) -> Array:
        return _call_with_cache("steady_step_heads", heads.n_heads * heads.size, projected, heads, cache)

    def _step_block(self, hidden: Array, block: PlainBlock, cache: StepCache) -> Array:
        products = block.qkv, block.out, block.up, block.down
        return _call_with_cache(
            "steady_step_block",
            hidden.shape[1],
            hidden,
            block.heads,
            cache,
            *(operand for dense in products for operand in (dense.weight, dense.bias)),
            *block.attention_norm[:2],
            *block.mlp_norm[:2],
            bits=_bits_of(block.qkv),
            wide=np.int64(block.up.shape[-2]),
            gated=len(block.up.shape) == 3,
            norm_eps=np.float32(block.mlp_norm.eps),
            activation=np.int32(_FUSED_ACTIVATIONS.index(block.activation)),
        )

    def _allocate(self, size: int) -> np.ndarray:
        """Small matrices share a slab, for which NumPy asks for huge pages. Those are read about 15% faster."""
        if size > _SLAB_BYTES // 8:
            return aligned_zeros((size,), np.dtype(np.uint8))
        if size > len(self._slab):
            self._slab = aligned_zeros((_SLAB_BYTES,), np.dtype(np.uint8))
        taken, self._slab = self._slab[:size], self._slab[size + -size % ALIGNMENT_BYTES :]
        return taken

    def _panels(self, shape: Shape, bits: int) -> np.ndarray:
        panels = math.ceil(shape[-2] / self._library.steady_panel_width())
        size = self._library.steady_panel_bytes(bits, shape[-1])
        matrices = math.prod(shape[:-2])
        return self._allocate(matrices * panels * size).reshape(matrices, panels, -1, _SIZES[bits])

    def _multiply(
        self,
        x: Array,
        dense: Dense,
        choice: Array | None,  # the matrix of each output row, for a stack of them
        norm: Norm | None = None,
        activation: str | None = None,
        residual: Array | None = None,
    ) -> Array:
        matrices = 1 if choice is None else dense.shape[0]
        gated = len(dense.weight) == 2 * matrices
        if activation not in _FUSED_ACTIVATIONS:
            assert activation is not None and residual is None
            return self._with_other_activation(x, dense, choice, norm, activation, gated)
        return _call(
            "steady_linear",
            (len(x if choice is None else choice), dense.shape[-2]),
            *(x, dense.weight, dense.bias, *(norm[:2] if norm else (None, None)), residual),
            _ABSENT.astype(np.int32) if choice is None else choice,
            bits=_bits_of(dense),
            matrices=np.int64(matrices),
            gated=gated,
            eps=np.float32(norm.eps if norm else 0),
            activation=np.int32(_FUSED_ACTIVATIONS.index(activation)),
        )

    def _with_other_activation(
        self, x: Array, dense: Dense, choice: Array | None, norm: Norm | None, activation: str, gated: bool
    ) -> Array:
        """XLA applies it. The two halves of a gated matrix are then two matrices that each row chooses."""
        if not gated:
            return activate(activation)(self._multiply(x, dense, choice, norm))
        first = 2 * (np.zeros(len(x), np.int32) if choice is None else choice)
        halves = dense._replace(shape=(math.prod(dense.shape[:-2]), *dense.shape[-2:]))
        gate, value = (self._multiply(x, halves, first + half, norm) for half in (0, 1))
        return activate(activation)(gate) * value
