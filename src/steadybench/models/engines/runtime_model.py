"""The timed calls, checks and columns of an engine that is another library with a format of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from steadybench.errors import BenchmarkError
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models import costs
from steadybench.models.architecture import Architecture
from steadybench.models.engines import load_check
from steadybench.models.engines.runtime import Prepared, Runtime
from steadybench.models.readers import huggingface
from steadybench.models.readers.hf_weights import open_weights
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import prompt, require_agreement, require_step_agreement, step_tokens
from steadybench.plugin.model import Call


class RuntimeModel:
    framework, times_itself = None, True

    def __init__(self, runtime: Runtime, source: Source, device: Device) -> None:
        self.runtime, self.source, self.device, self.facts = runtime, source, device, runtime.facts
        self.max_context = self.facts.max_context
        self.config = self.facts.config if source.ready_made else _config_of(source)
        self.architecture: Architecture | None = None
        with contextlib.suppress(BenchmarkError):  # it still runs, without the analytic columns
            if self.config:
                self.architecture = huggingface.common_architecture(source.config_path, dict(self.config))
        self._routed = load_check.has_experts(self.config)
        self._tolerance = load_check.step_tolerance(self.facts.rounding, self._routed)

    def validate(self) -> dict[str, Any]:
        check, remarks = load_check.run(self.runtime, self.source, self.config, self._routed)
        facts, notes = self.facts, [*self.facts.notes, *remarks]
        description: dict[str, Any] = {"max_context": self.max_context, "params_m": facts.parameters / 1e6}
        if self.architecture:
            description = costs.describe(self.architecture)
        else:
            notes.append("FLOPs and bytes are not known for this architecture")
        return description | self.stored_as() | {"check": check, "note": "; ".join(notes)}

    def stored_as(self) -> dict[str, Any]:
        facts = self.facts
        sizes = costs.stored_as(
            facts.format, facts.weight_bytes, facts.parameters, facts.cache_type, facts.compute_type
        )
        return {**facts.columns, **sizes}

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        return self.runtime.scores(tokens)

    def prefill(self, length: int) -> Call:
        self._require_memory(1, length)
        tokens = prompt(self.facts.vocab_size, length)
        expected = np.array(self.runtime.step(tokens[:-1], tokens[-1:]).run())
        what = "the prefill disagrees with a decode step"
        work = {"tokens": length}
        if self.architecture:
            work = costs.prefill_work(self.architecture, self._widths(self.architecture), length)
        return self._call(
            self.runtime.prefill(tokens),
            lambda logits: require_agreement(logits, expected, self._tolerance, what, may_shift=True),
            work,
            (1, length),
        )

    def decode(self, batch_size: int, context: int) -> Call:
        self._require_memory(batch_size, context)
        tokens = prompt(self.facts.vocab_size, context)
        expected = np.array(self.runtime.prefill(tokens).run())[0]
        work = {"tokens": batch_size}
        if self.architecture:
            work = costs.decode_work(self.architecture, self._widths(self.architecture), batch_size, context)
        return self._call(
            self.runtime.step(tokens[:-1], step_tokens(self.facts.vocab_size, batch_size, context)),
            lambda logits: require_step_agreement(logits, expected, self._tolerance, may_shift=True),
            work,
            (batch_size, context),
        )

    def _call(self, prepared: Prepared, check: Any, work: dict[str, int], shape: tuple[int, int]) -> Call:
        sizes = {"kv_cache_mb": self._cache_bytes(*shape), "kv_cache_allocated_mb": prepared.cache_bytes}
        details = {name: size / costs.MB for name, size in sizes.items() if size is not None}
        return Call(
            prepared.run, check, work, self.stored_as() | details | {"note": prepared.note}, prepared.timer
        )

    def _widths(self, model: Architecture) -> costs.Widths:
        facts = self.facts
        return costs.real_widths(model, facts.weight_bytes - facts.lookup_bytes, facts.cache_value_bytes)

    def _cache_bytes(self, batch_size: int, context: int) -> int | None:
        """These engines keep the tokens that have left a window."""
        model = self.architecture
        return batch_size * context * costs.cache_bytes(model, self._widths(model), 1, 1) if model else None

    def _require_memory(self, batch_size: int, context: int) -> None:
        """Set-up may hold the cache twice."""
        logits = batch_size * self.facts.vocab_size * np.float32().itemsize
        require_memory(2 * (self._cache_bytes(batch_size, context) or 0) + logits, self.device)


def _config_of(source: Source) -> dict[str, Any]:
    if source.weight_files:
        return open_weights(source.config_path, source.config, source.weight_files).config
    return source.config
