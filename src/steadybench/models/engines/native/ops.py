"""The decoder's operations as calls of the kernels.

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
from steadybench.models.decoder.cache import Slot, StepCache
from steadybench.models.decoder.formats import AUTO
from steadybench.models.decoder.ops import (
    Dense,
    Heads,
    Matrix,
    Norm,
    Ops,
    Place,
    PlainBlock,
    activate,
    active_window,
)
from steadybench.models.engines.native import panels
from steadybench.models.engines.native.library import load_kernels
from steadybench.models.readers.stored import Fill

_FUSED_ACTIVATIONS = (None, "silu", "gelu", "relu", "sigmoid")  # in the order of linear.h
_CACHE_DTYPES = {"float32": np.float32, "bfloat16": np.uint16, "float16": np.int16, "int8": np.int8}
_ABSENT = np.zeros(0, np.float32)


def _place_of(dense: Dense) -> Place:
    return dense.place or Place(0, dense.weight.shape)


def _located(dense: Dense) -> dict[str, Any]:
    start, shape = _place_of(dense)
    return {"start": np.int64(start), "bits": np.int32(panels.bits_of(shape))}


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
        library = load_kernels()
        self.cache_dtype = np.dtype(_CACHE_DTYPES[self.formats.cache_type])
        self.pack = panels.pack
        self.step_heads, self.step_block = self._step_heads, self._step_block
        if self.formats.is_quantised:
            self.compute_type = "int8"
        elif dtype == "bfloat16" and library.steady_multiplies_bfloat16():
            self.compute_type = "bfloat16"

    def store(self, shape: Shape, fill: Fill) -> np.ndarray:
        return panels.alone(Matrix(shape, fill, 8 * self.dtype.itemsize))

    def store_blocks(self, shape: Shape, fill: Fill, bits: int) -> np.ndarray:
        return panels.alone(Matrix(shape, fill, bits))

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
            **_located(table),
            matrices=np.int64(math.prod(table.shape[:-2])),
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
            block.qkv.weight,  # which holds them all
            *(dense.bias for dense in products),
            *block.attention_norm[:2],
            *block.mlp_norm[:2],
            starts=np.array([_place_of(dense).start for dense in products], np.int64),
            bits=_located(block.qkv)["bits"],
            wide=np.int64(block.up.shape[-2]),
            gated=len(block.up.shape) == 3,
            norm_eps=np.float32(block.mlp_norm.eps),
            activation=np.int32(_FUSED_ACTIVATIONS.index(block.activation)),
        )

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
        gated = _place_of(dense).shape[0] == 2 * matrices
        if activation not in _FUSED_ACTIVATIONS:
            assert activation is not None and residual is None
            return self._with_other_activation(x, dense, choice, norm, activation, gated)
        return _call(
            "steady_linear",
            (len(x if choice is None else choice), dense.shape[-2]),
            *(x, dense.weight, dense.bias, *(norm[:2] if norm else (None, None)), residual),
            _ABSENT.astype(np.int32) if choice is None else choice,
            **_located(dense),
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
