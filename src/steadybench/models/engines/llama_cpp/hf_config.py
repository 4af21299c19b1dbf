"""The Hugging Face config of a ready-made GGUF file, where its metadata and tensors leave no doubt."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from steadybench.models.engines.llama_cpp.stored import HEAD, Stored

_KNOWN_KEYS = re.compile(
    r"(block|expert|expert_used)_count|(context|embedding|feed_forward|expert_feed_forward)_length|vocab_size"
    r"|attention\.(head_count(_kv)?|layer_norm(_rms)?_epsilon|(key|value)_length)"
    r"|rope\.(freq_base|dimension_count|scaling\.(type|factor|original_context_length))"
)
_WINDOWED = ("attention.sliding_window", "rope.freq_base_swa", "final_logit_softcapping")
_FURTHER_KEYS = {"gemma2": (*_WINDOWED, "attn_logit_softcapping"), "gemma3": _WINDOWED}
_MODEL_TYPES = {name: name for name in ("llama", "qwen2", "qwen3", "gpt2", "gemma", "gemma2")}
_MODEL_TYPES |= {"qwen3moe": "qwen3_moe", "gemma3": "gemma3_text"}
_GEMMA_27B_BLOCKS = {"gemma2": 46, "gemma3": 62}  # by which llama.cpp knows the one with another scale
_LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}


def config_of(stored: Stored, vocab_size: int) -> dict[str, Any] | None:
    family, own = stored.family, stored.own
    keys = [key.removeprefix(f"{family}.") for key in stored.metadata if key.startswith(f"{family}.")]
    if family not in _MODEL_TYPES or not all(
        (_KNOWN_KEYS.fullmatch(key) or key in _FURTHER_KEYS.get(family, ()))
        and isinstance(own(key), int | float | str)
        for key in keys
    ):
        return None
    dim, heads, blocks = own("embedding_length"), own("attention.head_count"), own("block_count")
    if not heads:
        return None
    config = {
        "model_type": _MODEL_TYPES[family],
        "vocab_size": vocab_size,
        "hidden_size": dim,
        "num_hidden_layers": blocks,
        "num_attention_heads": heads,
        "max_position_embeddings": own("context_length"),
        "tie_word_embeddings": HEAD not in stored.tensors,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
    }
    if family == "gpt2":
        epsilon = own("attention.layer_norm_epsilon")
        return config | {"n_inner": own("feed_forward_length"), "layer_norm_epsilon": epsilon}
    size = own("attention.key_length", dim // heads)
    rope = _rope(stored, size)
    if rope is None or {own("attention.value_length", size), own("rope.dimension_count", size)} != {size}:
        return None
    config |= {
        "head_dim": size,
        "num_key_value_heads": own("attention.head_count_kv", heads),
        "intermediate_size": own("feed_forward_length"),
        "rms_norm_eps": own("attention.layer_norm_rms_epsilon"),
        "rope_parameters": rope,
    }
    if family in _GEMMA_27B_BLOCKS:
        return config | _windowed_gemma(stored, size, rope)
    biases = {name.split(".")[-2] for name in stored.tensors if name.endswith(".bias")}
    if biases != ({"attn_q", "attn_k", "attn_v"} if family == "qwen2" else set()):
        return None
    if experts := own("expert_count"):
        config |= {"num_local_experts": experts, "num_experts_per_tok": own("expert_used_count")}
        if family == "llama":
            return config | {"model_type": "mixtral"}
        width = own("expert_feed_forward_length")
        return config | {"moe_intermediate_size": width, "norm_topk_prob": True} if width else None
    return config


def _windowed_gemma(stored: Stored, size: int, rope: dict[str, Any]) -> dict[str, Any]:
    own, is_second = stored.own, stored.family == "gemma2"
    is_27b = own("block_count") == _GEMMA_27B_BLOCKS[stored.family]
    config = {
        "query_pre_attn_scalar": own("embedding_length") // own("attention.head_count") if is_27b else size,
        "final_logit_softcapping": own("final_logit_softcapping", 30.0 if is_second else None) or None,
    }
    if is_second:
        window, cap = own("attention.sliding_window", 4096), own("attn_logit_softcapping", 50.0)
        return config | {"sliding_window": window, "attn_logit_softcapping": cap}
    local = {"rope_type": "default", "rope_theta": own("rope.freq_base_swa", 10_000.0)}
    config["rope_parameters"] = {"full_attention": rope, "sliding_attention": local}
    if window := own("attention.sliding_window"):
        return config | {"sliding_window": window}
    return config | {"layer_types": ["full_attention"] * own("block_count")}


def _rope(stored: Stored, size: int) -> dict[str, Any] | None:
    own = stored.own
    rope = {"rope_type": "default", "rope_theta": own("rope.freq_base", 10_000.0)}
    kind, factor = own("rope.scaling.type", "linear"), own("rope.scaling.factor") or 1.0
    tables = [name for name in stored.tensors if name not in stored.weights]
    if kind == "none" or factor == 1:
        if not tables:
            return rope
        return _llama3(stored, rope, size) if tables == ["rope_freqs.weight"] else None
    if tables or kind not in ("linear", "yarn"):
        return None
    trained = {
        "original_max_position_embeddings": own("rope.scaling.original_context_length", own("context_length"))
    }
    return rope | {"rope_type": kind, "factor": factor} | (trained if kind == "yarn" else {})


def _llama3(stored: Stored, rope: dict[str, Any], size: int) -> dict[str, Any] | None:
    """The file has only each frequency's divisor. They must be those of Llama 3's settings."""
    table = stored.tensors["rope_freqs.weight"]
    if table.bytes != size // 2 * np.float32().itemsize:
        return None
    divisors = np.fromfile(table.path, np.float32, size // 2, offset=table.offset)
    factor, (low, high, trained) = float(divisors.max()), _LLAMA3.values()
    turns = trained / (2 * math.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size))
    kept = np.clip((turns - low) / (high - low), 0, 1)
    if not (factor >= 1 and np.allclose(divisors * ((1 - kept) / factor + kept), 1, atol=1e-4)):
        return None
    return rope | _LLAMA3 | {"rope_type": "llama3", "factor": factor}
