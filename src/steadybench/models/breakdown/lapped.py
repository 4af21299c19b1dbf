"""The parts of a step in transformers, from a clock that is read where modules start and end.

A block's time up to the end of its attention module is attention, and the remainder is feed-forward. So norms and
residuals count with the part that they belong to, as they do in our decoder.
"""

import contextlib
from collections.abc import Callable, Iterator
from itertools import pairwise
from time import perf_counter
from typing import Any

import numpy as np
import torch

from steadybench.errors import SkipCase
from steadybench.models.breakdown import ATTENTION, FEED_FORWARD, HEAD, PARTS, REST
from steadybench.models.breakdown.split import Watched
from steadybench.models.engines.hf_transformers import TransformersEngine
from steadybench.plugin.model import Call


def _attention_of(block: Any) -> Any:
    return next((each for each in block.children() if "Attention" in type(each).__name__), None)


def _blocks(model: Any) -> list[Any]:
    lists = (each for each in model.get_decoder().modules() if isinstance(each, torch.nn.ModuleList))
    blocks = list(next(lists, ()))
    if not blocks or any(_attention_of(block) is None for block in blocks):
        raise SkipCase("not every block of this model has an attention module, so a step cannot be split")
    return blocks


def _cuda_mark() -> Any:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


class Watcher:
    def __init__(self, engine: TransformersEngine, step: Call) -> None:
        self._step, self._on_cuda = step, engine.device.kind == "cuda"
        self._device, self._mark = engine.device.torch, _cuda_mark if self._on_cuda else perf_counter
        blocks, head = _blocks(engine.model), engine.model.get_output_embeddings()
        # Each module, with the parts that end where it starts and where it ends.
        self._ends: list[tuple[Any, str | None, str]] = [(block, REST, FEED_FORWARD) for block in blocks]
        self._ends += [(_attention_of(block), None, ATTENTION) for block in blocks] + [(head, None, HEAD)]
        self._laps: list[tuple[str, Any]] = []
        self._watched: list[list[tuple[str, Any]]] = []
        self.steps: list[Watched] = []

    def run(self) -> None:
        with torch.cuda.device(self._device) if self._on_cuda else contextlib.nullcontext():
            self._laps = [(REST, self._mark())]
            self._step.run()
            self._laps.append((REST, self._mark()))
            if self._on_cuda:
                torch.cuda.synchronize()
        self._watched.append(self._laps)

    def _lapping(self, forward: Callable[..., Any], before: str | None, after: str) -> Callable[..., Any]:
        """Lighter than torch's hooks, which would add several percent to a small model's step."""

        def lapped(*arguments: Any, **options: Any) -> Any:
            if before:
                self._laps.append((before, self._mark()))
            output = forward(*arguments, **options)
            self._laps.append((after, self._mark()))
            return output

        return lapped

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._watched = []
        own = [(module, vars(module).get("forward")) for module, _, _ in self._ends]
        for module, before, after in self._ends:
            module.forward = self._lapping(module.forward, before, after)
        try:
            yield
        finally:
            for module, forward in reversed(own):
                vars(module).pop("forward", None)
                vars(module).update({"forward": forward} if forward else {})
        self.steps += map(self._parts, self._watched)

    def _parts(self, laps: list[tuple[str, Any]]) -> Watched:
        parts = dict.fromkeys(PARTS, 0.0)
        for (_, start), (part, end) in pairwise(laps):
            parts[part] += start.elapsed_time(end) / 1e3 if self._on_cuda else end - start
        return Watched(np.array(list(parts.values())), np.zeros(len(PARTS)))
