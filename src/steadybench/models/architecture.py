"""The one description of a causal transformer, and the weight layout that follows from it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

Shape = tuple[int, ...]

DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
# Added to sigmoid scores to choose experts. No gradient trains it, so it is not counted as a parameter.
ROUTER_CORRECTION = "router.correction"


@dataclass(frozen=True)
class Rotary:
    """Rotary positions: pair i of a vector turns by position * frequencies[i] radians.

    If there are fewer frequencies than pairs, only the vector's leading elements turn.
    """

    frequencies: tuple[float, ...] = field(repr=False)
    adjacent_pairs: bool  # False: element i pairs with element i + width / 2
    amplitude: float = 1.0
    longest: int | None = None  # LongRoPE turns every position of a longer sequence by other frequencies


@dataclass(frozen=True)
class Latent:
    """Multi-head latent attention (MLA)."""

    query_dim: int | None  # None: queries come straight from the hidden state
    kv_dim: int
    rope_dim: int
    value_size: int | None = None  # of a head, if that is not `head_size`
    position_per_head: bool = False  # False: all query heads share one rotary vector
    norm: Literal["layernorm", "rmsnorm"] = "layernorm"
    norm_eps: float | None = None  # if not the model's
    biased: bool = True  # False: only `down` can have a bias, as `qkv` does


@dataclass(frozen=True)
class Experts:
    """A mixture of experts (MoE), which works in `latent_dim` dimensions if that is set."""

    count: int
    chosen: int
    latent_dim: int | None = None
    hidden_dim: int | None = None  # of one expert, if not the model's
    shared_dim: int = 0  # of an MLP that every token goes through as well
    dense_blocks: frozenset[int] = frozenset()  # these have an MLP instead
    biased: bool = True  # False: no biases, even if the MLPs have them
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    normalised: bool = True  # the scores of the chosen are rescaled to sum to 1
    scale: float = 1.0  # on those scores
    # A token chooses among the experts of its best groups only.
    groups: int = 1
    chosen_groups: int = 1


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
    window_rotary: Rotary | None = None  # replaces `rotary` in the blocks that have a window
    embedding_scale: float = 1.0
    output_norms: bool = False  # on what attention and the MLP add to the hidden state
    # Soft caps, cap * tanh(x / cap), on attention's scaled scores and on the logits.
    score_cap: float | None = None
    logit_cap: float | None = None

    def experts_in(self, block: int) -> Experts | None:
        return self.experts if self.experts and block not in self.experts.dense_blocks else None

    @property
    def value_size(self) -> int:
        """The width of one head's output."""
        return (self.latent.value_size if self.latent else None) or self.head_size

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
    attention = _attention_shapes(model)
    for index in range(model.num_blocks):
        block = attention | _feed_forward_shapes(model, model.experts_in(index))
        shapes |= {f"blocks.{index}.{name}": shape for name, shape in block.items()}
    shapes |= _norm("final_norm", model.dim, model.norm)
    if not model.tied_head:
        shapes |= _linear("head", (model.vocab_size, model.dim), "head" in model.biases)
    return shapes


def parameter_count(model: Architecture) -> int:
    shapes = weight_shapes(model)
    return sum(math.prod(shape) for name, shape in shapes.items() if not name.endswith(ROUTER_CORRECTION))


def _linear(name: str, shape: Shape, bias: bool = True) -> dict[str, Shape]:
    return {f"{name}.weight": shape} | ({f"{name}.bias": shape[:-1]} if bias else {})


def _norm(name: str, width: int, kind: str) -> dict[str, Shape]:
    parts = ("scale", "bias") if kind == "layernorm" else ("scale",)
    return {f"{name}.{part}": (width,) for part in parts}


def _attention_shapes(model: Architecture) -> dict[str, Shape]:
    dim, size = model.dim, model.head_size
    queries, keys = model.n_heads * size, model.kv_heads * size
    shapes = _norm("attention_norm", dim, model.norm)
    if model.latent:
        shapes |= _latent_shapes(model, model.latent)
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
    shapes |= _linear("out", (dim, model.n_heads * model.value_size), "out" in model.biases)
    return shapes | (_norm("attention_output_norm", dim, model.norm) if model.output_norms else {})


def _latent_shapes(model: Architecture, latent: Latent) -> dict[str, Shape]:
    size, per_head = model.head_size, latent.position_per_head
    # Rows of `down`: query latent, key/value latent, query position if heads share it, key position.
    rows = (latent.query_dim or 0) + latent.kv_dim + (1 if per_head else 2) * latent.rope_dim
    shapes = _linear("down", (rows, model.dim), latent.biased or "qkv" in model.biases)
    if latent.query_dim:
        shapes |= _norm("q_norm", latent.query_dim, latent.norm)
    shapes |= _norm("kv_norm", latent.kv_dim, latent.norm)
    queries = model.n_heads * (size + latent.rope_dim if per_head else size)
    shapes |= _linear("up_q", (queries, latent.query_dim or model.dim), latent.biased)
    # Decoding applies up_k to queries, so it is stored the other way round.
    shapes["up_k.weight"] = (model.kv_heads, latent.kv_dim, size)
    if latent.biased:
        shapes["up_k.offset"] = (model.kv_heads, size)
    return shapes | _linear("up_v", (model.kv_heads, model.value_size, latent.kv_dim), latent.biased)


def _feed_forward_shapes(model: Architecture, experts: Experts | None) -> dict[str, Shape]:
    def mlp(name: str, stack: Shape, width: int, hidden: int, bias: bool) -> dict[str, Shape]:
        halves = (2,) if model.gated_mlp else ()  # the gate, then what it multiplies
        up = _linear(f"{name}.up", (*stack, *halves, hidden, width), bias)
        return up | _linear(f"{name}.down", (*stack, width, hidden), bias)

    shapes = _norm("mlp_norm", model.dim, model.norm)
    bias = "mlp" in model.biases
    if experts:
        shapes |= _linear("router", (experts.count, model.dim), bias=False)
        if experts.scoring == "sigmoid":
            shapes[ROUTER_CORRECTION] = (experts.count,)
        width, hidden = experts.latent_dim or model.dim, experts.hidden_dim or model.hidden_dim
        if experts.latent_dim:
            shapes |= _linear("to_latent", (width, model.dim))
            shapes |= _linear("from_latent", (model.dim, width))
        shapes |= mlp("experts", (experts.count,), width, hidden, bias and experts.biased)
    if hidden := experts.shared_dim if experts else model.hidden_dim:
        shapes |= mlp("mlp", (), model.dim, hidden, bias)
    return shapes | (_norm("mlp_output_norm", model.dim, model.norm) if model.output_norms else {})
