"""The load check of an own model, whose only reference is its own prefill.

With small random weights the context moves the logits by less than 16 bits round them, so no tolerance can show
that a cache is used. Equal calls round equally, though: a step that does not move at all, while the prefill does,
has not read what was changed.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.models.own import arrays
from steadybench.models.own.adapter import Adapter
from steadybench.models.own.footprint import Footprint, Written
from steadybench.models.own.stepper import AT_POSITION, Stepper, others, tolerance
from steadybench.plugin.logits import LOAD_CHECK_TOKENS, ROUTED_BFLOAT16_TOLERANCE, TOLERANCES, disagreement

BATCH_SIZE, STEPS, SPARE_ENTRIES = 3, 3, 8
# One rounding may fall otherwise in the prefill alone, so a step must stand still this often to be blamed.
TRIALS, MAX_STILL_PREFILLS = 12, 2
# In float32, a step may differ by this share of what the context does to the logits, but by no less than rounding.
SHARE_OF_CONTEXT, ROUNDING = 0.05, 3e-5
NO_CONTEXT = "the logits do not depend on earlier tokens, so nothing shows that the cache is read"
IGNORED = (
    "the cache is ignored: other tokens in the prompt change the logits of prefill, but not those of step. Have "
    "prefill write the prompt to the cache, and step attend over the cache that it is given"
)
UNWRITTEN = (
    "the cache is ignored or not written: a step's token has no effect on later steps. Write its entry at "
    "`position`, attend up to there, and return the cache that holds it"
)
MIXED = (
    "the batch's rows are mixed up: a sequence's own prompt has no effect on its step. Keep one row of the "
    "cache for each sequence, in the order of `tokens`"
)


def _distance(logits: np.ndarray, expected: np.ndarray) -> float:
    return float(disagreement(logits, expected).max())


def _is_blank(cache: Any) -> bool:
    return isinstance(cache, arrays.SCALARS) or (type(cache) in arrays.SIZED and not cache)


class LoadCheck:
    def __init__(self, adapter: Adapter, footprint: Footprint) -> None:
        self._adapter, self._footprint = adapter, footprint
        self._length = min(LOAD_CHECK_TOKENS, adapter.max_context or LOAD_CHECK_TOKENS)
        self._capacity = min(self._length + SPARE_ENTRIES, adapter.max_context or 1 << 30)
        self._start = self._length - STEPS  # the first position that a step takes
        self._batch_size, self._noise = BATCH_SIZE, 0.0

    def run(self) -> list[str]:
        """Notes on what could not be checked. Raises WrongOutput, or SkipCase if it is not what was asked for."""
        try:
            return self._run()
        except SkipCase:  # the model may take only one sequence
            self._batch_size = 1
            return self._run()

    def _run(self) -> list[str]:
        tokens = self._tokens(0)
        full, second = self._full(tokens), self._full(tokens)
        self._noise = _distance(second, full)
        if self._noise > ROUNDING and self._adapter.device.kind == "cpu":
            self._require_steady(TOLERANCES["float32"] if self._adapter.dtype == "float32" else 0.01)
        stepper = self._stepper(tokens)
        written = stepper.repeated(tokens[:, self._start])[1]
        self._footprint.require_as_asked()
        allowed = tolerance(self._adapter, self._footprint)
        self._require_steady(allowed)
        self._require_one_place(stepper, tokens[:, self._start], written)
        is_blank = _is_blank(stepper.cache) or bool(written and not written.bytes)
        del stepper

        prompt, everyone = slice(self._start), slice(None)
        uses_context = self._require_effect(everyone, prompt, IGNORED)
        if not uses_context and is_blank:
            raise self._adapter.wrong("step", UNWRITTEN)
        for row in (0, -1) if self._batch_size > 1 else ():
            self._require_effect(row, prompt, MIXED)
        self._require_effect(everyone, self._start, UNWRITTEN)
        if allowed == TOLERANCES["float32"]:
            effect = float(np.median(disagreement(self._full(self._changed(tokens, everyone, prompt)), full)))
            allowed = min(allowed, max(SHARE_OF_CONTEXT * effect, ROUNDING, 4 * self._noise))
        self._require_agreement(self._stepped(tokens), full, allowed)
        self._require_rows_apart(tokens, full[-1], allowed)
        self._require_given_cache(tokens, is_written=not written or written.bytes > 0)
        return [] if uses_context else [NO_CONTEXT]

    def _tokens(self, seed: int) -> np.ndarray:
        shape = self._batch_size, self._length
        return np.random.default_rng(seed).integers(self._adapter.vocab_size, size=shape)

    def _changed(self, tokens: np.ndarray, rows: int | slice, columns: int | slice) -> np.ndarray:
        changed = tokens.copy()
        changed[rows, columns] = others(tokens, self._adapter.vocab_size)[rows, columns]
        return changed

    def _stepper(self, tokens: np.ndarray) -> Stepper:
        return Stepper(self._adapter, self._footprint, tokens[:, : self._start], self._capacity)

    def _full(self, tokens: np.ndarray) -> np.ndarray:
        """By prefills, the logits of the first and the last step: [2, batch, vocabulary]."""
        prompts = (tokens[:, : self._start + 1], tokens)
        return np.stack([self._adapter.prefill(prompt, self._capacity)[0] for prompt in prompts])

    def _stepped(self, tokens: np.ndarray, detour: bool = False) -> np.ndarray:
        stepper = self._stepper(tokens)
        if detour:
            stepper.step(others(tokens[:, self._start], self._adapter.vocab_size))
        logits = [stepper.step(tokens[:, self._start + ahead], ahead) for ahead in range(STEPS)]
        return np.stack([logits[0], logits[-1]])

    def _require_steady(self, allowed: float) -> None:
        if self._noise > allowed:
            raise self._adapter.wrong(
                "prefill",
                f"the same prompt gives other logits the second time (by {self._noise:.2g} of their spread). "
                "Turn dropout off, as with `.eval()`, and start each prefill from an empty cache",
            )

    def _require_one_place(self, stepper: Stepper, tokens: np.ndarray, entry: Written | None) -> None:
        """A repeat that fills one more entry, or adds to its own, shows in the cache where the logits round it away."""
        since, sizes = stepper.snapshot(), []
        for _ in range(3):
            stepper.again(tokens)
            sizes.append(written.bytes if (written := since()) else 0)
        if sizes[2] - sizes[1] == sizes[1] - sizes[0] > 0:
            raise self._adapter.wrong("step", f"the cache grows: each step fills a new entry. {AT_POSITION}")
        is_exact = self._adapter.device.kind == "cpu" and not self._noise
        if is_exact and entry and entry.bytes and set(sizes) == {entry.bytes}:
            raise self._adapter.wrong("step", f"each repeat changes the token's entry. {AT_POSITION}")

    def _require_effect(self, rows: int | slice, columns: int | slice, fault: str) -> bool:
        """Whether other tokens in that place move those rows' logits."""
        still_prefills = 0
        for trial in range(TRIALS):
            pair = (tokens := self._tokens(trial)), self._changed(tokens, rows, columns)
            # The first step's own token would move it whatever the cache holds.
            seen = slice(1, None) if columns == self._start else slice(None)
            if _distance(*(self._stepped(each)[seen, rows] for each in pair)) > 2 * self._noise:
                return True
            still_prefills += _distance(*(self._full(each)[seen, rows] for each in pair)) <= 20 * self._noise
            if still_prefills > MAX_STILL_PREFILLS:
                return False
        raise self._adapter.wrong("step", fault)

    def _require_agreement(self, stepped: np.ndarray, full: np.ndarray, allowed: float) -> None:
        advice = (
            "Check that it embeds, writes and masks at `position`, which counts from 0, and that each row reads "
            "its own row of the cache"
        )
        self._require_close("step", "step disagrees with prefill", stepped, full, allowed, advice)
        again = self._stepped(self._tokens(0), detour=True)
        what = "a step with another token at the same position leaves a trace"
        self._require_close("step", what, again, full, allowed, AT_POSITION)

    def _require_rows_apart(self, tokens: np.ndarray, together: np.ndarray, allowed: float) -> None:
        alone = np.concatenate([self._adapter.prefill(row[None], self._capacity)[0] for row in tokens])
        what, advice = "a prompt gives other logits in a batch than alone", "Keep the batch's rows apart"
        self._require_close("prefill", what, together, alone, allowed, advice)

    def _require_close(
        self, function: str, what: str, logits: np.ndarray, expected: np.ndarray, allowed: float, advice: str
    ) -> None:
        """In 16 bits or fewer, rounding may send some of the tokens to another expert."""
        errors = disagreement(logits, expected)
        may_reroute = allowed > TOLERANCES["float32"] and errors.max() <= ROUTED_BFLOAT16_TOLERANCE
        if (np.median(errors) if may_reroute else errors.max()) > allowed:
            by = f"the logits differ by {errors.max():.2g} of their spread, and {allowed:.2g} is allowed"
            raise self._adapter.wrong(function, f"{what}: {by}. {advice}")

    def _require_given_cache(self, tokens: np.ndarray, is_written: bool) -> None:
        """After two prefills, a step must follow the cache that it gets, unless both are the same memory."""
        last, other = tokens[:, self._start], self._changed(tokens, slice(None), slice(self._start))
        own, theirs = (self._stepper(each).step(last) for each in (tokens, other))
        first, second = self._stepper(tokens), self._stepper(other)
        if (
            self._may_share(first.cache, second.cache, is_written)
            or _distance(own, theirs) <= 20 * self._noise
        ):
            return
        with contextlib.suppress(BenchmarkError):  # the second prefill may have used up the first's memory
            if _distance(first.step(last), theirs) <= 2 * self._noise:
                raise self._adapter.wrong(
                    "step",
                    "the cache is ignored: step follows the latest prefill, whichever cache it is given. Read "
                    "the argument `cache`. If the model keeps its cache, return those arrays as the cache",
                )

    def _may_share(self, first: Any, second: Any, is_written: bool) -> bool:
        """Arrays that no step writes, or a bare `object()`, only stand in for a cache."""
        keys = [{block.key for block in self._footprint.cache_blocks(each)} for each in (first, second)]
        held = (each for each in arrays.reachable(first) if type(each) is not object)
        is_opaque = not all(isinstance(each, arrays.SIZED) or arrays.library_of(each) for each in held)
        return (is_written or is_opaque) if keys[0] & keys[1] else is_opaque and not keys[0]
