"""Calls to a stateful model, whose cache is hidden in its request and cannot be rewound."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import openvino as ov

from steadybench.measure.timers import refreshing_timer, wall_timer
from steadybench.models.engines.openvino.graph import FIRST_SCORED
from steadybench.models.engines.runtime import Prepared

# A timed step's context is within this share of the stated one, and this many tokens.
REACH_SHARE, MAX_REACH = 1 / 32, 16
# Few, so that most of what a token attends to has been through the cache's type.
_SCORED_AT_ONCE = 32


class Sequences:
    """A request, and how many tokens of how many sequences its cache holds."""

    def __init__(self, compiled: ov.CompiledModel) -> None:
        self._request = compiled.create_infer_request()
        self._states = self._request.query_state()
        self._types = {name: each.element_type.to_dtype() for each in compiled.inputs for name in each.names}
        self.length = self._rows = 0

    def save(self) -> list[ov.Tensor]:
        return [_copy(each.state) for each in self._states]

    def clear(self) -> None:
        self._request.reset_state()
        self.length = self._rows = 0

    def restore(self, saved: list[ov.Tensor], length: int) -> None:
        """To one sequence. The next call gives each of its own a copy."""
        self.clear()
        if length:
            for state, tensor in zip(self._states, saved, strict=True):
                state.state = tensor
            self.length, self._rows = length, 1

    def give(self, tokens: np.ndarray, first_scored: int = -1) -> None:
        """Sets the inputs of the next `infer`, which must follow. `tokens` is [sequences, positions]."""
        rows, end = len(tokens), self.length + tokens.shape[1]
        inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones((rows, end)),
            "position_ids": np.tile(np.arange(self.length, end), (rows, 1)),
            "beam_idx": np.arange(rows) % (self._rows or rows),
            FIRST_SCORED: np.array([first_scored]),
        }
        for name in inputs.keys() & self._types.keys():
            self._request.set_tensor(name, ov.Tensor(inputs[name].astype(self._types[name], order="C")))
        self.length, self._rows = end, rows

    def infer(self) -> None:
        self._request.infer(share_outputs=True)

    def feed(self, tokens: np.ndarray, first_scored: int = -1) -> np.ndarray:
        """The logits [sequences, scored positions, vocabulary]."""
        self.give(tokens, first_scored)
        self.infer()
        return np.array(self._request.get_tensor("logits").data, np.float32)


def _copy(tensor: ov.Tensor) -> ov.Tensor:
    copy = ov.Tensor(tensor.element_type, tensor.shape)
    tensor.copy_to(copy)
    return copy


def timed_contexts(context: int, max_context: int | None) -> range:
    reach = min(int(context * REACH_SHARE), MAX_REACH)
    return range(context - reach, min(context + reach, max_context or context + reach) + 1)


class Steps:
    """Timed steps go through `timed_contexts` again and again. Between two passes, off the clock, a saved cache is
    put back and one step is taken, which pays for making room in it and for copying it to each sequence.
    """

    def __init__(
        self, sequences: Sequences, history: np.ndarray, tokens: np.ndarray, max_context: int | None
    ) -> None:
        self._sequences, self._history, self._tokens = sequences, history, tokens[:, None]
        self._contexts = timed_contexts(len(history) + 1, max_context)
        self._saved_length = max(self._contexts[0] - 2, 0)
        self._saved = []
        if self._saved_length:
            sequences.clear()
            sequences.feed(history[None, : self._saved_length])
            self._saved = sequences.save()
        self.timer = refreshing_timer(wall_timer(sequences.infer), self._ready_next)
        self._go_to(len(history))
        self._holds_history = True

    def _go_to(self, length: int) -> None:
        self._sequences.restore(self._saved, self._saved_length)
        if len(rest := self._history[self._saved_length : length]):
            self._sequences.feed(np.tile(rest, (len(self._tokens), 1)))

    def _ready_next(self) -> None:
        self._holds_history = False
        if self._sequences.length + 1 not in self._contexts:
            self._go_to(self._contexts[0] - 1)
        self._sequences.give(self._tokens)

    def run(self) -> np.ndarray:
        """At the stated context exactly."""
        if not self._holds_history:
            self._go_to(len(self._history))
        self._holds_history = False
        return self._sequences.feed(self._tokens)[:, -1]


class Stateful:
    def __init__(self, compiled: ov.CompiledModel, max_context: int | None) -> None:
        self.sequences, self._max_context = Sequences(compiled), max_context

    def _cleared(self) -> Sequences:
        self.sequences.clear()
        return self.sequences

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        sequences = self._cleared()
        for start in range(0, len(tokens), _SCORED_AT_ONCE):
            yield sequences.feed(tokens[None, start : start + _SCORED_AT_ONCE], first_scored=0)[0]

    def prefill(self, tokens: np.ndarray) -> Prepared:
        timer = refreshing_timer(wall_timer(self.sequences.infer), lambda: self._cleared().give(tokens[None]))
        return Prepared(lambda: self._cleared().feed(tokens[None])[:, -1], None, timer)

    def step(self, history: np.ndarray, tokens: np.ndarray) -> Prepared:
        steps = Steps(self.sequences, history, tokens, self._max_context)
        return Prepared(steps.run, None, steps.timer)
