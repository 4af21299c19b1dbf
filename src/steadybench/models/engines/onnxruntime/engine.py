"""The engine `onnxruntime` as a worker builds it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx.helper import make_attribute
from onnxruntime.capi import onnxruntime_pybind11_state as library

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models.engines.onnxruntime import head, naming
from steadybench.models.engines.onnxruntime.calls import Calls
from steadybench.models.engines.onnxruntime.convert import GRAPH
from steadybench.models.engines.onnxruntime.description import Description
from steadybench.models.engines.onnxruntime.graph import Graph, attribute, graphs_in, numpy_type
from steadybench.models.engines.onnxruntime.interface import LOGITS, Interface
from steadybench.models.engines.onnxruntime.inventory import Inventory
from steadybench.models.engines.onnxruntime.sessions import Sessions, float_type
from steadybench.models.engines.runtime import Facts, Prepared, Rounding, Unreadable
from steadybench.models.engines.runtime_model import RuntimeModel
from steadybench.plugin.kinds import Source
from steadybench.plugin.model import engine_builder

_FULL_CACHE = "the cache keeps the tokens that have left the window, as a step that evicts cannot be repeated"


def require_device(device: Device) -> None:
    """For `steadybench doctor`."""
    Sessions(device).require_provider()


class OnnxRuntime:
    """It keeps the session and not the graph, which may hold the weights too."""

    def __init__(self, path: Path, config: Mapping[str, Any], ready_made: bool, sessions: Sessions) -> None:
        sessions.require_provider()
        self._path, self._ready_made = path, ready_made
        self._about = about = Description(path, config)
        graph = Graph(path)
        interface, inventory = Interface(graph, about.cache_sizes), Inventory(graph)
        require_memory(inventory.weight_bytes, Device(), "the model")
        notes = _adapt(graph, sessions.accuracy_level)
        max_context = about.max_context(graph)
        if about.lost_window(graph) == max_context is not None:
            notes.append(
                f"the graph lacks the model's sliding window, so it is right only up to {max_context} tokens"
            )
        sliced = head.add_positions(graph, LOGITS)
        with _refusals(path):
            compute_type, block = sessions.compute_type(inventory)
            session = sessions.open(graph.model, graph.folder)
            self._calls = Calls(session, interface, sessions.device, sliced, about.resumable(graph))

        cache = next((each for each in interface.states if None in each.dims), interface.states[0]).dtype
        tied, vocab_size = inventory.is_tied(config.get("tie_word_embeddings")), self._calls.vocab_size
        self.facts = Facts(
            format=inventory.usual.format,
            vocab_size=vocab_size,
            max_context=max_context,
            parameters=inventory.parameters(tied),
            weight_bytes=inventory.weight_bytes,
            lookup_bytes=inventory.lookup_bytes,
            cache_type=cache.name,
            cache_value_bytes=cache.itemsize,
            compute_type=compute_type,
            rounding=Rounding(
                numpy_type(float_type(inventory)).name, block, cache.name, one_scale=block == 0
            ),
            config=config or about.outline(inventory, vocab_size, tied),
            columns={
                "graph_optimization": sessions.graph_optimization,
                "accuracy_level": attribute(inventory.usual.node, "accuracy_level"),
                "spinning": sessions.spinning,
                "prepacking": sessions.prepacking,
                "cache_in_place": all(each.in_place for each in interface.states if None in each.dims),
            },
            notes=tuple(notes),
        )

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        return self._calls.scores(tokens)

    def prefill(self, tokens: np.ndarray) -> Prepared:
        return self._calls.prefill(tokens)

    def step(self, history: np.ndarray, tokens: np.ndarray) -> Prepared:
        return self._calls.step(history, tokens)

    def weights(self, names: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, np.ndarray]]:
        if not self._about.config:
            raise Unreadable("it has no config.json")
        if self.facts.rounding.one_scale:
            raise Unreadable("all tokens' activations share one scale, which the check cannot imitate")
        family = str(self._about.config.get("model_type"))
        return naming.named(Inventory(Graph(self._path)), names, family, whole=self._ready_made)


def _adapt(graph: Graph, accuracy_level: int | None) -> list[str]:
    """Sets the attributes that we decide, and returns the notes on that."""
    for value in graph.model.graph.value_info:
        # The builder misstates these, and the library plans its buffers by them.
        if "/repeat_kv/" in value.name:
            value.type.tensor_type.ClearField("shape")
    notes = []
    for node in (node for scope in graphs_in(graph.model.graph) for node in scope.node):
        changes = {}
        if node.op_type == "MatMulNBits" and accuracy_level is not None:
            changes["accuracy_level"] = accuracy_level
        if attribute(node, "sliding_window_cache"):
            changes["sliding_window_cache"], notes = 0, [_FULL_CACHE]
        for name, value in changes.items():
            old = next((each for each in node.attribute if each.name == name), None) or node.attribute.add()
            old.CopyFrom(make_attribute(name, value))
    return notes


@contextlib.contextmanager
def _refusals(path: Path) -> Iterator[None]:
    try:
        yield
    except (library.InvalidGraph, library.InvalidProtobuf) as error:
        raise BenchmarkError(f"{path}: ONNX Runtime finds it invalid. Export it again. {error}") from error
    except (library.NotImplemented, library.Fail, library.InvalidArgument, RuntimeError) as error:
        raise Unsupported(f"ONNX Runtime cannot run this graph here: {error}") from error


def open_engine(
    source: Source, dtype: str, contexts: list[int], device: Device, **settings: Any
) -> RuntimeModel:
    path = source.converted / GRAPH if source.converted else source.weight_files[0]
    runtime = OnnxRuntime(path, source.config, source.ready_made, Sessions(device, **settings))
    return RuntimeModel(runtime, source, device)


build = engine_builder(open_engine)
