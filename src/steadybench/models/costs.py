"""The work that a model needs, from its architecture alone.

These are lower bounds that no engine changes: a multiply-add is two FLOPs, only products count,
masked scores and unchosen experts are free, and each byte moves once a call.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from steadybench.models.architecture import (
    DTYPE_BYTES,
    Architecture,
    is_matrix,
    parameter_count,
    weight_shapes,
)

MB = 1e6
_FLOAT32_BYTES = DTYPE_BYTES["float32"]
_TABLES = ("embed.weight", "positions.weight")


@dataclass(frozen=True)
class Widths:
    """Bytes for each value, where no one dtype says it."""

    matrix: float
    cache: float
    own: Mapping[str, float] = field(default_factory=dict)  # of any weights that differ, by name


def _widths(dtype: str | Widths) -> Widths:
    return dtype if isinstance(dtype, Widths) else Widths(DTYPE_BYTES[dtype], DTYPE_BYTES[dtype])


def real_widths(model: Architecture, read_bytes: int, cache: float) -> Widths:
    """`read_bytes` is the size of all weights but the tables that are only looked up."""
    sizes = {
        name: math.prod(shape) for name, shape in weight_shapes(model).items() if not _is_table(model, name)
    }
    matrices = sum(size for name, size in sizes.items() if is_matrix(name))
    return Widths((read_bytes - (sum(sizes.values()) - matrices) * _FLOAT32_BYTES) / matrices, cache)


def stored_as(
    format: str, size: int, parameters: int, cache_type: str, compute_type: str
) -> dict[str, object]:
    """The columns that say what really ran. `size` is that of the weights, in bytes."""
    return {
        "format": format,
        "bits_per_weight": round(8 * size / parameters, 3),
        "weights_mb": size / MB,
        "cache_type": cache_type,
        "compute_type": compute_type,
    }


def weight_bytes(model: Architecture, dtype: str | Widths) -> int:
    return round(
        sum(math.prod(shape) * _item_bytes(name, dtype) for name, shape in weight_shapes(model).items())
    )


def cache_bytes(model: Architecture, dtype: str | Widths, batch_size: int, context: int) -> int:
    """A block with a sliding window keeps only that many tokens."""
    kept = sum(min(context, window or context) for window in model.windows)
    return round(model.cache_values_per_token // model.num_blocks * batch_size * kept * _widths(dtype).cache)


def cache_columns(
    model: Architecture, dtype: str | Widths, batch_size: int, context: int
) -> dict[str, float]:
    """Past a window, the size of a token no longer follows from the cache's."""
    columns = {"kv_cache_mb": cache_bytes(model, dtype, batch_size, context) / MB}
    return columns | (
        {"cache_kb_per_token": cache_bytes(model, dtype, 1, 1) / 1e3} if any(model.windows) else {}
    )


def active_parameter_count(model: Architecture) -> int:
    """Parameters less those of the experts that a token does not choose."""
    total = parameter_count(model)
    if not model.experts:
        return total
    shapes = weight_shapes(model)
    in_experts = sum(math.prod(shape) for name, shape in shapes.items() if ".experts." in name)
    return total - in_experts // model.experts.count * (model.experts.count - model.experts.chosen)


def decode_work(model: Architecture, dtype: str | Widths, batch_size: int, context: int) -> dict[str, int]:
    """One step of `batch_size` sequences, each attending over `context` tokens."""
    keys = batch_size * sum(min(context, window or context) for window in model.windows)
    values_per_key = model.cache_values_per_token // model.num_blocks
    return {
        "tokens": batch_size,
        "flops": _product_flops(model, batch_size, batch_size, absorbed=True)
        + keys * _flops_per_key(model, absorbed=True),
        "bytes": _weight_traffic(model, dtype, batch_size)
        + round(keys * values_per_key * _widths(dtype).cache)
        + batch_size * model.vocab_size * _FLOAT32_BYTES,
    }


def prefill_work(model: Architecture, dtype: str | Widths, length: int) -> dict[str, int]:
    """One prompt of `length` tokens, which fills a cache and gives the last token's logits."""
    return {
        "tokens": length,
        "flops": _sequence_flops(model, length, 1),
        "bytes": _weight_traffic(model, dtype, length)
        + cache_bytes(model, dtype, 1, length)
        + model.vocab_size * _FLOAT32_BYTES,
    }


def train_work(model: Architecture, batch_size: int, length: int) -> dict[str, int]:
    """One training step. Each product of the forward pass has two as large in the backward pass.

    Each weight and its two moments are read and written, in float32.
    """
    return {
        "tokens": batch_size * length,
        "flops": 3 * batch_size * _sequence_flops(model, length, length),
        "bytes": 6 * parameter_count(model) * _FLOAT32_BYTES,
    }


def describe(model: Architecture) -> dict[str, object]:
    """The columns that describe a checkpoint in every table."""
    return {
        "type": model.attention_type,
        "moe": model.experts is not None,
        "num_blocks": model.num_blocks,
        "dim": model.dim,
        "n_heads": model.n_heads,
        "kv_heads": model.kv_heads,
        "max_context": model.max_context,
        "down_dim_kv": model.latent.kv_dim if model.latent else None,
        "params_m": parameter_count(model) / 1e6,
        "active_params_m": active_parameter_count(model) / 1e6,
        "cache_values_per_token": model.cache_values_per_token,
        "theoretical_cache_mb": model.cache_values_per_token * model.max_context * _FLOAT32_BYTES / MB,
    }


def _item_bytes(name: str, dtype: str | Widths) -> float:
    widths = _widths(dtype)
    return widths.own.get(name, widths.matrix if is_matrix(name) else _FLOAT32_BYTES)


def _is_table(model: Architecture, name: str) -> bool:
    """Whether it is only looked up, by row."""
    return name in _TABLES and not (model.tied_head and name == "embed.weight")


def _sequence_flops(model: Architecture, length: int, logit_rows: int) -> int:
    keys = 0
    for window in model.windows:
        widest = min(length, window or length)
        keys += widest * (widest + 1) // 2 + (length - widest) * widest
    products = _product_flops(model, length, logit_rows, absorbed=False)
    return products + keys * _flops_per_key(model, absorbed=False)


def _product_flops(model: Architecture, tokens: int, logit_rows: int, absorbed: bool) -> int:
    """Products with weights. `absorbed` is the form of MLA that a decode step uses."""
    per_token = 0
    for name, shape in weight_shapes(model).items():
        if not (name.startswith("blocks.") and is_matrix(name)):
            continue
        size = math.prod(shape)
        if model.experts and ".experts." in name:
            size = size // model.experts.count * model.experts.chosen
        if absorbed and name.endswith((".up_k.weight", ".up_v.weight")):
            size *= model.n_heads // model.kv_heads  # applied per query head, not per key head
        per_token += size
    return 2 * (tokens * per_token + logit_rows * model.vocab_size * model.dim)


def _flops_per_key(model: Architecture, absorbed: bool) -> int:
    """Scoring one key and adding its value, for all heads of one query in one block."""
    width = model.head_size + model.value_size
    if model.latent:
        width = (2 * model.latent.kv_dim if absorbed else width) + model.latent.rope_dim
    passes = 1 if model.differential_lambda is None else 2
    return 2 * model.n_heads * width * passes


def _weight_traffic(model: Architecture, dtype: str | Widths, tokens: int) -> int:
    total = 0.0
    for name, shape in weight_shapes(model).items():
        size = float(math.prod(shape) * _item_bytes(name, dtype))
        if _is_table(model, name):
            size *= min(1.0, tokens / shape[0])
        elif model.experts and ".experts." in name:
            # The expected share of experts that some token chooses, under even routing.
            size *= 1 - (1 - model.experts.chosen / model.experts.count) ** tokens
        total += size
    return round(total)
