"""What the files beside a graph say of its model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError
from steadybench.models.engines.limits import max_context, positive, sliding_window, text_part
from steadybench.models.engines.onnxruntime.graph import Graph, attribute
from steadybench.models.engines.onnxruntime.inventory import Inventory
from steadybench.models.engines.onnxruntime.naming import BUILDER

_ROTARY_TABLE = {"GroupQueryAttention": 7, "RotaryEmbedding": 2}


def _section(values: Any, name: str) -> dict[str, Any]:
    return values[name] if isinstance(values, Mapping) and isinstance(values.get(name), dict) else {}


class Description:
    """From Hugging Face's config, which may be empty, and from the builder's, if there is one."""

    def __init__(self, graph: Path, config: Mapping[str, Any]) -> None:
        self.config = text_part(config)
        path, self._model = graph.with_name("genai_config.json"), {}
        if path.is_file():
            try:
                self._model = _section(json.loads(path.read_bytes()), "model")
            except ValueError as error:
                raise BenchmarkError(
                    f"{path}: it is no JSON ({error}). Download or export it again."
                ) from error
        self._decoder = _section(self._model, "decoder")

    @property
    def cache_sizes(self) -> dict[str, int | None]:
        config, own = self.config, self._decoder
        heads = positive(config.get("num_attention_heads"), config.get("n_head"))
        width = positive(config.get("hidden_size"), config.get("n_embd"))
        kv_heads = positive(own.get("num_key_value_heads"), config.get("num_key_value_heads"), heads)
        head_size = positive(own.get("head_size"), config.get("head_dim"), heads and width and width // heads)
        return {"num_key_value_heads": kv_heads, "head_size": head_size}

    def max_context(self, graph: Graph) -> int | None:
        limits = [positive(self._model.get("context_length"), max_context(self.config))]
        for node in graph.nodes:
            slot = _ROTARY_TABLE.get(node.op_type, len(node.input)) if node.domain else len(node.input)
            if slot < len(node.input) and node.input[slot] in graph.stored:
                limits.append(graph.stored[node.input[slot]].dims[0])
        return min(filter(None, [*limits, self.lost_window(graph)]), default=None)

    def lost_window(self, graph: Graph) -> int | None:
        """The model's window, if the builder has left it out. Up to that length the graph is still right."""
        stated = _section(self._decoder, "sliding_window").get("window_size")
        window = sliding_window(self.config) if self.config else positive(stated)
        is_kept = any(attribute(node, "local_window_size", -1) > 0 for node in graph.nodes)
        return window if graph.model.producer_name == BUILDER and not is_kept else None

    def resumable(self, graph: Graph) -> int | None:
        """The length beyond which LongRoPE turns every position otherwise, the earlier ones too."""
        kinds = {node.op_type for node in graph.nodes}
        if graph.model.producer_name == BUILDER and "MultiHeadAttention" in kinds:
            return 0  # its mask lets only one token follow a past
        if "If" not in kinds:
            return None
        return positive(self.config.get("original_max_position_embeddings")) or 0

    def outline(self, inventory: Inventory, vocab_size: int, tied: bool) -> dict[str, Any] | None:
        """Enough of a config to count the work, for a builder's folder that has none."""
        own, family = self._decoder, self._model.get("type")
        down = next((each for each in inventory.products if "down_proj" in each.node.name), None)
        width = positive(own.get("hidden_size"))
        if family not in ("llama", "mistral", "qwen2", "qwen3") or not (down and width):
            return None
        windows = {
            max(0, attribute(node, "local_window_size", 0))
            for node in inventory.graph.nodes
            if "Attention" in node.op_type
        }
        if len(windows) > 1:
            return None
        names = ("hidden_size", "num_attention_heads", "num_key_value_heads", "num_hidden_layers")
        return {name: own.get(name) for name in names} | {
            "model_type": family,
            "head_dim": own.get("head_size"),
            "intermediate_size": down.parameters // width,
            "max_position_embeddings": self._model.get("context_length"),
            "sliding_window": max(windows, default=0) or None,
            "tie_word_embeddings": tied,
            "vocab_size": vocab_size,
        }
