"""What an own model really holds: the size, type and place of its weights and its cache."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steadybench.errors import SkipCase
from steadybench.models.costs import MB
from steadybench.models.own import arrays
from steadybench.models.own.adapter import Adapter
from steadybench.models.own.arrays import Block

FLOATS = ("float64", "float32", "float16", "bfloat16")
_QUANTISED = ("int8", "uint8", "int4", "uint4", "float8", "float4")
_NOTABLE_SHARE = 0.1  # of the bytes. Less may be a table, or a few norms


@dataclass(frozen=True)
class Written:
    """What a step writes, for all its sequences."""

    bytes: int
    keys: frozenset[Hashable]


class Snapshot:
    """A cache's content at one moment."""

    def __init__(self, found: Sequence[Block]) -> None:
        self._bits = [block.bits() for block in found]

    def since(self, found: Sequence[Block]) -> Written | None:
        """None if the cache shows no arrays, or others than it did."""
        if not found or len(found) != len(self._bits):
            return None
        sizes = [arrays.changed_bytes(old, new.bits()) for old, new in zip(self._bits, found, strict=True)]
        keys = frozenset(block.key for block, size in zip(found, sizes, strict=True) if size)
        return Written(sum(sizes), keys)


def _types(found: Iterable[Block]) -> list[str]:
    """The notable ones of those that hold weights or activations, with the most values first."""
    counts: Counter[str] = Counter()
    for block in found:
        counts[block.dtype] += block.values if block.dtype.startswith((*FLOATS, *_QUANTISED)) else 0
    return [name for name, count in counts.most_common() if count > _NOTABLE_SHARE * counts.total()]


class Footprint:
    """Make it after the load and before any call, and `learn` from a step before asking it anything."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        held = list(arrays.reachable(adapter.model, through_code=True))
        self._weights = arrays.blocks(held)
        # Weights that torch has packed, or that another runtime holds, cannot be seen.
        is_packed = any(type(each).__name__ == "ScriptObject" for each in held)
        self._are_seen = not is_packed and sum(block.values for block in self._weights) >= adapter.vocab_size
        self._parameters = _declared_parameters(adapter.model, held)
        self._cache_types: list[str] = []
        self._places: set[str] = set()

    def cache_blocks(self, cache: Any) -> list[Block]:
        return arrays.blocks(arrays.reachable(cache, self._adapter.model))

    def learn(self, cache: Any, written: Written | None) -> list[Block]:
        """The cache's own arrays. What `load` made is a part of it if a step writes there, and else a weight."""
        changed, live = written.keys if written else (), arrays.blocks(each.array for each in self._weights)
        self._weights = [block for block in live if block.key not in changed]
        loaded = {block.key for block in self._weights}
        own = [block for block in self.cache_blocks(cache) if block.key not in loaded]
        self._cache_types = _types(own)
        self._places = {block.place for block in filter(None, (*self._weights, *own, self._adapter.logits))}
        return own

    @property
    def _weight_types(self) -> list[str]:
        return _types(self._weights) if self._are_seen else []

    @property
    def _has_float_weights(self) -> bool:
        """Packed values may be kept in integers of any width."""
        plain = arrays.total_bytes(block for block in self._weights if block.dtype in FLOATS)
        return self._are_seen and plain > (1 - _NOTABLE_SHARE) * arrays.total_bytes(self._weights)

    @property
    def _compute_type(self) -> str | None:
        return (
            stated if isinstance(stated := getattr(self._adapter.model, "compute_type", None), str) else None
        )

    @property
    def types(self) -> set[str]:
        """All that the model is seen to round to."""
        logits = _types(filter(None, [self._adapter.logits]))
        return {*self._weight_types, *self._cache_types, *logits, *filter(None, [self._compute_type])}

    def require_as_asked(self) -> None:
        """A row must not carry the name of a dtype or a device that the model left aside."""
        name, dtype, kind = self._adapter.name, self._adapter.dtype, self._adapter.device.kind
        if self._places - {kind} if kind == "cpu" else kind not in self._places:
            raise SkipCase(
                f"{name} was asked for the device {kind}, but its arrays are on "
                f"{' and '.join(sorted(self._places - {kind}))}. Have `load` put the model on `device`"
            )
        if dtype in FLOATS:
            is_ignored = dtype != "float32" and bool(self._weight_types or self._cache_types)
        else:
            is_ignored = self._has_float_weights
        if is_ignored and dtype not in self.types:
            raise SkipCase(
                f"{name} was asked for {dtype}, but its arrays are {' and '.join(sorted(self.types))}. Have "
                "`load` convert the model to `dtype`. If it converts inside its calls, set its `compute_type`"
            )

    def columns(self) -> dict[str, Any]:
        adapter, dtype, notes = self._adapter, self._adapter.dtype, []
        size = adapter.stated("weight_bytes") or (self._are_seen and arrays.total_bytes(self._weights))
        count = adapter.stated("parameter_count")
        if not count and self._has_float_weights:
            count = self._parameters
        is_as_asked = dtype in self._weight_types if dtype in FLOATS else not self._has_float_weights
        stored = dtype if is_as_asked and self._are_seen else next(iter(self._weight_types), None)
        if stored not in (dtype, None):
            notes.append(f"{dtype} was asked for, and the weights are {stored}")
        if not self._are_seen and dtype != "float32" and dtype not in self.types:
            notes.append(f"the weights cannot be seen, so nothing confirms that they are {dtype}")
        found = {
            "params_m": count and count / 1e6,
            "weights_mb": size and size / MB,
            "format": stored,
            "cache_type": next(iter(self._cache_types), None),
            "compute_type": self._compute_type,
            "note": "; ".join(notes),
        }
        return {name: value for name, value in found.items() if value}

    def cache_columns(
        self, cache: Any, written: Written | None, batch_size: int, context: int
    ) -> dict[str, float]:
        """The tokens take what a step writes for each, unless a window or a state keeps the cache smaller."""
        allocated = arrays.total_bytes(self.learn(cache, written))
        if stated := self._adapter.stated("cache_bytes_per_token"):
            return {"kv_cache_mb": stated * batch_size * context / MB}
        if not (written and written.bytes):
            return {}
        needed = min(written.bytes * context, allocated)
        return {"kv_cache_mb": needed / MB, "kv_cache_allocated_mb": allocated / MB}


def _declared_parameters(model: Any, held: Sequence[Any]) -> int | None:
    """Those that torch or Flax knows as such, or else the arrays in `params`. Any other may be a table or a copy."""
    kinds = [("torch.nn", "Parameter"), ("flax.nnx", "Param")]
    classes = tuple(getattr(sys.modules[module], name) for module, name in kinds if module in sys.modules)
    declared = [each for each in held if issubclass(type(each), classes)] or getattr(model, "params", None)
    found = arrays.blocks(arrays.reachable(declared, model))
    return sum({(block.key, _start(block.array)): block.values for block in found}.values()) or None


def _start(array: Any) -> int:
    """Tells the parts of one block from a weight that is tied to another."""
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.data_ptr() if arrays.library_of(array) == "torch" else 0
