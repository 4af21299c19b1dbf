"""The timed calls of our own decoder, shared by the engines `xla` and `native`."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from steadybench.errors import SkipCase, WrongOutput
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.measure.scratch import SCRATCH, Scratch
from steadybench.models import costs
from steadybench.models.architecture import parameter_count
from steadybench.models.decoder.cache import bounded
from steadybench.models.decoder.loaded import HostCache, LoadedModel, Program, loading_bytes
from steadybench.models.decoder.ops import Ops
from steadybench.models.readers.formats import read_model
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import (
    LOAD_CHECK_TOKENS,
    prompt,
    require_agreement,
    require_step_agreement,
    step_tokens,
    tolerance,
)
from steadybench.plugin.model import Call

SCORED_AT_ONCE = 128  # positions
OTHER_TOKENS = 4  # that are tried when rounding may have sent the checked one to another expert


@dataclass(frozen=True, kw_only=True)
class Step(Call):
    program: Program


class DecoderEngine:
    framework = "jax"

    def __init__(
        self, source: Source, ops: Ops, device: Device, contexts: Sequence[int], note: str | None = None
    ) -> None:
        # Handing each call to another thread and back adds a cost that has nothing to do with the model.
        # This takes effect only before JAX first uses the CPU, as in a worker.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self.stored = read_model(source)
        self.architecture = self.stored.architecture
        self.max_context = self.architecture.max_context
        self.ops, self.device, self.dtype, self.note = ops, device, ops.formats.dtype, note
        self._widths = ops.formats.widths(self.architecture)
        self._contexts = [context for context in contexts if context <= self.max_context]
        self._tolerance = tolerance(ops.formats.coarsest, self.architecture.experts is not None)
        self._may_shift = ops.formats.coarsest == "int8"
        self._may_reroute = self.architecture.experts is not None and ops.formats.coarsest != "float32"
        self._scratch = Scratch(SCRATCH.folder)
        self._checking_steps: dict[int, Program] = {}
        self._scoring: dict[int, tuple[Program, Program]] = {}
        self.vocab_size = self.architecture.vocab_size

    @functools.cached_property
    def model(self) -> LoadedModel:
        return self.load(self.ops)

    def load(self, ops: Ops) -> LoadedModel:
        require_memory(loading_bytes(self.stored, ops, self.device.kind == "cpu"), self.device, "the model")
        return LoadedModel(self.stored, ops, self.device.jax())

    def full_pass(self, tokens: np.ndarray) -> np.ndarray:
        """What cached decoding must agree with."""
        return self.model.logits(tokens)

    def validate(self) -> dict[str, Any]:
        notes = list(self.stored.notes)
        length = min(LOAD_CHECK_TOKENS, self.max_context)
        tokens = prompt(self.architecture.vocab_size, length)[None]
        try:
            full = self.full_pass(tokens)
            stepped = self.model.logits(tokens, cached=True)
        except SkipCase:  # it may yet fit an accelerator, or in bfloat16
            notes.append("too large to check on the host; each point checks its own output")
        else:
            if self._may_reroute and np.isfinite([stepped, full]).all():
                # A token that went to another expert can be as far off as a fault puts it, so most must agree.
                nearer = (stepped - full)[0].std(-1).argsort()[: length // 2 + 1]
                stepped, full = stepped[:, nearer], full[:, nearer]
            what = "cached decoding disagrees with the full pass"
            require_agreement(stepped, full, self._tolerance, what, self._may_shift)
        return costs.describe(self.architecture) | {"check": "own_pass", "note": "; ".join(notes)}

    def prefill(self, length: int) -> Call:
        model = self.model
        program = self._fitting_prefill(length, wanted=1)
        tokens = prompt(self.architecture.vocab_size, length)
        inputs = model.put(tokens[None]), model.put(np.array([length - 1], np.int32)), model.tables(length)

        def run() -> Any:
            # The harness waits for what is returned; one array is enough, as all become ready together.
            return program.compiled(model.weights, *inputs)[0]

        def check(logits: Any) -> None:
            cache = jax.device_get(program.compiled(model.weights, *inputs)[1])
            stepped = self._last_step(tokens, cache)
            what = "the prefill disagrees with a decode step on its cache"
            with self._unless_rerouted(1, length, logits, stepped):
                require_agreement(np.asarray(logits)[0], stepped, self._tolerance, what, self._may_shift)

        allocated = sum(
            leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(program.compiled.out_info[1])
        )
        work = costs.prefill_work(self.architecture, self._widths, length)
        return Call(run, check, work, self._details(program, 1, length, allocated))

    def decode(self, batch_size: int, context: int) -> Step:
        model = self.model
        cache_bytes = costs.cache_bytes(self.architecture, self._widths, batch_size, context)
        require_memory(cache_bytes, self.device, "the cache")
        expected, sequence = self._filled_sequence(context)
        program = model.compile_step(batch_size, context)
        staging_bytes = model.largest_cache_array_bytes(batch_size, context)
        require_memory(cache_bytes + max(program.working_bytes, staging_bytes), self.device)
        # The last position is left empty, so a step that failed to write it would fail its check.
        cache = model.new_cache(batch_size, context, sequence, filled=context - 1)
        tokens = step_tokens(self.architecture.vocab_size, batch_size, context)
        inputs = model.put(tokens), model.put(np.int32(context - 1)), model.tables(context)

        def run() -> Any:
            nonlocal cache
            logits, cache = program.compiled(model.weights, *inputs, cache)
            return logits

        def check(logits: Any) -> None:
            with self._unless_rerouted(batch_size, context, logits, expected):
                require_step_agreement(np.asarray(logits), expected, self._tolerance, self._may_shift)

        allocated = sum(array.nbytes for array in cache)
        work = costs.decode_work(self.architecture, self._widths, batch_size, context)
        return Step(run, check, work, self._details(program, batch_size, context, allocated), program=program)

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        """A short last window is padded, which no earlier position sees, so that it compiles nothing."""
        if cause := self.stored.unfaithful:
            raise SkipCase(f"{cause}, so it cannot be scored. Put the run's true `seed` in its config.")
        model, count = self.model, len(tokens)
        ids, length = model.checked(tokens)[0], max(count, *self._scoring, 1)
        if length not in self._scoring:
            programs = model.compile_scoring(length, SCORED_AT_ONCE)
            require_memory(sum(each.working_bytes for each in programs), self.device, f"{length} tokens")
            self._scoring[length] = programs
        body, head = (program.compiled for program in self._scoring[length])
        hidden = np.asarray(body(model.weights, np.pad(ids, (0, length - count)), model.tables(length)))
        hidden = np.pad(hidden[:count], ((0, -count % SCORED_AT_ONCE), (0, 0)))
        for first in range(0, count, SCORED_AT_ONCE):
            yield np.asarray(head(model.weights, hidden[first : first + SCORED_AT_ONCE]))[: count - first]

    def estimates(self, program: Program) -> dict[str, float | None]:
        return program.estimates()

    def stored_as(self) -> dict[str, Any]:
        size = sum(array.nbytes for array in self.model.weights)
        types = self.ops.formats.cache_type, self.ops.compute_type
        return costs.stored_as(self.dtype, size, parameter_count(self.architecture), *types)

    def _details(self, program: Program, batch_size: int, context: int, allocated: int) -> dict[str, Any]:
        return (
            self.estimates(program)
            | self.stored_as()
            | costs.cache_columns(self.architecture, self._widths, batch_size, context)
            | {
                "kv_cache_allocated_mb": allocated / costs.MB,
                "compile_ms": program.compile_ms,
                "note": self.note,
            }
        )

    @contextlib.contextmanager
    def _unless_rerouted(self, batch_size: int, context: int, *compared: Any) -> Iterator[None]:
        """Forgives a disagreement if another last token agrees. Rounding reroutes some tokens; a fault spoils all."""
        try:
            yield
        except WrongOutput:
            may_be_rounding = self._may_reroute and all(np.isfinite(each).all() for each in compared)
            if not (may_be_rounding and self._another_token_agrees(batch_size, context)):
                raise

    def _another_token_agrees(self, batch_size: int, context: int) -> bool:
        model, last = self.model, np.array(context - 1, np.int32)
        prefill, step = self._fitting_prefill(context, wanted=1), model.compile_step(batch_size, context)
        cache_bytes = costs.cache_bytes(self.architecture, self._widths, batch_size, context)
        require_memory(2 * cache_bytes + step.working_bytes, self.device, "a second check")
        tokens, tables = prompt(self.vocab_size, context), model.tables(context)
        batch = step_tokens(self.vocab_size, batch_size, context)
        for token in prompt(self.vocab_size, context + OTHER_TOKENS)[context:]:
            tokens[-1] = batch[0] = batch[-1] = token
            full, sequence = jax.device_get(prefill.compiled(model.weights, tokens[None], last[None], tables))
            cache = model.new_cache(batch_size, context, sequence, filled=context - 1)
            stepped = np.asarray(step.compiled(model.weights, batch, last, tables, cache)[0])
            with contextlib.suppress(WrongOutput):
                require_step_agreement(stepped, full[0], self._tolerance, self._may_shift)
                return True
        return False

    def _fitting_prefill(self, length: int, wanted: int, whole: bool = False) -> Program:
        cache_bytes = costs.cache_bytes(self.architecture, self._widths, 1, length)
        require_memory(cache_bytes, self.device, "the cache")
        program = self.model.compile_prefill(1, length, wanted, whole)
        # A check holds a second copy of the cache.
        require_memory(program.working_bytes + cache_bytes, self.device, f"a prefill of {length} tokens")
        return program

    def _for_all_or_one(self, context: int, make: Callable[[int], Any]) -> Any:
        """Compiling takes longer than measuring, so the job's longest context serves all, if it fits."""
        try:
            return make(max(context, *self._contexts[-1:], 1))
        except SkipCase:
            self._contexts = []
            return make(context)

    def _filled_sequence(self, context: int) -> tuple[np.ndarray, HostCache]:
        """The logits and the cache after a prompt of that length.

        One prefill serves every context. They wait on disk, or a short one's peak memory would include the longest's.
        """

        def fill(length: int) -> tuple[np.ndarray, HostCache]:
            ends = sorted({context, *self._contexts})
            program = self._fitting_prefill(length, len(ends), whole=True)
            tokens = prompt(self.architecture.vocab_size, length)[None]
            wanted = np.array(ends, np.int32) - 1
            logits, cache = jax.device_get(
                program.compiled(self.model.weights, tokens, wanted, self.model.tables(length))
            )
            slots = list(zip(cache, self.model.windows, strict=True))
            filled = {
                end: (own, [bounded(array[..., :end, :], window) for array, window in slots])
                for end, own in zip(ends, logits[0], strict=True)
            }
            for end, value in filled.items():
                self._scratch.keep(f"filled-{end}", value)
            return copy.deepcopy(filled[context])  # a view would hold the whole

        return self._scratch.read(f"filled-{context}") or self._for_all_or_one(context, fill)

    def _last_step(self, tokens: np.ndarray, cache: HostCache) -> np.ndarray:
        """The last token's logits again, by a decode step over the rest of a prefill's cache."""
        model, last = self.model, len(tokens) - 1

        def step(capacity: int) -> np.ndarray:
            require_memory(2 * costs.cache_bytes(self.architecture, self._widths, 1, capacity), self.device)
            if capacity not in self._checking_steps:
                self._checking_steps[capacity] = model.compile_step(1, capacity)
            inputs = tokens[last:], np.int32(last), model.tables(capacity)
            filled = model.new_cache(1, capacity, cache, filled=last)
            return np.asarray(self._checking_steps[capacity].compiled(model.weights, *inputs, filled)[0])

        return self._for_all_or_one(len(tokens), step)
