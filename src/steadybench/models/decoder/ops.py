"""The decoder's heavy operations in plain JAX. The engine `native` overrides them with kernels.

Activations are float32 throughout. The dtype is that of the matrices and of what they multiply; with
quantised matrices, both are rounded as blocks.py says and multiplied in float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from steadybench.models.architecture import Experts, Shape
from steadybench.models.decoder import blocks, mixture, routing
from steadybench.models.decoder.cache import Slot, StepCache
from steadybench.models.decoder.formats import AUTO, SCALE_BYTES, Formats
from steadybench.models.decoder.positions import Rotation
from steadybench.models.readers.stored import FLOAT_TYPES, Fill

ALIGNMENT_BYTES = 64  # JAX's CPU client adopts a NumPy array so aligned, and copies any other
# A prompt's scores are computed for blocks of queries, which skips most masked keys and bounds the
# memory. Each block is compiled apart, which limits their number, and which a narrow model repays
# only on a long prompt.
MAX_QUERY_BLOCKS = 8
MIN_QUERY_BLOCK, MIN_NARROW_QUERY_BLOCK = 64, 512
NARROW_BELOW = 512  # heads times their size
MANY_ROWS = 64  # a prompt, or a large batch
LARGE_MATRIX = 1 << 18  # enough elements to be worth a second thread
_CUDNN_MAX_HEAD_SIZE = 128


class Matrix(NamedTuple):
    """One that is yet to be loaded."""

    shape: Shape
    fill: Fill
    bits: int


class Place(NamedTuple):
    """Where a matrix lies among the bytes of all, and the shape of its own."""

    start: int
    shape: Shape


class Dense(NamedTuple):
    """`shape` is [..., out, in], however the engine stores `weight`."""

    weight: Array
    bias: Array | None
    shape: Shape
    place: Place | None = None  # if `weight` holds all matrices

    @property
    def is_quantised(self) -> bool:
        return self.weight.dtype == np.uint8


class Norm(NamedTuple):
    """A LayerNorm if it has a bias, else an RMSNorm."""

    scale: Array
    bias: Array | None
    eps: float

    def __call__(self, x: Array) -> Array:
        if self.bias is not None:
            x = x - x.mean(-1, keepdims=True)
        x = x * lax.rsqrt((x * x).mean(-1, keepdims=True) + self.eps) * self.scale
        return x if self.bias is None else x + self.bias


class Scoring(NamedTuple):
    window: int | None
    scale: float
    softcap: float | None = None


class Heads(NamedTuple):
    """What lies between a block's two attention products."""

    n_heads: int
    kv_heads: int
    size: int
    norms: tuple[Norm, Norm] | None  # of each query and each key
    rotation: Rotation | None
    scoring: Scoring


class PlainBlock(NamedTuple):
    """Attention by heads and one MLP, each after a norm and added to the hidden state."""

    attention_norm: Norm
    qkv: Dense
    heads: Heads
    out: Dense
    mlp_norm: Norm
    up: Dense
    activation: str
    down: Dense


def activate(name: str) -> Callable[[Array], Array]:
    if name == "exact_gelu":
        return lambda x: jax.nn.gelu(x, approximate=False)
    if name == "squared_relu":
        return lambda x: jnp.square(jax.nn.relu(x))
    return getattr(jax.nn, name)


def aligned_zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + ALIGNMENT_BYTES, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


class Ops:
    most_cache_arrays: int | None = None  # one for each slot: XLA would copy a slot out of a larger array
    # Stores all matrices in one array, in the order given.
    pack: Callable[[Mapping[str, Matrix]], tuple[np.ndarray, dict[str, Place]]] | None = None
    # One call for a step's attention, from the flat queries, keys and values to the flat heads.
    step_heads: Callable[[Array, Heads, StepCache], Array] | None = None
    # One call for a whole block of a step, if its activation is among these.
    step_block: Callable[[Array, PlainBlock, StepCache], Array] | None = None
    block_activations: tuple[str, ...] = ()

    def __init__(
        self,
        dtype: str,
        on_cpu: bool = True,
        has_cudnn: bool = False,
        cache_type: str = AUTO,
        widens: bool = False,
    ) -> None:
        """`widens`: the accelerator has no bfloat16, so XLA converts it to float32 first, as on a CPU."""
        self._on_cpu = on_cpu
        self.formats = Formats(dtype, cache_type)
        self.dtype = FLOAT_TYPES.get(dtype, FLOAT_TYPES["float32"])
        self.compute_type = "float32" if on_cpu or widens else self.dtype.name
        self.cache_dtype = FLOAT_TYPES.get(self.formats.cache_type, np.dtype(np.int8))
        # cuDNN's fused attention has no float32 form.
        self._use_cudnn = has_cudnn and dtype == self.formats.cache_type == "bfloat16"
        # By default an accelerator rounds float32 operands to 10 or 7 bits.
        self._precision = None if dtype == "bfloat16" else lax.Precision.HIGHEST

    def store(self, shape: Shape, fill: Fill) -> np.ndarray:
        """A matrix of floats, in the form that the other methods read."""
        matrix = aligned_zeros(shape, self.dtype)
        fill(matrix)
        return matrix

    def store_blocks(self, shape: Shape, fill: Fill, bits: int) -> np.ndarray:
        """The same, quantised."""
        stored = aligned_zeros(blocks.stored_shape(shape, bits), np.dtype(np.uint8))
        for first, rows in blocks.quantised_rows(shape, fill, bits):
            stored.reshape(-1, *rows.shape[1:])[first : first + len(rows)] = rows
        return stored

    def matrix(self, dense: Dense) -> Array:
        return blocks.dequantised(dense.weight, dense.shape[-1]) if dense.is_quantised else dense.weight

    def lookup(self, table: Dense, rows: Array) -> Array:
        found = table.weight.at[rows].get(mode="promise_in_bounds")
        return self.matrix(table._replace(weight=found)).astype(jnp.float32)

    def to_cache(self, x: Array) -> Array:
        if self.formats.cache_type != "int8":
            return x.astype(FLOAT_TYPES[self.formats.cache_type])
        codes, scale = blocks.to_codes(x)
        return jnp.concatenate(
            [codes.astype(jnp.int8), lax.bitcast_convert_type(scale[..., 0], jnp.int8)], -1
        )

    def _from_cache(self, slot: Slot) -> Array:
        """[batch * kv_heads, capacity, width]."""
        rows = slot.array.reshape(slot.rows, *slot.array.shape[-2:])
        if self.formats.cache_type != "int8":
            return rows
        return (
            rows[..., :-SCALE_BYTES]
            * lax.bitcast_convert_type(rows[..., -SCALE_BYTES:], jnp.float32)[..., None]
        )

    def _operands(self, x: Array, dense: Dense) -> tuple[Array, Array]:
        if not dense.is_quantised:
            return x, dense.weight
        # Made to depend on x, or XLA would dequantise every matrix before it uses the first.
        stored = dense.weight | (x.reshape(-1)[0] != x.reshape(-1)[0]).astype(jnp.uint8)
        return blocks.mixed_inputs(x), blocks.mixed_weights(stored)

    def product(self, subscripts: str, left: Array, right: Array) -> Array:
        operands = left.astype(self.dtype), right.astype(self.dtype)
        return jnp.einsum(
            subscripts, *operands, precision=self._precision, preferred_element_type=jnp.float32
        )

    def linear(
        self,
        x: Array,  # [rows, in]
        dense: Dense,
        *,
        norm: Norm | None = None,
        activation: str | None = None,
        residual: Array | None = None,
    ) -> Array:
        """residual + activation(norm(x) @ weight.T + bias). A [2, out, in] weight is gated."""
        x, weight = self._operands(norm(x) if norm else x, dense)
        y = self._times_transposed(x, weight.reshape(-1, weight.shape[-1]))
        if dense.bias is not None:
            y += dense.bias.reshape(-1)
        if activation and len(dense.shape) == 3:
            gate, value = jnp.split(y, 2, axis=-1)
            y = activate(activation)(gate) * value
        elif activation:
            y = activate(activation)(y)
        return y if residual is None else residual + y

    def _times_transposed(self, x: Array, weight: Array) -> Array:
        """x @ weight.T. XLA's CPU code depends on how that is written, by about 5% in each special case."""
        if self._on_cpu and len(x) >= MANY_ROWS:
            return self.product("oi,ri->or", weight, x).T
        if self._on_cpu and len(x) == 1 and weight.size >= LARGE_MATRIX and len(weight) % 2 == 0:
            halves = weight.reshape(2, -1, weight.shape[1])
            return self.product("hri,hoi->hro", jnp.broadcast_to(x, (2, *x.shape)), halves).reshape(1, -1)
        return self.product("ri,oi->ro", x, weight)

    def per_head(self, x: Array, dense: Dense) -> Array:
        """[batch, kv_heads, group, in] by one [out, in] matrix for each key/value head."""
        y = self.product("bkgi,koi->bkgo", *self._operands(x, dense))
        return y if dense.bias is None else y + dense.bias[:, None]

    def route(self, experts: Experts, logits: Array, correction: Array | None) -> tuple[Array, Array]:
        return routing.route(experts, logits, correction)

    def experts(self, x: Array, chosen: Array, up: Dense, down: Dense, activation: str) -> Array:
        """[rows, chosen, out]: each row through each of its `chosen` experts."""

        def one_expert(rows: Array, own_up: tuple[Array, Any], own_down: tuple[Array, Any]) -> Array:
            hidden = self.linear(rows, Dense(*own_up, up.shape[1:]), activation=activation)
            return self.linear(hidden, Dense(*own_down, down.shape[1:]))

        return mixture.run_chosen(one_expert, x, chosen, (up[:2], down[:2]))

    def attend(
        self,
        queries: Array,  # [batch, T, heads, width]
        keys: Slot,
        values: Slot | int,  # or how many leading columns of the keys are the values
        position: Array | None,  # of a step's one query; None for a prompt, which starts at 0
        window: int | None,
        scale: float,
        softcap: float | None = None,  # scores become softcap * tanh(score / softcap)
    ) -> Array:
        """[batch, T, heads, value width]."""
        batch, length, heads, width = queries.shape
        key_rows = self._from_cache(keys)
        value_rows = key_rows if isinstance(values, int) else self._from_cache(values)
        window = active_window(window, keys)
        # A group of query heads becomes rows of one product; repeating the keys would copy them.
        grouped = queries.reshape(batch, length, keys.rows // batch, -1, width).swapaxes(1, 2)
        grouped = grouped.reshape(keys.rows, length, -1, width)
        scoring, is_usual = Scoring(window, scale, softcap), not (isinstance(values, int) or softcap)
        if self._use_cudnn and is_usual and window is None and _suits_cudnn(key_rows, value_rows):
            mixed = fused_attention(
                grouped.astype(self.dtype), key_rows, value_rows, position, scale, "cudnn"
            )
        elif position is not None:
            mixed = self._attend_block(grouped, key_rows, value_rows, position, scoring)
        else:
            least = MIN_NARROW_QUERY_BLOCK if heads * width < NARROW_BELOW else MIN_QUERY_BLOCK
            block = max(least, math.ceil(length / MAX_QUERY_BLOCKS))
            mixed = self._attend_prompt(grouped, key_rows, value_rows, block, scoring)
        if isinstance(values, int):
            mixed = mixed[..., :values]  # slicing the cache instead would copy it
        mixed = mixed.reshape(batch, -1, *mixed.shape[1:]).swapaxes(1, 2)
        return mixed.reshape(batch, length, heads, -1)

    def _attend_prompt(
        self, queries: Array, keys: Array, values: Array, block: int, scoring: Scoring
    ) -> Array:
        length = queries.shape[1]
        parts = []
        for first in range(0, length, block):
            seen = slice(max(0, first + 1 - (scoring.window or length)), first + block)
            asking = queries[:, first : first + block]
            parts.append(
                self._attend_block(asking, keys[:, seen], values[:, seen], first - seen.start, scoring)
            )
        return jnp.concatenate(parts, axis=1)

    def _attend_block(
        self, queries: Array, keys: Array, values: Array, first: Array | int, scoring: Scoring
    ) -> Array:
        """Queries [n, T, group, width], of which the first is at key number `first`."""
        count, length, group, width = queries.shape
        window, scale, softcap = scoring
        rows = (queries * scale).reshape(count, length * group, width)
        scores = self.product("nrd,nsd->nrs", rows, keys)
        if softcap:
            scores = softcap * jnp.tanh(scores / softcap)
        distance = (first + jnp.arange(length * group) // group)[:, None] - jnp.arange(keys.shape[1])
        visible = distance >= 0 if window is None else (distance >= 0) & (distance < window)
        scores = jnp.where(visible, scores, -jnp.inf)
        weights = jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True)))
        mixed = self.product("nrs,nsd->nrd", weights, values) / weights.sum(-1, keepdims=True)
        return mixed.reshape(count, length, group, -1)


def active_window(window: int | None, keys: Slot) -> int | None:
    """None if a query sees all that is written. In a ring it does, and there a key's place is not its position."""
    return window if window and window < keys.array.shape[-2] else None


def _suits_cudnn(keys: Array, values: Array) -> bool:
    width = keys.shape[-1]
    sizes_fit = width == values.shape[-1] and width % 8 == 0 and width <= _CUDNN_MAX_HEAD_SIZE
    return sizes_fit and keys.shape[1] % 2 == 0


def fused_attention(
    queries: Array, keys: Array, values: Array, position: Array | None, scale: float, implementation: str
) -> Array:
    """JAX's own attention. Each key/value head is a batch entry to it, so the cache is read in place."""
    lengths = (
        None if position is None else jnp.full(len(keys), jnp.minimum(position + 1, keys.shape[1]), jnp.int32)
    )
    return jax.nn.dot_product_attention(
        queries,
        keys[:, :, None],
        values[:, :, None],
        scale=scale,
        is_causal=position is None,
        key_value_seq_lengths=lengths,
        implementation=implementation,
    ).astype(jnp.float32)
