"""Prefills, steps and scores on one session, with inputs and cache bound ahead of the call."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from steadybench.errors import SkipCase, Unsupported
from steadybench.measure.devices import Device
from steadybench.measure.timers import wall_timer
from steadybench.models.engines.onnxruntime.graph import BRANCH_INPUT
from steadybench.models.engines.onnxruntime.head import POSITIONS
from steadybench.models.engines.onnxruntime.interface import LOGITS, Interface
from steadybench.models.engines.runtime import Prepared

EVERY_POSITION = "the graph computes every position's logits, as its head could not be found"
_PIECE_VALUES, _PIECE_TOKENS = 2**24, 512  # at most, in one piece of scores


class Calls:
    """`sliced` says that the graph takes POSITIONS. Above `resumable` tokens, a prompt must come in one call."""

    def __init__(
        self, session: Any, interface: Interface, device: Device, sliced: bool, resumable: int | None
    ) -> None:
        self._session, self._interface, self._device, self._sliced = session, interface, device, sliced
        # A merged decoder's branch with a past may have been traced for one token, without a causal mask.
        self._resumable = 0 if BRANCH_INPUT in interface.inputs else resumable
        logits = self._run(self._bind(np.zeros((1, 2), np.int32), 0, self._empty(1, 2), [0, 1]))
        if logits.ndim != 3:
            raise Unsupported("the graph gives no logits for each token, so it is no causal language model.")
        self.vocab_size: int = logits.shape[2]
        self._only_last = logits.shape[1] == 1

    def _place(self, array: np.ndarray) -> Any:
        return ort.OrtValue.ortvalue_from_numpy(array, self._device.kind, self._device.index)

    def _empty(self, batch_size: int, capacity: int) -> list[Any]:
        states = self._interface.states
        return [self._place(each.zeros(batch_size, capacity if each.in_place else 0)) for each in states]

    def _bind(self, tokens: np.ndarray, start: int, cache: list[Any], positions: Any = (-1,)) -> Any:
        """The mask's length says where the tokens go in the cache, so a repeated call repeats the step."""
        feeds = self._interface.feeds(tokens, start)
        feeds |= {POSITIONS: np.array(positions, np.int64)} if self._sliced else {}
        binding = self._session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output(LOGITS, "cpu")
        for state, value in zip(self._interface.states, cache, strict=True):
            binding.bind_ortvalue_input(state.past, value)
            if state.in_place:
                binding.bind_ortvalue_output(state.present, value)
            else:
                binding.bind_output(state.present, self._device.kind, self._device.index)
        binding.held = feeds, cache  # it only points at their memory
        return binding

    def _run(self, binding: Any) -> np.ndarray:
        self._session.run_with_iobinding(binding)
        return np.array(binding.get_outputs_as_ortvaluevector()[0].numpy(), np.float32)

    def _after(self, binding: Any, cache: list[Any]) -> list[Any]:
        pairs = zip(self._interface.states, cache, binding.get_outputs()[1:], strict=True)
        return [past if state.in_place else present for state, past, present in pairs]

    def _prepared(self, tokens: np.ndarray, start: int, cache: list[Any]) -> Prepared:
        binding = self._bind(tokens, start, cache)
        states, (batch_size, length) = self._interface.states, tokens.shape
        size = sum(each.bytes(start + length) + (not each.in_place) * each.bytes(start) for each in states)
        note = EVERY_POSITION if length > 1 and not (self._sliced or self._only_last) else ""
        timer = wall_timer(
            partial(self._session.run_with_iobinding, binding)
        )  # without our copy of the logits
        return Prepared(lambda: self._run(binding)[:, -1], batch_size * size, timer, note)

    def prefill(self, tokens: np.ndarray) -> Prepared:
        return self._prepared(tokens[None], 0, self._empty(1, len(tokens)))

    def step(self, history: np.ndarray, tokens: np.ndarray) -> Prepared:
        if len(history) == self._resumable != 0:
            raise SkipCase("LongRoPE changes its factors at this token, so no cache is valid for it")
        cache = self._empty(1, len(history) + 1)
        if len(history):
            binding = self._bind(history[None], 0, cache)
            # Or the prompt's working memory would count in the peak of this step, and of later points.
            options = ort.RunOptions()
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
            self._session.run_with_iobinding(binding, options)
            cache = self._after(binding, cache)
        cache = [self._place(each.numpy().repeat(len(tokens), axis=0)) for each in cache]
        return self._prepared(tokens[:, None], len(history), cache)

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        count = len(tokens)
        size = 1 if self._only_last else max(1, min(_PIECE_TOKENS, _PIECE_VALUES // self.vocab_size))
        at_once = size > 1 and self._resumable is not None and count > self._resumable
        size = count if at_once and not self._sliced else size
        cache = self._empty(1, count)
        for start in range(0, count, size or 1):
            end = min(start + size, count)
            if at_once:
                yield self._run(self._bind(tokens[None], 0, cache, range(start, end)))[0]
                continue
            binding = self._bind(tokens[None, start:end], start, cache, range(end - start))
            yield self._run(binding)[0]
            cache = self._after(binding, cache)
