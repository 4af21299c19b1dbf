"""Calls to a model with paged attention, as openvino-genai runs one. Its cache is ours, so a step can be repeated."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import openvino as ov
from openvino._offline_transformations import paged_attention_transformation

from steadybench.measure.timers import wall_timer
from steadybench.models.engines.openvino import graph
from steadybench.models.engines.runtime import Prepared

_CACHES = ("key_cache.", "value_cache.")
_INPUTS = {"input_ids", "position_ids", "max_context_len", "past_lens", "subsequence_begins"}
_INPUTS |= {"block_indices", "block_indices_begins"}
_SCORED_AT_ONCE = 128


def transformed(model: ov.Model) -> ov.Model:
    """In place. RuntimeError if it cannot be done, or leaves inputs or a state that we do not feed."""
    paged_attention_transformation(model)
    names = {each.any_name for each in model.inputs if not each.any_name.startswith(_CACHES)}
    if names - _INPUTS or model.get_sinks():
        raise RuntimeError("it needs more than keys and values")
    return graph.slice_before_head(model, axis=0)  # the tokens of all sequences now lie along one axis


class Paged:
    """Each sequence has blocks of its own, one after another."""

    def __init__(self, compiled: ov.CompiledModel) -> None:
        self._request = compiled.create_infer_request()
        self._types = {each.any_name: each.element_type for each in compiled.inputs}
        self._shapes = {
            each.any_name: [size.get_length() for size in list(each.partial_shape)[1:]]
            for each in compiled.inputs
            if each.any_name.startswith(_CACHES)
        }
        self._caches: list[ov.Tensor] = []
        self._blocks = 0  # of each sequence
        # A block is [heads, tokens, width]. Quantised keys have more rows, and values more columns, for scales.
        keys, values = (self._shapes[f"{kind}0"] for kind in _CACHES)
        self._block, width = values[1], min(keys[2], values[2])
        kind = self._types[f"{_CACHES[1]}0"]
        size = (keys[1] * keys[2] + values[1] * values[2]) * kind.size / (2 * self._block * width)
        self.cache = kind.to_string(), size, width
        self.prefill(np.zeros(2, np.int32)).run()  # some head sizes are refused only now

    def _allocate(self, rows: int, length: int) -> None:
        self._blocks, self._caches = -(-length // self._block), []
        for name, shape in self._shapes.items():
            self._caches.append(cache := ov.Tensor(self._types[name], [rows * self._blocks, *shape]))
            cache.data[:] = 0
            self._request.set_tensor(name, cache)

    def _give(self, tokens: np.ndarray, past: int, first_scored: int) -> None:
        """`tokens` is [sequences, positions], and each sequence already holds `past`."""
        rows, count = tokens.shape
        used = -(-(past + count) // self._block)
        inputs = {
            "input_ids": tokens.ravel(),
            "position_ids": np.tile(np.arange(past, past + count), rows),
            "max_context_len": np.array(past + count),
            "past_lens": np.full(rows, past),
            "subsequence_begins": np.arange(rows + 1) * count,
            "block_indices": (np.arange(rows)[:, None] * self._blocks + np.arange(used)).ravel(),
            "block_indices_begins": np.arange(rows + 1) * used,
            graph.FIRST_SCORED: np.array([first_scored]),
        }
        for name in inputs.keys() & self._types.keys():
            self._request.set_tensor(name, ov.Tensor(inputs[name].astype(self._types[name].to_dtype())))

    def _infer(self) -> None:
        self._request.infer(share_outputs=True)

    def _logits(self) -> np.ndarray:
        self._infer()
        return np.array(self._request.get_tensor("logits").data, np.float32)[:, 0]

    def _prepared(self) -> Prepared:
        return Prepared(self._logits, sum(each.byte_size for each in self._caches), wall_timer(self._infer))

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        self._allocate(1, len(tokens))
        for start in range(0, len(tokens), _SCORED_AT_ONCE):
            self._give(tokens[None, start : start + _SCORED_AT_ONCE], start, first_scored=0)
            yield self._logits()

    def prefill(self, tokens: np.ndarray) -> Prepared:
        self._allocate(1, len(tokens))
        self._give(tokens[None], 0, first_scored=-1)
        return self._prepared()

    def step(self, history: np.ndarray, tokens: np.ndarray) -> Prepared:
        self._allocate(len(tokens), len(history) + 1)
        if len(history):
            self._give(history[None], 0, first_scored=-1)
            self._infer()
            for cache in self._caches:
                by_sequence = cache.data.reshape(len(tokens), -1)
                by_sequence[1:] = by_sequence[0]
        self._give(tokens[:, None], len(history), first_scored=0)
        return self._prepared()
