"""The one description of a causal transformer, and the weight layout that follows from it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

Shape = tuple[int, ...]

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}


@dataclass(frozen=True)
class Rotary:
    """Rotary positions: pair i of a vector turns by position * frequencies[i] radians."""

    frequencies: tuple[float, ...] = field(repr=False)
    adjacent_pairs: bool  # False: element i pairs with element i + width / 2
    amplitude: float = 1.0


@dataclass(frozen=True)
class Latent:
    """Multi-head latent attention (MLA)."""

    query_dim: int
    kv_dim: int
    rope_dim: int


@dataclass(frozen=True)
class Experts:
    """A mixture of experts (MoE), which works in `latent_dim` dimensions if that is set."""

    count: int
    chosen: int
    latent_dim: int | None = None


@dataclass(frozen=True)
class Architecture:
    """Everything about a model but the values of its weights."""

    vocab_size: int
    dim: int
    num_blocks: int
    n_heads: int
    kv_heads: int
    head_size: int
    hidden_dim: int
    max_context: int
    # Per block: the keys a query sees, its own included (None: all), and the factor on scores.
    windows: tuple[int | None, ...]
    score_scales: tuple[float, ...]
    norm: Literal["layernorm", "rmsnorm"]
    norm_eps: float
    activation: str
    gated_mlp: bool
    tied_head: bool
    # Which of qkv, out, mlp and head have a bias.
    biases: frozenset[str] = frozenset()
    added_positions: Literal["learned", "sinusoid"] | None = None
    rotary: Rotary | None = None
    qk_norm: bool = False
    output_gate: bool = False
    differential_lambda: float | None = None
    latent: Latent | None = None
    experts: Experts | None = None

    @property
    def attention_type(self) -> str:
        if self.latent:
            return "MLA"
        return "GQA" if self.kv_heads < self.n_heads else "MHA"

    @property
    def cache_slots_per_block(self) -> int:
        """A latent; or keys and values, and differential attention's second keys."""
        return 1 if self.latent else 2 if self.differential_lambda is None else 3

    @property
    def cache_slot_shape(self) -> tuple[int, int]:
        """(heads, width) of what one token puts in each slot."""
        if self.latent:
            return 1, self.latent.kv_dim + self.latent.rope_dim
        return self.kv_heads, self.head_size

    @property
    def cache_values_per_token(self) -> int:
        return self.num_blocks * self.cache_slots_per_block * math.prod(self.cache_slot_shape)


def is_matrix(name: str) -> bool:
    """Matrices are held in the benchmark's dtype; the few other weights stay in float32."""
    return name.endswith(".weight")


def weight_shapes(model: Architecture) -> dict[str, Shape]:
    """The name and shape of every live weight.

    Matrices are [..., out, in], which XLA multiplies faster than Flax's usual [in, out].
    """
    shapes: dict[str, Shape] = {"embed.weight": (model.vocab_size, model.dim)}
    if model.added_positions == "learned":
        shapes["positions.weight"] = (model.max_context, model.dim)
    block = _attention_shapes(model) | _feed_forward_shapes(model)
    for index in range(model.num_blocks):
        shapes |= {f"blocks.{index}.{name}": shape for name, shape in block.items()}
    shapes |= _norm("final_norm", model.dim, model.norm)
    if not model.tied_head:
        shapes |= _linear("head", (model.vocab_size, model.dim), "head" in model.biases)
    return shapes


def parameter_count(model: Architecture) -> int:
    return sum(math.prod(shape) for shape in weight_shapes(model).values())


def _linear(name: str, shape: Shape, bias: bool = True) -> dict[str, Shape]:
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:-1]} if bias else {})


def _norm(name: str, width: int, kind: str) -> dict[str, Shape]:
    parts = ("scale", "bias") if kind == "layernorm" else ("scale",)
    return {f"{name}.{part}": (width,) for part in parts}


def _attention_shapes(model: Architecture) -> dict[str, Shape]:
    dim, size = model.dim, model.head_size
    queries, keys = model.n_heads * size, model.kv_heads * size
    shapes = _norm("attention_norm", dim, model.norm)
    if latent := model.latent:
        # Rows of `down`: query latent, key/value latent, query position, key position.
        shapes |= _linear("down", (latent.query_dim + latent.kv_dim + 2 * latent.rope_dim, dim))
        shapes |= _norm("q_norm", latent.query_dim, "layernorm")
        shapes |= _norm("kv_norm", latent.kv_dim, "layernorm")
        shapes |= _linear("up_q", (queries, latent.query_dim))
        # Decoding applies up_k to queries, so it is stored the other way round.
        shapes["up_k.weight"] = (model.kv_heads, latent.kv_dim, size)
        shapes["up_k.offset"] = (model.kv_heads, size)
        shapes |= _linear("up_v", (model.kv_heads, size, latent.kv_dim))
    else:
        shapes |= _linear("qkv", (queries + 2 * keys, dim), "qkv" in model.biases)
    if model.qk_norm:
        shapes |= _norm("q_norm", size, "rmsnorm") | _norm("k_norm", size, "rmsnorm")
    if model.differential_lambda is not None:
        shapes |= _linear("q2k2", (queries + keys, dim), bias=False)
        shapes["lambdas"] = (4, model.n_heads, size)  # q1, k1, q2, k2
        shapes |= _norm("diff_norm", size, "rmsnorm")
    if model.output_gate:
        shapes |= _linear("gate", (queries, dim))
    return shapes | _linear("out", (dim, queries), "out" in model.biases)


def _feed_forward_shapes(model: Architecture) -> dict[str, Shape]:
    shapes = _norm("mlp_norm", model.dim, model.norm)
    width = model.dim
    name = "mlp"
    stack: Shape = ()
    if experts := model.experts:
        name, stack = "experts", (experts.count,)
        shapes |= _linear("router", (experts.count, model.dim), bias=False)
        if experts.latent_dim:
            width = experts.latent_dim
            shapes |= _linear("to_latent", (width, model.dim))
            shapes |= _linear("from_latent", (model.dim, width))
    halves = (2,) if model.gated_mlp else ()  # the gate, then what it multiplies
    bias = "mlp" in model.biases
    shapes |= _linear(f"{name}.up", (*stack, *halves, model.hidden_dim, width), bias)
    return shapes | _linear(f"{name}.down", (*stack, width, model.hidden_dim), bias)
