"""The architecture that each Hugging Face family's config describes, as transformers builds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from steadybench.models.architecture import Architecture, Latent, Rotary
from steadybench.models.readers import hf_experts
from steadybench.models.readers.hf_support import unsupported
from steadybench.models.readers.options import MAX_BLOCKS, MAX_HEAD_SIZE, Options
from steadybench.models.readers.rope import (
    phi_rotary,
    rope_options,
    rope_options_by_layer_type,
    scaled_rotary,
    score_growth,
)

_ACTIVATIONS = {name: name for name in ("silu", "relu", "tanh", "sigmoid", "mish", "leaky_relu")}
_ACTIVATIONS |= {"swish": "silu", "gelu": "exact_gelu", "relu2": "squared_relu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu")
_LATENT_NORM_EPS = 1e-6  # DeepSeek's norms of the latents do not follow `rms_norm_eps`


@dataclass(frozen=True)
class Family:
    build: Callable[[Options], Architecture]
    # What transformers assumes for a key that a config leaves out. Null means something else.
    defaults: Mapping[str, Any]
    sizes: tuple[str, ...]  # its own keys that a misspelling must not leave at their defaults
    synonyms: Mapping[str, str] = field(default_factory=dict)  # other names of keys, with the ones read here


def _activation(config: Options, key: str, default: str) -> str:
    name = config.word(key, default)
    if name not in _ACTIVATIONS:
        raise unsupported(config.path, config.values, f"`{key}: {name}`")
    return _ACTIVATIONS[name]


def _gpt2(config: Options) -> Architecture:
    dim, heads = config.integer("n_embd", 768), config.integer("n_head", 12)
    blocks = config.integer("n_layer", 12, most=MAX_BLOCKS)
    if dim % heads:
        config.fail(f"`n_embd` ({dim}) must be a multiple of `n_head` ({heads}).")
    scale = (dim // heads) ** -0.5 if config.flag("scale_attn_weights", True) else 1.0
    by_depth = config.flag("scale_attn_by_inverse_layer_idx", False)
    return Architecture(
        vocab_size=config.integer("vocab_size", 50257),
        dim=dim,
        num_blocks=blocks,
        n_heads=heads,
        kv_heads=heads,
        head_size=dim // heads,
        hidden_dim=config.integer("n_inner", 4 * dim),
        max_context=config.integer("n_positions", 1024),
        windows=(None,) * blocks,
        score_scales=tuple(scale / (index + 1 if by_depth else 1) for index in range(blocks)),
        norm="layernorm",
        norm_eps=config.positive("layer_norm_epsilon", 1e-5),
        activation=_activation(config, "activation_function", "gelu_new"),
        gated_mlp=False,
        tied_head=config.flag("tie_word_embeddings", True),
        biases=frozenset({"qkv", "out", "mlp"}),
        added_positions="learned",
    )


def _plain(config: Options, *, activation: str = "hidden_act", head_size: int | None = None) -> Architecture:
    """What the other families share: Llama without its biases, and as yet without positions.

    MLA gives its own `head_size`, and then every head has its own keys.
    """
    dim, heads = config.integer("hidden_size"), config.integer("num_attention_heads")
    blocks = config.integer("num_hidden_layers", most=MAX_BLOCKS)
    kv_heads = heads if head_size else config.integer("num_key_value_heads", heads)
    size = head_size or _even(config, "head_dim", dim // heads)
    if heads % kv_heads:
        config.fail(f"`num_key_value_heads` ({kv_heads}) must divide the {heads} attention heads.")
    return Architecture(
        vocab_size=config.integer("vocab_size"),
        dim=dim,
        num_blocks=blocks,
        n_heads=heads,
        kv_heads=kv_heads,
        head_size=size,
        hidden_dim=config.integer("intermediate_size"),
        max_context=config.integer("max_position_embeddings"),
        windows=(None,) * blocks,
        score_scales=(size**-0.5,) * blocks,
        norm="rmsnorm",
        norm_eps=config.positive("rms_norm_eps", 1e-6),
        activation=_activation(config, activation, "silu"),
        gated_mlp=True,
        tied_head=config.flag("tie_word_embeddings", False),
    )


def _even(config: Options, key: str, default: int | None = None) -> int:
    size = config.integer(key, default, most=MAX_HEAD_SIZE)
    if size % 2:
        config.fail(f"`{key}` ({size}) must be even for rotary positions.")
    return size


def _rotary(config: Options, model: Architecture, rope: Options | None = None) -> Rotary:
    return scaled_rotary(config, rope or rope_options(config), model.head_size, model.max_context)


def _biases(config: Options, *keys: str) -> frozenset[str]:
    groups = {"attention_bias": ("qkv", "out"), "mlp_bias": ("mlp",)}
    return frozenset(name for key in keys if config.flag(key, False) for name in groups[key])


def _one_window(config: Options, model: Architecture) -> tuple[int | None, ...]:
    return (config.integer("sliding_window") if config.has("sliding_window") else None,) * model.num_blocks


def _listed_windows(
    config: Options, model: Architecture, slides: Callable[[int], bool]
) -> tuple[int | None, ...]:
    """By `layer_types`, or without that in the blocks for which `slides` holds."""
    kinds = config.values.get("layer_types")
    if kinds is None:
        kinds = [
            "sliding_attention" if slides(index) else "full_attention" for index in range(model.num_blocks)
        ]
    if not isinstance(kinds, list) or len(kinds) != model.num_blocks:
        config.fail(f"`layer_types` must list {model.num_blocks} layers.")
    for kind in kinds:
        if kind not in ("sliding_attention", "full_attention"):
            raise unsupported(config.path, config.values, f"`layer_types: {kind}`")
    return tuple(config.integer("sliding_window") if kind == "sliding_attention" else None for kind in kinds)


def _llama(config: Options, bias_keys: tuple[str, ...] = ("attention_bias", "mlp_bias")) -> Architecture:
    model = _plain(config)
    return replace(model, rotary=_rotary(config, model), biases=_biases(config, *bias_keys))


def _mistral(config: Options) -> Architecture:
    model = _llama(config, ())
    if not config.has("sliding_window"):
        return model
    return replace(model, windows=_listed_windows(config, model, lambda index: True))


def _mixtral(config: Options) -> Architecture:
    model = _llama(config, ())
    return replace(model, windows=_one_window(config, model), experts=hf_experts.mixtral(config))


def _qwen_windows(config: Options, model: Architecture) -> tuple[int | None, ...]:
    if not (config.flag("use_sliding_window", False) and config.has("sliding_window")):
        return model.windows
    return _listed_windows(
        config, model, lambda index: index >= config.integer("max_window_layers", 28, least=0)
    )


def _qwen2(config: Options) -> Architecture:
    model = _llama(config, ())
    return replace(model, biases=frozenset({"qkv"}), windows=_qwen_windows(config, model))


def _qwen3(config: Options) -> Architecture:
    model = _llama(config, ("attention_bias",))
    return replace(model, qk_norm=True, windows=_qwen_windows(config, model))


def _qwen3_moe(config: Options) -> Architecture:
    model = _llama(config, ("attention_bias",))
    windows = _one_window(config, model) if config.flag("use_sliding_window", False) else model.windows
    return replace(model, qk_norm=True, windows=windows, experts=hf_experts.qwen3(config, model.num_blocks))


def _phi3(config: Options) -> Architecture:
    model = _plain(config)
    rotary = phi_rotary(config, model.head_size, model.max_context)
    return replace(model, rotary=rotary, windows=_one_window(config, model))


def _gemma(config: Options, period: int) -> Architecture:
    """The last block of each `period` has no window."""
    model = _plain(config, activation="hidden_activation")
    return replace(
        model,
        windows=_listed_windows(config, model, lambda index: (index + 1) % period != 0),
        score_scales=(config.positive("query_pre_attn_scalar") ** -0.5,) * model.num_blocks,
        biases=_biases(config, "attention_bias"),
        embedding_scale=model.dim**0.5,
        output_norms=True,
        logit_cap=_cap(config, "final_logit_softcapping"),
    )


def _cap(config: Options, key: str) -> float | None:
    return config.positive(key) if config.has(key) else None


def _gemma2(config: Options) -> Architecture:
    model = _gemma(config, period=2)
    return replace(model, rotary=_rotary(config, model), score_cap=_cap(config, "attn_logit_softcapping"))


def _gemma3(config: Options) -> Architecture:
    model = _gemma(config, config.integer("sliding_window_pattern", 6))
    full, windowed = (_rotary(config, model, rope) for rope in rope_options_by_layer_type(config))
    return replace(model, qk_norm=True, rotary=full, window_rotary=windowed)


def _deepseek(config: Options, bias_keys: tuple[str, ...], adjacent_pairs: bool) -> Architecture:
    model = _plain(config, head_size=config.integer("qk_nope_head_dim", most=MAX_HEAD_SIZE))
    rope, rope_dim = rope_options(config), _even(config, "qk_rope_head_dim")
    rotary = scaled_rotary(config, rope, rope_dim, model.max_context)
    return replace(
        model,
        score_scales=((model.head_size + rope_dim) ** -0.5 * score_growth(rope),) * model.num_blocks,
        biases=_biases(config, *bias_keys),
        rotary=replace(rotary, adjacent_pairs=adjacent_pairs),
        latent=Latent(
            query_dim=config.integer("q_lora_rank") if config.has("q_lora_rank") else None,
            kv_dim=config.integer("kv_lora_rank"),
            rope_dim=rope_dim,
            value_size=config.integer("v_head_dim", most=MAX_HEAD_SIZE),
            position_per_head=True,
            norm="rmsnorm",
            norm_eps=_LATENT_NORM_EPS,
            biased=False,
        ),
    )


def _deepseek_v2(config: Options) -> Architecture:
    model = _deepseek(config, ("attention_bias", "mlp_bias"), adjacent_pairs=True)
    return replace(model, experts=hf_experts.deepseek_v2(config, model.num_blocks))


def _deepseek_v3(config: Options) -> Architecture:
    model = _deepseek(config, ("attention_bias",), config.flag("rope_interleave", False))
    return replace(model, experts=hf_experts.deepseek_v3(config, model.num_blocks))


_GPT2_SYNONYMS = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
_HEAD_SIZES = ("num_key_value_heads", "head_dim", "intermediate_size")
_LLAMA_SIZES = (*_HEAD_SIZES, "hidden_act")
_GEMMA_SIZES = (*_HEAD_SIZES, "hidden_activation", "sliding_window")
_DEEPSEEK_SIZES = (
    *("intermediate_size", "hidden_act", "n_routed_experts", "num_experts_per_tok"),
    *("q_lora_rank", "kv_lora_rank", "qk_rope_head_dim"),
)
_MISTRAL = {"max_position_embeddings": 131072, "num_key_value_heads": 8}
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096}
_GEMMA = {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "hidden_act": None,  # published configs have it, but it is not read
    "tie_word_embeddings": True,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_DEEPSEEK = {
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}

FAMILIES = {
    "gpt2": Family(_gpt2, {}, ("n_inner", "activation_function"), _GPT2_SYNONYMS),
    "llama": Family(_llama, {"max_position_embeddings": 2048}, _LLAMA_SIZES),
    "mistral": Family(_mistral, _MISTRAL | {"sliding_window": 4096}, _LLAMA_SIZES),
    "mixtral": Family(
        _mixtral,
        _MISTRAL
        | {"rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2},
        (*_LLAMA_SIZES, "num_local_experts", "num_experts_per_tok"),
        {"num_experts": "num_local_experts"},
    ),
    "qwen2": Family(_qwen2, _QWEN, _LLAMA_SIZES),
    "qwen3": Family(_qwen3, _QWEN | {"head_dim": 128}, _LLAMA_SIZES),
    "qwen3_moe": Family(
        _qwen3_moe,
        _QWEN
        | {"num_key_value_heads": 4, "intermediate_size": 6144, "moe_intermediate_size": 768}
        | {"num_experts": 128, "num_experts_per_tok": 8},
        (*_LLAMA_SIZES, "num_experts", "num_experts_per_tok"),
        {"num_local_experts": "num_experts"},
    ),
    "phi3": Family(
        _phi3,
        {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
        _LLAMA_SIZES,
    ),
    "gemma2": Family(
        _gemma2,
        _GEMMA
        | {"vocab_size": 256000, "max_position_embeddings": 8192}
        | {"attn_logit_softcapping": 50, "final_logit_softcapping": 30},
        _GEMMA_SIZES,
    ),
    "gemma3_text": Family(
        _gemma3,
        _GEMMA
        | {"vocab_size": 262208, "max_position_embeddings": 131072}
        | {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6},
        _GEMMA_SIZES,
    ),
    "deepseek_v2": Family(
        _deepseek_v2,
        _DEEPSEEK
        | {"max_position_embeddings": 2048, "moe_intermediate_size": 1407}
        | {"n_routed_experts": 64, "n_shared_experts": 2},
        _DEEPSEEK_SIZES,
        {"num_experts": "n_routed_experts"},
    ),
    "deepseek_v3": Family(
        _deepseek_v3,
        _DEEPSEEK
        | {"max_position_embeddings": 4096, "moe_intermediate_size": 2048, "rope_interleave": True}
        | {
            "n_routed_experts": 256,
            "n_shared_experts": 1,
            "num_experts_per_tok": 8,
            "first_k_dense_replace": 3,
        }
        | {"n_group": 8, "topk_group": 4, "norm_topk_prob": True, "routed_scaling_factor": 2.5},
        _DEEPSEEK_SIZES,
        {"num_local_experts": "n_routed_experts"},
    ),
}
