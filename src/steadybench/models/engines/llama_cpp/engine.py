"""llama.cpp as a `Runtime`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from steadybench.measure.devices import Device
from steadybench.measure.timers import refreshing_timer, wall_timer
from steadybench.models.engines.limits import sliding_window
from steadybench.models.engines.llama_cpp import FLOATS, library
from steadybench.models.engines.llama_cpp.hf_config import config_of
from steadybench.models.engines.llama_cpp.installation import FILE
from steadybench.models.engines.llama_cpp.session import Batch, Cache, Loaded, Settings, text_batch
from steadybench.models.engines.llama_cpp.stored import Stored
from steadybench.models.engines.llama_cpp.weights import activation_block, dequantised
from steadybench.models.engines.runtime import Facts, Prepared, Rounding
from steadybench.models.engines.runtime_model import RuntimeModel
from steadybench.plugin.kinds import Source
from steadybench.plugin.model import engine_builder

_OUR_NAMES = {own.upper(): name for name, own in FLOATS.items()}
_MOST_LOGITS = 2**24  # in a piece of scores


class LlamaCpp:
    def __init__(self, source: Source, device: Device, settings: Settings) -> None:
        notes = library.require_fit_build(device)
        files = [source.converted / FILE] if source.converted else source.weight_files
        self._is_converted = not source.ready_made
        self._model = model = Loaded(files, device, settings)
        self._stored = stored = Stored(files)
        stored.require_float32_vectors()
        cache, max_context = Cache(model, 1, 1), model.max_context
        window = None if source.ready_made or model.has_window else sliding_window(source.config)
        if window and window < (max_context or window + 1):
            notes.append(f"llama.cpp ignores this model's sliding window, so its contexts end at {window}")
            max_context = window
        cache_type = cache.type or "f32"
        self.facts = Facts(
            format=stored.format,
            vocab_size=model.vocab_size,
            max_context=max_context,
            parameters=stored.shares.total(),
            weight_bytes=sum(each.bytes for each in stored.weights.values()),
            lookup_bytes=stored.lookup_bytes,
            cache_type=_OUR_NAMES.get(cache_type.upper(), cache_type),
            cache_value_bytes=library.type_bytes(library.type_number(cache_type)),
            compute_type=_OUR_NAMES.get(stored.main_type, "int8"),
            rounding=_rounding(stored, cache_type.upper(), device),
            config=config_of(stored, model.vocab_size) if source.ready_made else None,
            columns={
                "flash_attention": "on" if cache.has_flash_attention else "off",
                "ubatch": settings.ubatch,
                "repack": "on" if model.is_repacked else "off",
            },
            notes=(*notes, *stored.notes),
        )

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        cache = Cache(self._model, 1, len(tokens))
        size = max(1, min(self._model.settings.ubatch, _MOST_LOGITS // self.facts.vocab_size))
        for start in range(0, len(tokens), size):
            piece = tokens[start : start + size]
            yield cache.logits([text_batch(piece, start, len(piece))])

    def prefill(self, tokens: np.ndarray) -> Prepared:
        cache = Cache(self._model, 1, len(tokens))
        return _repeatable(cache, cache.prompt(tokens), cache.clear)

    def step(self, history: np.ndarray, tokens: np.ndarray) -> Prepared:
        count = len(tokens)
        cache = Cache(self._model, count, len(history) + 1)
        batch = Batch(tokens, [len(history)] * count, range(count), count)
        prepared = _repeatable(cache, [batch], cache.fill(history))
        prepared.run()  # so that the call which is checked follows a rewind, as the timed ones do
        return prepared

    def weights(self, names: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, np.ndarray]]:
        is_exact = self._is_converted and set(self._stored.shares) == {"F32"}
        return iter(()) if is_exact else dequantised(self._stored, names)


def _repeatable(cache: Cache, batches: Sequence[Batch], undo: Callable[[], None]) -> Prepared:
    def run() -> np.ndarray:
        undo()
        return cache.logits(batches)

    return Prepared(run, cache.bytes, refreshing_timer(wall_timer(partial(cache.decode, batches)), undo))


def _rounding(stored: Stored, cache_type: str, device: Device) -> Rounding:
    """Even with float32 weights, attention and GELU go through float16. A GPU also sums in float16."""
    is_coarse = "BF16" in (*stored.shares, cache_type) or device.kind == "cuda"
    return Rounding(
        "bfloat16" if is_coarse else "float16",
        activation_block(stored),
        _OUR_NAMES.get(cache_type, "int8" if cache_type == "Q8_0" else "int4"),
        block_of=partial(activation_block, stored),
    )


def open_model(
    source: Source, dtype: str, contexts: list[int], device: Device, **settings: Any
) -> RuntimeModel:
    return RuntimeModel(LlamaCpp(source, device, Settings(**settings)), source, device)


build = engine_builder(open_model)
