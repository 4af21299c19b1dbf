"""A GGUF model's weights in float32, as transformers has them: this undoes what the converter did to each."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from steadybench.models.engines.llama_cpp.library import block_values, type_name
from steadybench.models.engines.llama_cpp.stored import EMBEDDING, Stored, Tensor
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
    places = {name: parts for name in names if (parts := _parts(stored, name))}
    if left := stored.weights.keys() - {part for parts in places.values() for part in parts}:
        raise Unreadable(f"{min(left)} has no counterpart in transformers")
    for name, parts in places.items():
        shape = names[name]
        if sum(stored.tensors[part].values for part in parts) != math.prod(shape):
            raise Unreadable(f"{parts[0]} has another size than {name}")
        pieces = [_values(stored.tensors[part]).reshape(shape[0], -1) for part in parts]
        yield name, _restored(stored, parts[0], np.concatenate(pieces, axis=1), shape)


def activation_block(stored: Stored, module: str | None = None) -> int | None:
    """A product quantises its input in blocks as long as the weights' own. Without a module, the longest."""
    name = EMBEDDING if module == "lm_head" else None
    with contextlib.suppress(Unreadable):
        name = next(iter(_parts(stored, f"{module}.weight")), name) if module else None
    tensors = [stored.tensors[name]] if name else stored.weights.values()
    longest = max(map(block_values, {each.type for each in tensors}))
    return longest if longest > 1 else None


@functools.cache
def _name_map(family: str, blocks: int) -> Any:
    if find_spec("gguf") is None:
        raise Unreadable("gguf is not installed")
    import gguf

    for key, name in gguf.MODEL_ARCH_NAMES.items():
        if name == family:
            return gguf.get_tensor_name_map(key, blocks)
    raise Unreadable(f"gguf does not know {family}")


def _parts(stored: Stored, name: str) -> list[str]:
    """The stored tensors that make up a weight of transformers, if they are there."""
    known = _name_map(stored.family, stored.own("block_count"))
    block, _, inside = name.removeprefix("model.layers.").partition(".")
    parts = [f"blk.{block}.{part}.weight" for part in _EXPERTS.get(inside, ())]
    parts = parts or [known.get_name(name, try_suffixes=(".weight", ".bias"))]
    return parts if all(part in stored.tensors for part in parts) else []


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
