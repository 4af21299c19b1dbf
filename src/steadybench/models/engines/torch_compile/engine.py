"""The timed calls of the engine `torch-compile`, each checked against the uncompiled model."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from steadybench.errors import SkipCase
from steadybench.measure.devices import Device
from steadybench.models.engines import hf_transformers, load_check
from steadybench.models.engines.hf_cache import tensor_bytes
from steadybench.models.engines.hf_transformers import TransformersEngine, as_numpy
from steadybench.models.engines.runtime import Rounding
from steadybench.models.engines.torch_compile.cache import FilledCache
from steadybench.models.engines.torch_compile.program import Program, cxx
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import prompt, require_agreement, step_tokens
from steadybench.plugin.model import Call, engine_builder

MOVING_CACHE = (
    "the window or state moves on with each repeated step, as copying it back would add to the time"
)


def open_engine(
    source: Source,
    dtype: str,
    contexts: list[int],
    device: Device,
    mode: str = "auto",
    attention: str = "auto",
) -> CompiledEngine:
    cxx()
    if mode == "auto":  # as transformers compiles its own generation
        mode = "reduce-overhead" if device.kind == "cuda" else "default"
    return CompiledEngine(hf_transformers.open_engine(source, dtype, contexts, device, attention), mode)


build = engine_builder(open_engine)


class CompiledEngine:
    framework = "torch"

    def __init__(self, eager: TransformersEngine, mode: str) -> None:
        self.eager, self.mode, self.max_context = eager, mode, eager.max_context
        self.validate, self.stored_as = eager.validate, eager.stored_as
        self._vocab_size = eager.text_config.vocab_size
        # Fused kernels round at other places than the uncompiled ones.
        self._tolerance = load_check.step_tolerance(Rounding(eager.dtype), eager.has_experts())
        self._scoring: tuple[int, Any, FilledCache, Program] | None = None

    def prefill(self, length: int) -> Call:
        tokens = prompt(self._vocab_size, length)[None]
        return self._call("prefill", tokens, length, lambda: self.eager.prefill_work(length))

    def decode(self, batch_size: int, context: int) -> Call:
        tokens = step_tokens(self._vocab_size, batch_size, context)[:, None]
        return self._call("step", tokens, context, lambda: self.eager.decode_work(batch_size, context))

    def _call(self, kind: str, new: np.ndarray, context: int, work: Callable[[], dict[str, int]]) -> Call:
        """`new` are the last tokens of each sequence, [batch, tokens]."""
        eager, batch_size, self._scoring = self.eager, len(new), None
        eager.require_memory(batch_size, context)
        expected = eager.last_logits(context)
        history = eager.tensor(prompt(self._vocab_size, context - new.shape[1])[None])
        filled = FilledCache(eager, batch_size, context, history)
        model, tokens, options = eager.model, eager.tensor(new), eager.options(filled.cache)

        def forward() -> Any:
            filled.rewind_counters()
            return model(input_ids=tokens, **options).logits[:, -1]

        program = Program(
            f"{kind}-{batch_size}-{context}", forward, filled.rewind_scalars, self.mode, eager.device
        )

        def check(logits: Any) -> None:
            if filled.moves and logits.isfinite().all():  # of a later state, which nothing predicts
                filled.rewind_states()
                logits = program()
            found, what = as_numpy(logits), f"the compiled {kind} disagrees with the uncompiled model"
            require_agreement(
                found[[0, -1]] if np.isfinite(found).all() else found, expected, self._tolerance, what
            )

        remarks = (MOVING_CACHE,) if filled.moves and history.numel() else ()
        details = eager.details(batch_size, context, tensor_bytes(filled.cache), *remarks)
        return Call(
            program, check, work(), details | {"compile_mode": self.mode, "compile_ms": program.compile_ms}
        )

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        """By one compiled program, whose pieces are padded. It serves each later text that is no longer."""
        size = min(hf_transformers.SCORED_TOKENS, self.max_context or hf_transformers.SCORED_TOKENS)
        capacity = -(-len(tokens) // size) * size
        if capacity > (self.max_context or capacity):  # padding must not reach past the last position
            capacity = self.max_context or capacity
            size = max(each for each in range(1, size + 1) if capacity % each == 0)
        if self._scoring is None or self._scoring[0] < capacity:
            self._scoring = (capacity, *self._scorer(size, capacity))
        _, piece, filled, program = self._scoring
        size = piece.shape[1]
        filled.rewind_counters()
        for first in range(0, len(tokens), size):
            own = tokens[first : first + size]
            piece.copy_(self.eager.tensor(np.pad(own, (0, size - len(own)))))
            yield as_numpy(program())[: len(own)]

    def _scorer(self, size: int, capacity: int) -> tuple[Any, FilledCache, Program]:
        eager = self.eager
        eager.require_memory(1, capacity)
        piece = eager.tensor(np.zeros((1, size)))
        filled = FilledCache(eager, 1, capacity, piece[:, :0], windows=False)
        if not filled.is_plain:
            raise SkipCase(
                "a recurrent model cannot be scored in compiled pieces. Use the engine `transformers`"
            )
        model, options, ready = eager.model, eager.options(filled.cache, last_only=False), False

        def before() -> None:
            if not ready:  # the calls that compile it must stay inside the cache
                filled.rewind_counters()

        def forward() -> Any:
            return model(input_ids=piece, **options).logits[0]

        program = Program(f"scores-{size}-{capacity}", forward, before, self.mode, eager.device)
        ready = True
        return piece, filled, program
