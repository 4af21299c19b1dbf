"""Hugging Face safetensors checkpoints: GPT-2, Llama, Mistral, Qwen2 and Qwen3."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steadybench.errors import BenchmarkError, Unsupported
from steadybench.models.architecture import Architecture, Shape, is_matrix, weight_shapes
from steadybench.models.lookalikes import require_sizes_as_meant
from steadybench.models.readers.hf_support import require_decoder, unsupported
from steadybench.models.readers.hf_weights import BUFFERS, Weights, open_weights
from steadybench.models.readers.options import MAX_BLOCKS, MAX_HEAD_SIZE, Options
from steadybench.models.readers.rope import scaled_rotary
from steadybench.models.readers.stored import (
    Fill,
    StoredArray,
    StoredModel,
    joined,
    reshaped,
    stacked,
    transposed,
)
from steadybench.models.weight_files import some

_ACTIVATIONS = {name: name for name in ("silu", "relu", "tanh", "sigmoid", "mish", "leaky_relu")}
_ACTIVATIONS |= {"swish": "silu", "gelu": "exact_gelu", "relu2": "squared_relu"}
_ACTIVATIONS |= dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu")

# What transformers assumes for a key that a config leaves out. Null means something else.
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096}
_LLAMA_FAMILY: dict[str, dict[str, int]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
}
_GPT2_SYNONYMS = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}

# Our name of a module, and the modules in the file that make it up.
_GPT2_NAMES = {
    "embed": ("wte",),
    "positions": ("wpe",),
    "final_norm": ("ln_f",),
    "head": ("lm_head",),
    "attention_norm": ("ln_1",),
    "qkv": ("attn.c_attn",),
    "out": ("attn.c_proj",),
    "mlp_norm": ("ln_2",),
    "mlp.up": ("mlp.c_fc",),
    "mlp.down": ("mlp.c_proj",),
}
_LLAMA_NAMES = {
    "embed": ("embed_tokens",),
    "final_norm": ("norm",),
    "head": ("lm_head",),
    "attention_norm": ("input_layernorm",),
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "q_norm": ("self_attn.q_norm",),
    "k_norm": ("self_attn.k_norm",),
    "out": ("self_attn.o_proj",),
    "mlp_norm": ("post_attention_layernorm",),
    "mlp.up": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.down": ("mlp.down_proj",),
}


def architecture(path: Path, values: dict[str, Any]) -> Architecture:
    require_decoder(path, values)
    config = Options(path, values)
    family = config.word("model_type")
    if family != "gpt2" and family not in _LLAMA_FAMILY:
        raise unsupported(path, values, f"`model_type: {family}`")
    for key in ("add_cross_attention", "per_layer_config"):
        if values.get(key):
            raise unsupported(path, values, f"`{key}`")
    if not config.flag("is_causal", True):
        raise Unsupported(f"{path}: `is_causal: false` means that the model is not autoregressive.")
    if family == "gpt2":
        renamed = {ours: values[key] for key, ours in _GPT2_SYNONYMS.items() if key in values}
        return _gpt2(Options(path, values | renamed))
    return _llama(Options(path, _LLAMA_FAMILY[family] | values), family)


def read(path: Path, values: dict[str, Any], weight_files: Sequence[Path]) -> StoredModel:
    weights = open_weights(path, values, weight_files)
    model = architecture(path, weights.config)
    is_gpt2 = model.added_positions == "learned"
    tensors = _Tensors(weights, "transformer." if is_gpt2 else "model.")
    if model.tied_head and (copy := tensors.left.pop("lm_head.weight", None)):
        tensors.left.setdefault("wte.weight" if is_gpt2 else "embed_tokens.weight", copy)
    fills = {
        name: _fill(tensors, model, name, shape, is_gpt2) for name, shape in weight_shapes(model).items()
    }
    tensors.require_all_used(path)
    return StoredModel(model, fills, weights.notes)


def require_as_meant(path: Path, values: dict[str, Any]) -> None:
    """Without weights, a size under a mistaken key would take its default in silence."""
    sizes = {"vocab_size", "tie_word_embeddings", *_GPT2_SYNONYMS}
    if values.get("model_type") == "gpt2":
        sizes |= {*_GPT2_SYNONYMS.values(), "n_inner", "activation_function"}
        given = {_GPT2_SYNONYMS.get(key, key) for key in values}
        unset = sizes - given - _GPT2_SYNONYMS.keys()
    else:
        sizes |= {"num_key_value_heads", "head_dim", "intermediate_size", "hidden_act"}
        unset = sizes - values.keys()
    require_sizes_as_meant(path, [key for key in values if key not in sizes], sorted(unset))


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


def _llama(config: Options, family: str) -> Architecture:
    dim, heads = config.integer("hidden_size"), config.integer("num_attention_heads")
    blocks = config.integer("num_hidden_layers", most=MAX_BLOCKS)
    kv_heads = config.integer("num_key_value_heads", heads)
    size = config.integer("head_dim", dim // heads, most=MAX_HEAD_SIZE)
    max_context = config.integer("max_position_embeddings")
    if heads % kv_heads:
        config.fail(f"`num_key_value_heads` ({kv_heads}) must divide the {heads} attention heads.")
    if size % 2:
        config.fail(f"`head_dim` ({size}) must be even for rotary positions.")
    biases = {"qkv"} if family == "qwen2" else set()
    if family in ("llama", "qwen3") and config.flag("attention_bias", False):
        biases |= {"qkv", "out"}
    if family == "llama" and config.flag("mlp_bias", False):
        biases.add("mlp")
    return Architecture(
        vocab_size=config.integer("vocab_size"),
        dim=dim,
        num_blocks=blocks,
        n_heads=heads,
        kv_heads=kv_heads,
        head_size=size,
        hidden_dim=config.integer("intermediate_size"),
        max_context=max_context,
        windows=_windows(config, family, blocks),
        score_scales=(size**-0.5,) * blocks,
        norm="rmsnorm",
        norm_eps=config.positive("rms_norm_eps", 1e-6),
        activation=_activation(config, "hidden_act", "silu"),
        gated_mlp=True,
        tied_head=config.flag("tie_word_embeddings", False),
        biases=frozenset(biases),
        rotary=scaled_rotary(config, size, max_context),
        qk_norm=family == "qwen3",
    )


def _windows(config: Options, family: str, blocks: int) -> tuple[int | None, ...]:
    slides = family == "mistral" or (family != "llama" and config.flag("use_sliding_window", False))
    if not (slides and config.has("sliding_window")):
        return (None,) * blocks
    window = config.integer("sliding_window")
    kinds = config.values.get("layer_types")
    if kinds is None:
        first = 0 if family == "mistral" else config.integer("max_window_layers", 28, least=0)
        return tuple(window if index >= first else None for index in range(blocks))
    if not isinstance(kinds, list) or len(kinds) != blocks:
        config.fail(f"`layer_types` must list {blocks} layers.")
    for kind in kinds:
        if kind not in ("sliding_attention", "full_attention"):
            raise unsupported(config.path, config.values, f"`layer_types: {kind}`")
    return tuple(window if kind == "sliding_attention" else None for kind in kinds)


class _Tensors:
    """The tensors of all shards, remembering which have been taken."""

    def __init__(self, weights: Weights, prefix: str) -> None:
        self.weights = weights
        self.left: dict[str, StoredArray] = {
            name.removeprefix(prefix): array
            for name, array in weights.arrays.items()
            if not name.endswith(BUFFERS)
        }

    def take(self, name: str, shape: Shape) -> StoredArray:
        if name not in self.left:
            raise self.weights.missing([name], [array.name for array in self.left.values()])
        return self.left.pop(name).expect(shape)

    def require_all_used(self, config_path: Path) -> None:
        if self.left:
            names = some([array.name for array in self.left.values()], 1)
            raise BenchmarkError(
                f"{self.weights.where}: {names} has no place in the model that {config_path.name} describes. "
                "Restore the config of these weights, or use the engine `transformers`, which leaves such weights out."
            )


def _fill(tensors: _Tensors, model: Architecture, name: str, shape: Shape, is_gpt2: bool) -> Fill:
    module, _, part = name.rpartition(".")
    prefix = ""
    if module.startswith("blocks."):
        _, index, module = module.split(".", 2)
        prefix = f"h.{index}." if is_gpt2 else f"layers.{index}."
    suffix = "bias" if part == "bias" else "weight"
    sources = [f"{prefix}{s}.{suffix}" for s in (_GPT2_NAMES if is_gpt2 else _LLAMA_NAMES)[module]]
    if is_gpt2 and prefix and is_matrix(name):
        return transposed(tensors.take(sources[0], shape[::-1]))
    if len(sources) == 1:
        return reshaped(tensors.take(sources[0], shape))
    if module == "mlp.up":
        return stacked([reshaped(tensors.take(source, shape[1:])) for source in sources])
    sizes = [heads * model.head_size for heads in (model.n_heads, model.kv_heads, model.kv_heads)]
    return joined(
        [
            (size, reshaped(tensors.take(source, (size, *shape[1:]))))
            for size, source in zip(sizes, sources, strict=True)
        ]
    )
