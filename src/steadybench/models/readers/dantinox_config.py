"""A DantinoX `config.yaml`, of any release, as an architecture."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from steadybench.errors import Unsupported
from steadybench.models.architecture import Architecture, Experts, Latent, Rotary
from steadybench.models.readers.options import MAX_BLOCKS, MAX_EXPERTS, MAX_HEAD_SIZE, Options
from steadybench.models.readers.rope import frequencies
from steadybench.models.run_keys import MODEL_ONLY_KEYS, is_model_only

NORM_EPS = 1e-6
DIM, HEADS = 512, 16  # if a config leaves them out
MLP_DIM_KEY = "_steadybench_mlp_dim"  # a sweep's, for widths that DantinoX's whole `expansion` cannot give

# The functions of jax.nn that keep their argument's shape; DantinoX looks the name up there.
ACTIVATIONS = (
    *(
        "celu",
        "elu",
        "gelu",
        "hard_sigmoid",
        "hard_silu",
        "hard_swish",
        "hard_tanh",
        "identity",
        "leaky_relu",
    ),
    *(
        "log_sigmoid",
        "log_softmax",
        "mish",
        "relu",
        "relu6",
        "selu",
        "sigmoid",
        "silu",
        "soft_sign",
        "softmax",
    ),
    *("softplus", "sparse_plus", "sparse_sigmoid", "squareplus", "standardize", "tanh"),
)


def run_options(path: Path, values: dict[str, Any]) -> Options:
    """The config under the trainers' key names. Declines a run that is not autoregressive."""
    config = Options(path, values)
    _decline_other_paradigms(config)
    return Options(path, in_full_names(config)) if is_model_only(values) else config


def in_full_names(config: Options) -> dict[str, Any]:
    """With the trainers' keys for what a model-only config says under short ones."""
    values = dict(config.values)
    values |= {full: values[key] for key, full in MODEL_ONLY_KEYS.items() if key in values}
    if config.has("ffn"):
        values["use_moe"] = config.word("ffn", choices=("mlp", "moe")) == "moe"
    if config.has("pos_encoding"):
        kind = config.word("pos_encoding", choices=("rotary", "absolute", "learned", "none"))
        values["use_rotary_pos"] = kind == "rotary"
        values["absolute_pos"] = kind == "absolute"
        values["trainable_pos"] = kind == "learned"
    return values


def config_notes(config: Options) -> list[str]:
    notes = []
    name = config.word("activation", "gelu")
    if not config.flag("use_swiglu", True) and name not in (*ACTIVATIONS, "swish"):
        notes.append(f"activation {name!r} is unknown, so it runs as GELU, as in DantinoX")
    if config.word("paradigm", "ar") == "embedder":
        notes.append("an embedder: its logits were never trained")
    return notes


def uses_latent_attention(config: Options, new_layout: bool) -> bool:
    kind = "auto"
    if new_layout:
        kind = config.word("attention_type", "auto", ("auto", "mha", "gqa", "mla"))
    return config.flag("mla", False) if kind == "auto" else kind == "mla"


def head_sizes(config: Options) -> tuple[int, int]:
    """(heads, head size)."""
    dim, heads = config.integer("dim", DIM), config.integer("n_heads", HEADS)
    size = config.integer("head_size", max(1, dim // heads), most=MAX_HEAD_SIZE)
    if dim != heads * size:
        config.fail(f"`dim` ({dim}) must equal `n_heads` ({heads}) times `head_size` ({size}).")
    return heads, size


def architecture(config: Options, *, new_layout: bool, vocab_size: int, kv_heads: int) -> Architecture:
    """The two sizes are passed in because a trained run's config often has them wrong."""
    heads, size = head_sizes(config)
    if heads % kv_heads:
        config.fail(f"`kv_heads` ({kv_heads}) must divide `n_heads` ({heads}).")
    blocks = config.integer("num_blocks", 12 if new_layout else 20, most=MAX_BLOCKS)
    latent = _latent(config) if uses_latent_attention(config, new_layout) else None
    added_positions, rotary = _positions(config, new_layout, latent.rope_dim if latent else size)
    if latent and not rotary:
        config.fail("MLA needs rotary positions. Turn them on, and other positions off.")
    window = None
    if config.flag("sliding_window", False):
        window = config.integer("context_window", 4, least=0) + 1  # it counts earlier tokens only
    differential = new_layout and not latent and config.flag("differential", False)
    default_norm = "rmsnorm" if new_layout else "layernorm"
    centred = config.word("norm_type", default_norm, ("layernorm", "rmsnorm")) == "layernorm"
    gated = config.flag("use_swiglu", True)
    return Architecture(
        vocab_size=vocab_size,
        dim=heads * size,
        num_blocks=blocks,
        n_heads=heads,
        kv_heads=kv_heads,
        head_size=size,
        hidden_dim=_mlp_dim(config, heads * size),
        max_context=config.integer("max_context", 512),
        windows=(window,) * blocks,
        score_scales=((size + (latent.rope_dim if latent else 0)) ** -0.5,) * blocks,
        norm="layernorm" if centred else "rmsnorm",
        norm_eps=NORM_EPS,
        activation="silu" if gated else _activation(config),
        gated_mlp=gated,
        tied_head=config.flag("weight_tying", True),
        biases=_biases(config),
        added_positions=added_positions,
        rotary=rotary,
        output_gate=config.flag("no_sink", not new_layout),
        differential_lambda=config.number("lambda_init", 0.8) if differential else None,
        latent=latent,
        experts=_experts(config, new_layout) if config.flag("use_moe", False) else None,
    )


def untrained_architecture(config: Options) -> Architecture:
    """What the current release would build from this config."""
    heads, _ = head_sizes(config)
    full_heads = config.word("attention_type", "auto") == "mha"
    return architecture(
        config,
        new_layout=True,
        vocab_size=config.integer("vocab_size"),
        kv_heads=heads if full_heads else config.integer("kv_heads", heads),
    )


def _decline_other_paradigms(config: Options) -> None:
    model_type, paradigm = config.word("model_type", "autoregressive"), config.word("paradigm", "ar")
    if model_type == "elf" or paradigm == "continuous":
        kind = "flow matching"
    elif "model_dim" in config.values:
        cause = not_autoregressive(config.path, "flow matching")
        raise Unsupported(f"{cause} If it is no such model, rename `model_dim` to `dim`.")
    elif model_type == "diffusion" or paradigm == "discrete" or not config.flag("causal", True):
        kind = "masked diffusion"
    else:
        return
    raise not_autoregressive(config.path, kind)


def not_autoregressive(path: Path, kind: str) -> Unsupported:
    return Unsupported(
        f"{path}: a {kind} model is not autoregressive, so it has no next-token decoding to time."
    )


def _mlp_dim(config: Options, dim: int) -> int:
    return config.integer(MLP_DIM_KEY) if config.has(MLP_DIM_KEY) else config.integer("expansion", 4) * dim


def _activation(config: Options) -> str:
    name = config.word("activation", "gelu")
    return "silu" if name == "swish" else name if name in ACTIVATIONS else "gelu"


def _latent(config: Options) -> Latent:
    return Latent(
        query_dim=config.integer("down_dim_q", 256),
        kv_dim=config.integer("down_dim_kv", 256),
        rope_dim=config.integer("rope_dim", 32, most=MAX_HEAD_SIZE),
    )


def _positions(
    config: Options, new_layout: bool, width: int
) -> tuple[Literal["learned", "sinusoid"] | None, Rotary | None]:
    added: Literal["learned", "sinusoid"] | None = None
    if config.flag("trainable_pos", False):
        added = "learned"
    elif config.flag("absolute_pos", False):
        added = "sinusoid"
    # From 0.4 on, added positions replace rotary ones; before, both could apply.
    if not config.flag("use_rotary_pos", True) or (new_layout and added):
        return added, None
    if width % 2:
        config.fail(f"rotary positions need an even `head_size` or `rope_dim`, not {width}.")
    base = 10_000 * config.positive("rope_scale_factor", 1.0)
    return added, Rotary(tuple(frequencies(base, width).tolist()), adjacent_pairs=True)


def _biases(config: Options) -> frozenset[str]:
    """A linear under LoRA has no bias."""
    adapted: set[str] = set()
    if config.flag("use_lora", False):
        groups = {"attention": {"out"}, "mlp": {"mlp"}, "ffn": {"mlp"}, "all": {"out", "mlp"}}
        adapted = groups[config.word("lora_targets", "attention", tuple(groups))]
    return frozenset({"out", "mlp", "head"} - adapted)


def _experts(config: Options, new_layout: bool) -> Experts:
    count = config.integer("n_experts", 4, most=MAX_EXPERTS)
    is_latent = new_layout and config.flag("moe_latent", False)
    chosen = config.integer("top_k_mlp", 2)
    if chosen > count:
        config.fail(f"`top_k_mlp` ({chosen}) must not exceed `n_experts` ({count}).")
    return Experts(count, chosen, config.integer("moe_latent_dim", 64) if is_latent else None)
