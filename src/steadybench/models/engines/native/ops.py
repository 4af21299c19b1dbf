"""The decoder's operations as calls of the kernels.

A matrix is stored as [..., panels, in, panel width] (see tile.h). bfloat16 is held as
16-bit words, or XLA would convert whole arrays to float32 around every operation on them.
"""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steadybench.models.architecture import Shape
from steadybench.models.decoder.cache import Slot
from steadybench.models.decoder.ops import Dense, Norm, Ops, activate, aligned_zeros
from steadybench.models.engines.native.library import load_kernels
from steadybench.models.readers.stored import CHUNK_BYTES, Fill

_FUSED_ACTIVATIONS = (None, "silu", "gelu", "relu", "sigmoid")  # in the order of linear.h


class NativeOps(Ops):
    # JAX spends about 10 us on each donated array of a call. With just one, filling it would take twice the memory.
    most_cache_arrays = 4

    def __init__(self, dtype: str) -> None:
        super().__init__(dtype)
        self._width = load_kernels()
        self._is_bfloat16 = dtype == "bfloat16"
        self.cache_dtype = np.dtype(np.uint16 if self._is_bfloat16 else np.float32)
        columns = np.arange(self._width, dtype=np.int32)
        half = self._width // 2
        # Where each column lies in a row of its panel.
        self._places = columns % half * 2 + columns // half if self._is_bfloat16 else columns

    def store(self, shape: Shape, fill: Fill) -> np.ndarray:
        *stack, rows, depth = shape
        panels = math.ceil(rows / self._width)
        padded = aligned_zeros((*stack, panels * self._width, depth), self.dtype)
        target = padded[..., :rows, :]
        if target.flags.c_contiguous:
            fill(target)
        else:
            target[...] = super().store(shape, fill)
        # Transposed in place, a few panels at a time, so that no second copy of the matrix exists.
        plain = padded.view(self.cache_dtype).reshape(-1, self._width, depth)
        packed = plain.reshape(-1, depth, self._width)
        step = max(1, CHUNK_BYTES // plain[0].nbytes)
        for first in range(0, len(plain), step):
            span = slice(first, first + step)
            packed[span] = plain[span, np.argsort(self._places)].swapaxes(1, 2)
        return packed.reshape(*stack, panels, depth, self._width)

    def matrix(self, dense: Dense) -> Array:
        *stack, rows, depth = dense.shape
        unpacked = dense.weight[..., self._places].swapaxes(-1, -2).reshape(*stack, -1, depth)
        return self._widened(unpacked[..., :rows, :])

    def lookup(self, table: Dense, rows: Array) -> Array:
        places = jnp.asarray(self._places)[rows % self._width]
        return self._widened(table.weight.at[rows // self._width, :, places].get(mode="promise_in_bounds"))

    def to_cache(self, x: Array) -> Array:
        return lax.bitcast_convert_type(x.astype(self.dtype), self.cache_dtype)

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
        source, width = (keys, values) if isinstance(values, int) else (values, values.array.shape[-1])
        call = jax.ffi.ffi_call(
            "steady_attend", jax.ShapeDtypeStruct((*queries.shape[:3], width), np.float32)
        )
        return call(
            queries,
            keys.array,
            source.array,
            np.int32(0) if position is None else position,
            key_row=np.int64(keys.first),
            value_row=np.int64(source.first),
            rows=np.int64(keys.rows),
            window=np.int64(window or keys.array.shape[-2]),
            scale=np.float32(scale),
            softcap=np.float32(softcap or 0),
        )

    def _widened(self, stored: Array) -> Array:
        return lax.bitcast_convert_type(stored, self.dtype).astype(jnp.float32)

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
        weight = dense.weight.reshape(matrices, -1, *dense.weight.shape[-3:])
        if activation not in _FUSED_ACTIVATIONS:
            assert activation is not None and residual is None
            return self._with_other_activation(x, dense, choice, norm, activation, gated=weight.shape[1] == 2)
        absent = np.zeros(0, np.float32)
        optional = (dense.bias, *(norm[:2] if norm else (None, None)), residual)
        result = jax.ShapeDtypeStruct((len(x if choice is None else choice), dense.shape[-2]), np.float32)
        return jax.ffi.ffi_call("steady_linear", result)(
            x,
            weight,
            *(absent if operand is None else operand for operand in optional),
            absent.astype(np.int32) if choice is None else choice,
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
