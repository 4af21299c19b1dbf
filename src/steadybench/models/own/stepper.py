"""A step at one position, which can be repeated, and the checks that repeating it is sound."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.models.own import arrays
from steadybench.models.own.adapter import Adapter
from steadybench.models.own.footprint import Footprint, Snapshot, Written
from steadybench.plugin.logits import TOLERANCES, disagreement

QUANTISED_TOLERANCE = 0.5  # activations that share a scale round by what else is in the call
AT_POSITION = (
    "A step is repeated at one position, so write the token's entry at `position` in a cache of `capacity` "
    "entries, and attend up to there. To append, first cut the cache back to `position`. Do not add to an "
    "entry, or count positions yourself"
)


def tolerance(adapter: Adapter, footprint: Footprint) -> float:
    """By the coarsest type in use. An accelerator may multiply float32 in fewer bits."""
    floor = {"cuda": "float16", "tpu": "bfloat16"}.get(adapter.device.kind, "float32")
    types = {adapter.dtype, floor, *footprint.types} - {"float64"}
    return max(
        TOLERANCES[each] if "float" in each and each in TOLERANCES else QUANTISED_TOLERANCE for each in types
    )


def others(tokens: np.ndarray, vocab_size: int) -> np.ndarray:
    """Each token differs from the one that it replaces."""
    return (tokens + np.random.default_rng(2).integers(1, vocab_size, tokens.shape)) % vocab_size


class Stepper:
    """Fills a cache with `history`. Each step gets the cache that the last returned, which may have used it up."""

    def __init__(self, adapter: Adapter, footprint: Footprint, history: np.ndarray, capacity: int) -> None:
        self.adapter, self.footprint, self.position = adapter, footprint, history.shape[1]
        self.cache = adapter.prefill(history, capacity)[1]
        self.first_s = 0.0
        self._require_cache("prefill")

    def _require_cache(self, function: str) -> None:
        if self.cache is None:
            raise self.adapter.wrong(
                function,
                f"{function} returns None as its cache, so the cache is ignored. Return it, even if it is "
                "written in place or the model keeps it",
            )

    def step(self, tokens: np.ndarray, ahead: int = 0) -> np.ndarray:
        logits, self.cache = self.adapter.step(tokens, self.position + ahead, self.cache)
        self._require_cache("step")
        return logits

    def again(self, tokens: np.ndarray) -> np.ndarray:
        """At a position where a step has worked."""
        try:
            return self.step(tokens)
        except BenchmarkError as error:
            cause = str(error).partition(". That was in")[0]
            fault = f"step fails when it is repeated, as if the cache grew ({cause}). {AT_POSITION}"
            raise self.adapter.wrong("step", fault) from error

    def snapshot(self) -> Callable[[], Written | None]:
        """Gives what has been written since."""
        before = Snapshot(self.footprint.cache_blocks(self.cache))
        return lambda: before.since(self.footprint.cache_blocks(self.cache))

    def extent(self) -> int:
        """The values in its arrays and the items in its containers."""
        held = list(arrays.reachable(self.cache, self.adapter.model))
        items = sum(len(each) for each in held if isinstance(each, arrays.SIZED))
        return items + sum(block.values for block in arrays.blocks(held))

    def require_same_extent(self, extent: int) -> None:
        if (now := self.extent()) > extent:
            fault = f"the cache grows with each step, from {extent:,} values to {now:,}. {AT_POSITION}"
            raise self.adapter.wrong("step", fault)

    def require_same_logits(self, logits: np.ndarray, first: np.ndarray, allowed: float) -> None:
        if (error := disagreement(logits, first).max()) > allowed:
            raise self.adapter.wrong(
                "step",
                f"a repeated step gives other logits (by {error:.2g} of their spread), as if the cache grew "
                f"or moved on. {AT_POSITION}. A recurrent model can keep one state for the even positions "
                "and one for the odd",
            )

    def repeated(self, tokens: np.ndarray) -> tuple[np.ndarray, Written | None]:
        """The step's logits, once they have stayed the same with other tokens in between, and what it writes."""
        first = self.step(tokens)
        self.first_s = self.adapter.seconds
        self.again(others(tokens, self.adapter.vocab_size))
        extent, since = self.extent(), self.snapshot()
        logits = self.again(tokens)
        self.require_same_extent(extent)
        self.footprint.learn(self.cache, written := since())
        self.require_same_logits(logits, first, tolerance(self.adapter, self.footprint))
        return logits, written

    def timed(self, tokens: np.ndarray) -> Callable[[], Any]:
        step, wait, position = self.adapter.raw_step, self.adapter.waiter(self.cache), self.position
        tokens = np.array(tokens, np.int64)

        def run() -> Any:
            logits, self.cache = step(tokens, position, self.cache)
            if wait:
                wait(self.cache)
            return logits

        return run
