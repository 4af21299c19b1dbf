"""A GGUF model's weights in float32, as transformers has them: this undoes what the converter did to each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from importlib.util import find_spec

import numpy as np

from steadybench.models.engines.llama_cpp.library import type_name
from steadybench.models.engines.llama_cpp.stored import Stored, Tensor
from steadybench.models.engines.runtime import Unreadable

# For another family the converter may change a weight in a way that is not undone here.
_PAIRED = ("llama", "granite", "smollm3")  # their rotary positions pair neighbours, not halves
_GEMMAS = ("gemma", "gemma2", "gemma3")  # their norms are stored with 1 added
_FAMILIES = (*_PAIRED, *_GEMMAS, "gpt2", "qwen2", "qwen3", "qwen3moe", "phi3", "olmo2")
# transformers joins all experts' matrices.
_EXPERTS = {
    "mlp.experts.gate_up_proj": ("ffn_gate_exps", "ffn_up_exps"),
    "mlp.experts.down_proj": ("ffn_down_exps",),
}


def dequantised(stored: Stored, names: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, np.ndarray]]:
    if stored.family not in _FAMILIES:
        raise Unreadable(f"the layout of llama.cpp's {stored.family} is not known")
    places = _places(stored, names)
    if left := stored.weights.keys() - {part for parts in places.values() for part in parts}:
        raise Unreadable(f"{min(left)} has no counterpart in transformers")
    for name, parts in places.items():
        shape = names[name]
        if sum(stored.tensors[part].values for part in parts) != math.prod(shape):
            raise Unreadable(f"{parts[0]} has another size than {name}")
        pieces = [_values(stored.tensors[part]).reshape(shape[0], -1) for part in parts]
        yield name, _restored(stored, parts[0], np.concatenate(pieces, axis=1), shape)


def _places(stored: Stored, names: Mapping[str, tuple[int, ...]]) -> dict[str, list[str]]:
    """The stored tensors that make up each weight."""
    if find_spec("gguf") is None:
        raise Unreadable("gguf is not installed")
    import gguf

    family = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == stored.family)
    known, places = gguf.get_tensor_name_map(family, stored.own("block_count")), {}
    for name in names:
        block, _, inside = name.removeprefix("model.layers.").partition(".")
        parts = [f"blk.{block}.{part}.weight" for part in _EXPERTS.get(inside, ())]
        parts = parts or [known.get_name(name, try_suffixes=(".weight", ".bias"))]
        if all(part in stored.tensors for part in parts):
            places[name] = parts
    return places


def _values(tensor: Tensor) -> np.ndarray:
    import gguf

    data = np.fromfile(tensor.path, np.uint8, tensor.bytes, offset=tensor.offset)
    try:
        kind = gguf.GGMLQuantizationType(tensor.type)
        # In rows, since it goes through a few at a time.
        block = gguf.GGML_QUANT_SIZES[kind][1]
        rows = data.reshape(-1, block * math.gcd(tensor.bytes // block, 1024))
        return gguf.dequantize(rows, kind)
    except (ValueError, NotImplementedError) as error:
        raise Unreadable(f"gguf cannot dequantise {type_name(tensor.type)}") from error


def _restored(stored: Stored, name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    module, heads = name.split(".")[-2], stored.own("attention.head_count")
    if stored.family in _PAIRED and module in ("attn_q", "attn_k"):
        heads = heads if module == "attn_q" else stored.own("attention.head_count_kv", heads)
        values = values.reshape(heads, shape[0] // heads // 2, 2, -1).swapaxes(1, 2)
    elif stored.family in _GEMMAS and module.endswith("norm"):
        values = values - 1
    elif stored.family == "gpt2" and name.startswith("blk."):
        values = values.reshape(shape[::-1]).T
    return np.ascontiguousarray(values).reshape(shape)
