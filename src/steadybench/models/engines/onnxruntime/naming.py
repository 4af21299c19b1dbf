"""A graph's weights under transformers' names. Exporters name each node after the module that it came from."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import TensorProto

from steadybench.models.engines.onnxruntime.graph import attribute
from steadybench.models.engines.onnxruntime.inventory import Inventory
from steadybench.models.engines.runtime import Unreadable

Shapes = Mapping[str, tuple[int, ...]]
BUILDER = "onnxruntime-genai"
_RENAMED = (
    (r"_merged_\d+$", ""),  # by optimum's merged decoders; the rest are the builder's
    (r"\.(MatMul|Add|layernorm)\.(weight|bias)$", r".\2"),
    (r"^model\.layers\.\d+\.final_norm_layernorm\.", "model.norm."),
    (r"^(model\.layers\.\d+)\.attn\.", r"\1.self_attn."),
)
_INTEGERS = (TensorProto.INT4, TensorProto.UINT4, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32)
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
_OTHER_WORDS = {"o_proj": "dense", "norm": "final_layernorm", "up_proj": "fc1", "down_proj": "fc2"}
_NORMS_FROM_ONE = ("gemma", "gemma2", "gemma3_text")  # the builder stores their weights plus 1
# Other families' exporters may fold factors into weights, which only the checkpoint itself would show.
_PLAIN_FAMILIES = ("gpt2", "llama", "mistral", "phi", "phi3", "qwen2", "qwen3", "smollm3", *_NORMS_FROM_ONE)


def _as_transformers(name: str) -> str:
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)
    return name


def _matrices(inventory: Inventory, family: str) -> Iterator[tuple[str, np.ndarray]]:
    for matrix in inventory.matrices:
        module = matrix.node.name.strip("/").rpartition("/")[0].replace("/", ".")
        values = inventory.values(matrix)
        if matrix is inventory.embedding:  # a tied one has the padding of the head's last block
            values = values[:, : attribute(inventory.head.node, "K")]
        is_conv1d = family == "gpt2" and ".c_" in module
        yield _as_transformers(f"{module}.weight"), values.T if is_conv1d else values


def _vectors(inventory: Inventory, family: str) -> Iterator[tuple[str, np.ndarray]]:
    shifted = family in _NORMS_FROM_ONE and inventory.graph.model.producer_name == BUILDER
    for name in inventory.others:
        values = inventory.evaluate(name).astype(np.float32)
        yield _as_transformers(name), values - float(shifted and "norm" in name)


def _fitted(stored: Iterator[tuple[str, np.ndarray]], names: Shapes) -> Iterator[tuple[str, np.ndarray]]:
    """Splits what only the graph fuses, and joins what only transformers does."""
    waiting: dict[str, np.ndarray] = {}
    for name, values in stored:
        word = name.split(".")[-2] if "." in name else ""
        parts = [name.replace(word, each) for each in _FUSED.get(word, ())]
        whole = next((each for each, words in _FUSED.items() if word in words), word)
        if name in names:
            yield name, values
        elif (other := name.replace(word, _OTHER_WORDS.get(word, word))) in names:
            yield other, values
        elif parts and all(each in names for each in parts):
            yield from zip(
                parts, np.split(values, np.cumsum([names[each][0] for each in parts[:-1]])), strict=True
            )
        elif name.replace(word, whole) in names:
            waiting[name] = values
            parts = [name.replace(word, each) for each in _FUSED[whole]]
            if all(each in waiting for each in parts):
                yield name.replace(word, whole), np.concatenate([waiting.pop(each) for each in parts])
        else:
            raise Unreadable(f"the graph's {name} has no counterpart in transformers")
    if waiting:
        raise Unreadable(f"the graph holds only a part of {min(waiting)}")


def named(inventory: Inventory, names: Shapes, family: str, whole: bool) -> Iterator[tuple[str, np.ndarray]]:
    """The matrices, and if `whole` the vectors too."""
    if whole and family not in _PLAIN_FAMILIES:
        raise Unreadable(f"the names of {family}'s weights in a graph are not known")
    for name in inventory.others:
        if inventory.graph.stored[name].data_type in _INTEGERS:
            raise Unreadable(f"the weights {name} are not read")
    yield from _fitted(_matrices(inventory, family), names)
    if whole:
        yield from _fitted(_vectors(inventory, family), names)
