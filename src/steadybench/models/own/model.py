"""An own model as an engine's `Model`: its timed calls, each checked before and after it is timed."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError, SkipCase
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models.costs import MB
from steadybench.models.own import arrays
from steadybench.models.own.adapter import Adapter
from steadybench.models.own.footprint import Footprint
from steadybench.models.own.load_check import LoadCheck
from steadybench.models.own.stepper import Stepper, tolerance
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import ROUTED_BFLOAT16_TOLERANCE, TOLERANCES, disagreement, prompt
from steadybench.plugin.model import Call, engine_builder

ATTEMPTS = 3  # with other tokens, since in 16 bits one may go to another expert
_JAX_COMPILES = "/jax/core/compile/backend_compile_duration"


@dataclass
class _Checked:
    """A shape at which prefill and step agree."""

    tokens: np.ndarray  # [batch, context]
    prefilled: np.ndarray  # the logits of the first sequence
    prefill_s: float  # of the first call
    stepper: Stepper
    stepped: np.ndarray
    details: dict[str, float]


class OwnModel:
    framework, checks_late = None, True  # the harness tells the first from the logits

    def __init__(self, source: Source, dtype: str, contexts: Sequence[int], device: Device) -> None:
        self._adapter = adapter = Adapter(source, dtype, device)
        self._footprint = Footprint(adapter)
        self.vocab_size, self.max_context = adapter.vocab_size, adapter.max_context
        self._token_bytes = 0.0  # of the cache, as last seen
        self._description = {} if device.kind == "cpu" else self.validate()  # a load runs only on the CPU
        adapter.settle()

    def validate(self) -> dict[str, Any]:
        notes = LoadCheck(self._adapter, self._footprint).run()
        columns = self._footprint.columns()
        note = "; ".join(filter(None, [columns.get("note"), *notes]))
        return columns | {"max_context": self.max_context, "check": "own_pass", "note": note}

    def stored_as(self) -> dict[str, Any]:
        return self._description

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        """One step for each, as a prefill gives only the last token's logits."""
        logits, cache = self._adapter.prefill(tokens[None, :1], len(tokens))
        yield logits
        for position in range(1, len(tokens)):
            logits, cache = self._adapter.step(tokens[position : position + 1], position, cache)
            yield logits

    def prefill(self, length: int) -> Call:
        adapter = self._adapter
        if length > 1:
            checked = self._checked(1, length)
            tokens, expected, seconds, details = (
                checked.tokens,
                checked.prefilled,
                checked.prefill_s,
                checked.details,
            )
            cache = checked.stepper.cache
        else:  # no step can give this token's logits
            tokens, details = self._tokens(1, 1, 0), {}
            (expected, cache), seconds = adapter.prefill(tokens, 1), adapter.seconds
        prefill, wait = adapter.raw_prefill, adapter.waiter(cache)

        def run() -> Any:
            logits, cache = prefill(tokens, length)
            if wait:
                wait(cache)
            return logits

        def check(logits: Any) -> None:
            if (error := disagreement(arrays.as_float32(logits), expected).max()) > self._tolerance:
                raise adapter.wrong(
                    "prefill",
                    f"a later prefill gives other logits (by {error:.2g} of their spread). Start each from an "
                    "empty cache, and leave `tokens` as they are",
                )

        return self._call("prefill", run, check, length, details, seconds)

    def decode(self, batch_size: int, context: int) -> Call:
        if context < 2:
            raise SkipCase("a step of your own model follows a prompt, so its context must be 2 or more")
        checked = self._checked(batch_size, context)
        stepper, ends, extent = checked.stepper, checked.stepped[[0, -1]], checked.stepper.extent()

        def check(logits: Any) -> None:
            stepper.require_same_extent(extent)
            stepper.require_same_logits(arrays.as_float32(logits)[[0, -1]], ends, self._tolerance)

        run = stepper.timed(checked.tokens[:, -1])
        return self._call("step", run, check, batch_size, checked.details, stepper.first_s)

    @property
    def _tolerance(self) -> float:
        return tolerance(self._adapter, self._footprint)

    def _tokens(self, batch_size: int, context: int, attempt: int) -> np.ndarray:
        """Every sequence has its own, but the first begins as the prompt that all engines get."""
        tokens = np.random.default_rng([3, attempt]).integers(self.vocab_size, size=(batch_size, context))
        if not attempt:
            tokens[0] = prompt(self.vocab_size, context)
        return tokens

    def _checked(self, batch_size: int, context: int) -> _Checked:
        """The prefills come first, since a model may have room for only one cache."""
        adapter, rows, prefill_s = self._adapter, sorted({0, batch_size - 1}), 0.0
        copies = 3 * batch_size * context * self._token_bytes  # two are for seeing what a step writes
        require_memory(copies + 3 * batch_size * self.vocab_size * np.float32().itemsize, adapter.device)
        for attempt in range(ATTEMPTS):
            tokens, expected = self._tokens(batch_size, context, attempt), []
            for row in rows:
                expected.append(adapter.prefill(tokens[row][None], context)[0])
                prefill_s = prefill_s or adapter.seconds
            stepper = Stepper(adapter, self._footprint, tokens[:, :-1], context)
            stepped, written = stepper.repeated(tokens[:, -1])
            error, allowed = disagreement(stepped[rows], np.concatenate(expected)).max(), self._tolerance
            if error <= allowed:
                details = self._footprint.cache_columns(stepper.cache, written, batch_size, context)
                self._token_bytes = details.get("kv_cache_mb", 0) * MB / batch_size / context
                return _Checked(tokens, expected[0], prefill_s, stepper, stepped, details)
            del stepper
            if allowed == TOLERANCES["float32"] or error > ROUTED_BFLOAT16_TOLERANCE:
                break
        raise adapter.wrong(
            "step",
            f"step disagrees with prefill at position {context - 1} in a batch of {batch_size}: the logits differ "
            f"by {error:.2g} of their spread, and {allowed} is allowed. Check that the cache has room for "
            "`capacity` tokens of each sequence, and that both attend over the same ones",
        )

    def _call(
        self,
        function: str,
        run: Callable[[], Any],
        check: Callable[[Any], None],
        tokens: int,
        details: dict[str, float],
        first_s: float,
    ) -> Call:
        adapter = self._adapter

        def late_check() -> None:
            with _compiles() as compiles:
                logits = run()
            if strayed := adapter.settle():
                raise BenchmarkError(
                    f"{adapter.name}: {function} sets the number of threads of {strayed[0]}. Remove that, and "
                    "set `threads` under `devices`."
                )
            check(logits)
            if compiles:
                raise BenchmarkError(
                    f"{adapter.name}: JAX compiles in every call of {function}, which would be timed. Call "
                    "`jax.jit` once, in `load`, on a function that holds any `scan` or loop."
                )

        cells = self._description | details | {"first_call_ms": first_s * 1e3}
        return Call(run, check, {"tokens": tokens}, cells, late_check=late_check)


@contextlib.contextmanager
def _compiles() -> Iterator[list[str]]:
    heard: list[str] = []

    def listen(event: str, *_: Any, **__: Any) -> None:
        heard.extend([event] * (event == _JAX_COMPILES))

    if jax := sys.modules.get("jax"):
        jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield heard
    finally:
        if jax and hasattr(jax.monitoring, "unregister_event_duration_listener"):
            jax.monitoring.unregister_event_duration_listener(listen)


build = engine_builder(OwnModel)
