"""OpenVINO's CPU back end as a `Runtime`."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import openvino as ov

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models.engines.limits import max_context, sliding_window, text_part
from steadybench.models.engines.openvino import AUTO, CACHES, FLOATS, effective, graph, naming
from steadybench.models.engines.openvino.paged import Paged, transformed
from steadybench.models.engines.openvino.steps import Stateful
from steadybench.models.engines.runtime import Facts, Prepared, Rounding, Unreadable
from steadybench.models.engines.runtime_model import RuntimeModel
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import prompt
from steadybench.plugin.model import engine_builder

_OUR_NAMES = {own: name for name, own in CACHES.items()}
_CAPABILITIES = {"bf16": "BF16", "f16": "FP16"}
_PROBE_TOKENS = 4


class OpenVino:
    def __init__(self, source: Source, device: Device, settings: Mapping[str, Any]) -> None:
        self._source = source
        self._files = [source.converted / graph.MODEL_FILE] if source.converted else source.weight_files
        model = graph.read(self._files)
        graph.require_stateful_decoder(model)
        weights = graph.weights(model)
        if not any(each.products for each in weights):
            raise Unsupported("this OpenVINO model's weights cannot be found")
        require_memory(sum(each.bytes for each in weights), device, "the model")
        self._rounds_activations = any(
            node.get_type_name() in ("FakeQuantize", "FakeConvert") for node in model.get_ops()
        )
        # The export's config also states what the checkpoint's leaves to a default.
        self._config = (
            json.loads((source.converted / "config.json").read_bytes()) if source.converted else source.config
        )
        stored, core = _main_weight(weights), ov.Core()
        asked = _properties(core, stored.kind, device, settings)
        try:
            compiled, self._calls = self._compiled(core, model, asked, settings["attention"])
            self.facts = self._facts(compiled, weights, asked)
        except RuntimeError as error:
            raise BenchmarkError(
                f"{self._files[0]}: OpenVINO cannot run it ({graph.cause(error)}). Try other settings."
            ) from error
        self._require_as_asked(stored.kind, settings)

    def _compiled(
        self, core: ov.Core, model: ov.Model, asked: Mapping[str, Any], attention: str
    ) -> tuple[ov.CompiledModel, Paged | Stateful]:
        """Paged where it can be, as in openvino-genai: the stateful attention takes twice as long on a prompt."""
        if attention != "stateful":
            try:
                # The change of graph may lose a window, and no check of a short context would show it.
                if not self._config or sliding_window(self._config):
                    raise RuntimeError("it may have a sliding window")
                compiled = core.compile_model(transformed(graph.read(self._files)), "CPU", asked)
                if (calls := Paged(compiled)).cache[0] not in _OUR_NAMES:
                    raise RuntimeError(f"its cache would be {calls.cache[0]}")
                return compiled, calls
            except RuntimeError as error:
                if attention == "paged":
                    raise Unsupported(f"this model gets no paged attention ({graph.cause(error)})") from error
        compiled = core.compile_model(graph.slice_before_head(model), "CPU", asked)
        return compiled, Stateful(compiled, max_context(self._config))

    def _facts(
        self, compiled: ov.CompiledModel, weights: Sequence[graph.Weight], asked: Mapping[str, Any]
    ) -> Facts:
        config, main, calls = self._config, _main_weight(weights), self._calls
        vocab_size = compiled.output("logits").partial_shape[-1].get_length()
        floats = _OUR_NAMES[effective.own_type(compiled, "INFERENCE_PRECISION_HINT")]
        cache, cache_bytes, cache_block = (
            calls.cache
            if isinstance(calls, Paged)
            else effective.cache(compiled, calls.sequences, prompt(vocab_size, _PROBE_TOKENS))
        )
        group = effective.activation_group(compiled, weights, asked)
        activation_block = 0 if self._rounds_activations else min(group, main.row_length) or None
        held = effective.float_weights(compiled)

        def size(weight: graph.Weight) -> int:
            if held and weight.products and not weight.is_quantised:
                return weight.size * (4 if held == "f32" else 2)
            return weight.bytes

        threads, notes = compiled.get_property("INFERENCE_NUM_THREADS"), []
        if threads != asked["INFERENCE_NUM_THREADS"]:
            notes.append(f"OpenVINO uses {threads} of the {asked['INFERENCE_NUM_THREADS']} threads")
        columns = {"inference_precision": floats, "dynamic_quantization_group_size": group}
        columns["attention"] = "paged" if isinstance(calls, Paged) else "stateful"
        if main.is_quantised:
            columns["weight_group_size"] = main.size // max(_scales(main), 1)
        return Facts(
            format=_quantised_format(main) if main.is_quantised else held or main.kind,
            vocab_size=vocab_size,
            max_context=max_context(config),
            parameters=sum(each.size for each in weights)
            - _tied_copy(weights, text_part(config), vocab_size),
            weight_bytes=sum(map(size, weights)),
            lookup_bytes=sum(size(each) for each in weights if each.is_table),
            cache_type=_OUR_NAMES[cache],
            cache_value_bytes=cache_bytes,
            compute_type=floats if activation_block is None else "int8",
            rounding=Rounding(
                floats, activation_block, _OUR_NAMES[cache], cache_block if cache[0] == "u" else 32
            ),
            config=config or None,
            columns=columns,
            notes=tuple(notes),
        )

    def _require_as_asked(self, stored: str, settings: Mapping[str, Any]) -> None:
        facts = self.facts
        for name, found in (("inference_precision", facts.rounding.floats), ("cache_type", facts.cache_type)):
            if settings[name] not in (AUTO, found):
                raise Unsupported(
                    f"OpenVINO ignores {name}={settings[name]} on this CPU and model, and would use {found}"
                )
        is_named = not self._source.ready_made and settings["inference_precision"] == AUTO
        if is_named and stored in FLOATS.values() and facts.format != stored:
            raise Unsupported(f"OpenVINO would run {stored} weights as {facts.format} on this CPU")

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        return self._calls.scores(tokens)

    def prefill(self, tokens: np.ndarray) -> Prepared:
        return self._calls.prefill(tokens)

    def step(self, history: np.ndarray, tokens: np.ndarray) -> Prepared:
        return self._calls.step(history, tokens)

    def weights(self, names: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, np.ndarray]]:
        if self._rounds_activations:
            raise Unreadable("its activations are quantised with stored scales")
        if graph.rounds_rope(model := graph.read(self._files)):
            raise Unreadable("its RoPE frequencies are rounded to 16 bits")
        model_type = str(self._source.config.get("model_type")) if self._source.ready_made else None
        return naming.named(graph.weights(model), names, model_type)


def _properties(core: ov.Core, stored: str, device: Device, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Left alone, OpenVINO would turn any float weights into the type that this CPU is fastest in."""
    # The harness deals threads out over the cores, and two workers that each pinned theirs would collide.
    asked: dict[str, Any] = {"INFERENCE_NUM_THREADS": device.thread_count, "ENABLE_CPU_PINNING": False}
    if stored in FLOATS.values():
        is_native = _CAPABILITIES.get(stored) in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        asked["INFERENCE_PRECISION_HINT"] = stored if is_native else "f32"
    if stored == "f32" and settings["inference_precision"] in (AUTO, "float32"):
        asked["KV_CACHE_PRECISION"] = "f32"
    if settings["inference_precision"] != AUTO:
        asked["INFERENCE_PRECISION_HINT"] = FLOATS[settings["inference_precision"]]
    if settings["cache_type"] != AUTO:
        asked["KV_CACHE_PRECISION"] = CACHES[settings["cache_type"]]
    if settings["dynamic_quantization_group_size"] != AUTO:
        asked[effective.GROUP_SIZE] = settings["dynamic_quantization_group_size"]
    return asked


def _main_weight(weights: Sequence[graph.Weight]) -> graph.Weight:
    """One of the type that most of the layers' weights have. A small model's head can outweigh them all."""
    matrices = [each for each in weights if each.products]
    counts = Counter(each.kind for each in matrices)
    return max(matrices, key=lambda each: counts[each.kind])


def _scales(weight: graph.Weight) -> int:
    return max((math.prod(each.shape) for each in weight.constants[1:]), default=0)


def _quantised_format(weight: graph.Weight) -> str:
    """As NNCF names it. Its earlier symmetric formats are unsigned, with one zero point for all."""
    if weight.kind[0] not in "iu":
        return weight.kind
    zeros = [
        each for each in weight.constants[1:] if each.get_element_type() == weight.stored.get_element_type()
    ]
    return f"int{weight.kind[1:]}_{'asym' if any(math.prod(each.shape) > 1 for each in zeros) else 'sym'}"


def _tied_copy(weights: Sequence[graph.Weight], config: Mapping[str, Any], vocab_size: int) -> int:
    """The size of a tied head that is stored apart from its embedding."""
    copies = [each.size for each in weights if each.is_table and each.shape[0] == vocab_size]
    shared = any(each.products and each.lookups for each in weights)
    return copies[0] if copies and not shared and config.get("tie_word_embeddings") else 0


def open_model(
    source: Source, dtype: str, contexts: Sequence[int], device: Device, **settings: Any
) -> RuntimeModel:
    return RuntimeModel(OpenVino(source, device, settings), source, device)


build = engine_builder(open_model)
