"""A model on a device, and the compiled programs that run it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from steadybench.errors import BenchmarkError
from steadybench.measure.scratch import SCRATCH
from steadybench.models.architecture import Shape, is_matrix, weight_shapes
from steadybench.models.decoder.cache import array_shape, bounded, slot_groups, slot_windows
from steadybench.models.decoder.layer import Weight, as_params
from steadybench.models.decoder.model import Cache, Decoder
from steadybench.models.decoder.ops import Matrix, Ops, aligned_zeros
from steadybench.models.decoder.positions import position_tables
from steadybench.models.readers.stored import FLOAT_TYPES, StoredModel, pieces

HostCache = Sequence[np.ndarray]  # of one sequence, by slot, as a prefill leaves it


class Program:
    """A function compiled for one set of shapes."""

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], donated: int | None, name: str
    ) -> None:
        """`name` tells apart a checkpoint's programs. One that an earlier worker compiled has no `compile_ms`."""
        self.compile_ms: float | None = None
        if not SCRATCH.cold and (kept := SCRATCH.read(name)):
            self.compiled = deserialize_and_load(*kept)
            return
        start = perf_counter()
        jitted = jax.jit(function, donate_argnums=() if donated is None else donated)
        self.compiled = jitted.lower(*arguments).compile()
        self.compile_ms = (perf_counter() - start) * 1e3
        if SCRATCH.folder:
            SCRATCH.keep(name, serialize(self.compiled))

    @property
    def working_bytes(self) -> int:
        """What a call allocates beyond its arguments."""
        sizes = self.compiled.memory_analysis()
        return int(sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes)

    def estimates(self) -> dict[str, float | None]:
        costs = self.compiled.cost_analysis() or {}
        counts = {"xla_flops": costs.get("flops", 0), "xla_bytes": costs.get("bytes accessed", 0)}
        return {name: round(count) if count > 0 else None for name, count in counts.items()}


def _largest_first(shapes: dict[str, Shape]) -> list[str]:
    """The order of loading, so that a large tensor being quantised is not in memory beside all the rest."""
    return sorted(shapes, key=lambda name: -math.prod(shapes[name]))


def loading_bytes(stored: StoredModel, ops: Ops, on_cpu: bool) -> int:
    """The most of the device's memory that loading takes. The host holds in float32 what it is quantising."""
    model = stored.architecture
    shapes, widths = weight_shapes(model), ops.formats.widths(model)
    loaded = peak = 0.0
    for name in _largest_first(shapes):
        loaded += math.prod(shapes[name]) * widths.own[name]
        if on_cpu and ops.formats.bits_of(model, name) <= 8:
            largest = max(math.prod(shape) for shape, _ in pieces(shapes[name], stored.fills[name]))
            peak = max(peak, loaded + largest * FLOAT_TYPES["float32"].itemsize)
    return round(max(peak, loaded))


class LoadedModel:
    def __init__(self, stored: StoredModel, ops: Ops, device: Any) -> None:
        self.architecture = stored.architecture
        self.ops = ops
        self._device = device
        self._decoder = Decoder(self.architecture, ops)
        self._shapes = weight_shapes(self.architecture)
        self.cache_groups = slot_groups(self.architecture, ops.most_cache_arrays)
        self.windows = slot_windows(self.architecture)
        order = _largest_first(self._shapes)
        matrices = {
            name: Matrix(self._shapes[name], stored.fills[name], ops.formats.bits_of(self.architecture, name))
            for name in filter(is_matrix, order)
        }
        packed, self._places = ops.pack(matrices) if ops.pack else (None, {})
        self._apart = [name for name in self._shapes if name not in self._places]
        loaded = {name: self._load(name, stored) for name in order if name not in self._places}
        # Programs take the weights as a flat list, which is the cheapest to dispatch.
        self.weights = [loaded[name] for name in self._apart] + (
            [] if packed is None else [self._adopt(packed)]
        )

    def put(self, value: Any) -> Any:
        return jax.device_put(value, self._device)

    def compile_prefill(self, batch: int, length: int, wanted: int, whole: bool = False) -> Program:
        """(weights, tokens, wanted positions, tables) -> (logits, cache). No window bounds a `whole` cache."""

        def prefill(weights: list[Array], *arguments: Any) -> tuple[Array, Cache]:
            logits, cache = self._decoder.apply(self._variables(weights), *arguments, method="prefill")
            return logits, cache if whole else list(map(bounded, cache, self.windows))

        inputs = self._abstract((batch, length)), self._abstract((wanted,)), self._abstract_tables(length)
        return Program(
            prefill, (self.weights, *inputs), None, self._name("prefill", batch, length, wanted, whole)
        )

    def compile_scoring(self, length: int, rows: int) -> tuple[Program, Program]:
        """(weights, tokens, tables) -> hidden states, and (weights, `rows` of those) -> logits."""

        def program(method: str, *inputs: Any) -> Program:
            def apply(weights: list[Array], *arguments: Any) -> Array:
                return self._decoder.apply(self._variables(weights), *arguments, method=method)

            return Program(apply, (self.weights, *inputs), None, self._name(method, inputs[0].shape[0]))

        return (
            program("hidden", self._abstract((length,)), self._abstract_tables(length)),
            program("head", self._abstract((rows, self.architecture.dim), np.float32)),
        )

    def compile_step(self, batch: int, capacity: int) -> Program:
        """(weights, tokens, position, tables, cache) -> (logits, cache), with the cache donated."""

        def step(weights: list[Array], *arguments: Any) -> tuple[Array, Cache]:
            return self._decoder.apply(self._variables(weights), *arguments, method="step")

        shapes = [self._array_shape(group, batch, capacity) for group in self.cache_groups]
        cache = [self._abstract(shape, self.ops.cache_dtype) for shape in shapes]
        inputs = self._abstract((batch,)), self._abstract(()), self._abstract_tables(capacity)
        return Program(step, (self.weights, *inputs, cache), 4, self._name("step", batch, capacity))

    def tables(self, length: int) -> dict[str, Array]:
        return self.put(position_tables(self.architecture, length))

    def new_cache(
        self, batch: int, capacity: int, sequence: HostCache | None = None, filled: int = 0
    ) -> Cache:
        """Zeros, but for one sequence's cache, repeated over the batch, without its last position `filled`."""

        def array(group: Sequence[int]) -> Array:
            flat = aligned_zeros(self._array_shape(group, batch, capacity), self.ops.cache_dtype)
            kept, width = flat.shape[-2:]
            host = flat.reshape(len(group), batch, -1, kept, width)
            if sequence is not None:
                for place, slot in enumerate(group):
                    host[place, :, :, :filled] = sequence[slot][..., :filled, :]
                if filled >= kept and self.windows[group[0]]:
                    host[..., filled % kept, :] = 0
            # A buffer that JAX shares with NumPy cannot be donated, and only a copy of a JAX array is its own.
            return jax.device_put(self.put(flat), self._device, may_alias=False).block_until_ready()

        return [array(group) for group in self.cache_groups]

    def largest_cache_array_bytes(self, batch: int, capacity: int) -> int:
        shapes = (self._array_shape(group, batch, capacity) for group in self.cache_groups)
        return max(map(math.prod, shapes)) * self.ops.cache_dtype.itemsize

    def logits(self, tokens: Any, cached: bool = False) -> np.ndarray:
        """Float32 logits [batch, T, vocabulary] for token ids [batch, T].

        With `cached`, they come token by token from the decode step that the benchmarks time.
        """
        ids = self.checked(tokens)
        batch, length = ids.shape
        tables = self.tables(length)
        if not cached:
            prefill = self.compile_prefill(batch, length, length).compiled
            return np.array(prefill(self.weights, ids, np.arange(length, dtype=np.int32), tables)[0])
        step = self.compile_step(batch, length).compiled
        cache = self.new_cache(batch, length)
        logits = np.empty((batch, length, self.architecture.vocab_size), np.float32)
        for position in range(length):
            logits[:, position], cache = step(
                self.weights, ids[:, position], np.int32(position), tables, cache
            )
        return logits

    def _array_shape(self, group: Sequence[int], batch: int, capacity: int) -> Shape:
        heads, width = self.architecture.cache_slot_shape
        kept = min(capacity, self.windows[group[0]] or capacity)
        return array_shape(len(group) * batch * heads, kept, width + self.ops.formats.cache_padding)

    def _name(self, *parts: object) -> str:
        return "-".join(
            map(str, (type(self.ops).__name__, self.ops.formats.dtype, self.ops.formats.cache_type, *parts))
        )

    def _load(self, name: str, stored: StoredModel) -> Array:
        shape, fill = self._shapes[name], stored.fills[name]
        if (bits := self.ops.formats.bits_of(self.architecture, name)) <= 8:
            host = self.ops.store_blocks(shape, fill, bits)
        elif is_matrix(name):
            host = self.ops.store(shape, fill)
        else:
            fill(host := aligned_zeros(shape, FLOAT_TYPES["float32"]))
        return self._adopt(host)

    def _adopt(self, host: np.ndarray) -> Array:
        return jax.device_put(host, self._device, may_alias=True).block_until_ready()

    def _variables(self, weights: list[Array]) -> dict[str, Any]:
        arrays = dict.fromkeys(self._places, weights[-1]) | dict(zip(self._apart, weights, strict=False))
        named = {
            name: Weight(arrays[name], shape, self._places.get(name)) for name, shape in self._shapes.items()
        }
        return {"params": as_params(named)}

    def _abstract(self, shape: tuple[int, ...], dtype: Any = np.int32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.sharding.SingleDeviceSharding(self._device))

    def _abstract_tables(self, length: int) -> dict[str, Any]:
        rows = position_tables(self.architecture, 1)
        return {name: self._abstract((length, row.shape[1]), row.dtype) for name, row in rows.items()}

    def checked(self, tokens: Any) -> np.ndarray:
        """JAX would clamp a token or a position that is out of range, and say nothing."""
        model = self.architecture
        try:
            ids = np.atleast_2d(np.asarray(tokens))
        except ValueError as error:
            raise BenchmarkError("the rows of `tokens` differ in length. Pass a [batch, T] array.") from error
        if ids.ndim != 2 or ids.size == 0 or ids.dtype.kind not in "iu":
            raise BenchmarkError(f"`tokens` is {ids.dtype} of shape {ids.shape}. Pass integers, [batch, T].")
        if ids.min() < 0 or ids.max() >= model.vocab_size:
            raise BenchmarkError(
                f"token ids run from {ids.min()} to {ids.max()}. Keep them from 0 to {model.vocab_size - 1}."
            )
        if ids.shape[1] > model.max_context:
            raise BenchmarkError(
                f"{ids.shape[1]} tokens exceed the model's max_context of {model.max_context}. Pass fewer."
            )
        return ids.astype(np.int32)
