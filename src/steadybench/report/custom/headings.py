"""A column's name as a reader wants it, with its unit."""

import re

_KNOWN = {
    "median_ms": ("Median time", "ms"),
    "steady_ms": ("Steady time", "ms"),
    "min_ms": ("Least time", "ms"),
    "ttft_ms": ("Time to first token", "ms"),
    "relative": ("Time over the pacer's", ""),
    "ratio": ("Time over the baseline's", ""),
    "pct_of_step": ("Parts over the step", "%"),
    "context": ("Context", "tokens"),
    "kl": ("KL divergence", "nats"),
    "top1": ("Top-1 agreement", ""),
    "val_loss": ("Validation loss", ""),
    "params_m": ("Parameters", "millions"),
    "active_params_m": ("Active parameters", "millions"),
    "flops": ("Work", "FLOPs"),
    "bytes": ("Traffic", "bytes"),
    "arithmetic_intensity": ("Arithmetic intensity", "FLOPs/byte"),
    "cache_kb_per_token": ("Cache per token", "kB"),
    "energy_j_per_token": ("Energy per token", "J"),
    "decode_tflops_s": ("Decode", "TFLOP/s"),
}
# Each a pattern, and the templates of its words and its unit.
_PATTERNS = (
    (r"(steady_)?tps_bs(\d+)", r"\1batch of \2", "tokens/s"),
    (r"(steady_)?tps_(\d+)", r"\1decode at \2", "tokens/s"),
    (r"(steady_)?prefill_ms_(\d+)", r"\1prefill of \2", "ms"),
    (r"ms_per_(\w+)", r"time per \1", "ms"),
    (r"pct_of_(\w+)", r"share of \1", "%"),
    (r"(\w+_)?([a-z]+)_per_s", r"\1throughput", r"\2/s"),
    (r"(\w+)_(ms|us|ns|s|kb|mb|gb|j|pct|gflops)", r"\1", r"\2"),
    (r"(?:param_)?(\w+)", r"\1", ""),
)
_UNITS = {
    **{"us": "µs", "kb": "kB", "mb": "MB", "gb": "GB", "j": "J", "pct": "%", "gflops": "GFLOP"},
    **{"gflops/s": "GFLOP/s", "flops/s": "FLOP/s", "gb/s": "GB/s"},
}
_CAPITALS = {"kv": "KV", "xla": "XLA", "mlp": "MLP", "ffn": "FFN", "moe": "MoE", "ttft": "TTFT", "ci": "CI"}


def words_and_unit(column: str) -> tuple[str, str]:
    """A heading that was written for readers stays as it is."""
    if column in _KNOWN:
        return _KNOWN[column]
    for pattern, words, unit in _PATTERNS:
        if column.isascii() and (found := re.fullmatch(pattern, column)):
            name = " ".join(_CAPITALS.get(word, word) for word in found.expand(words).split("_"))
            unit = found.expand(unit)
            return name[0].upper() + name[1:] if len(name) > 2 else name, _UNITS.get(unit, unit)
    return column, ""


def heading(column: str) -> str:
    words, unit = words_and_unit(column)
    return f"{words} ({unit})" if unit else words


def in_sentence(words: str) -> str:
    return words[0].lower() + words[1:] if words[1:2].islower() else words


def is_speed(column: str) -> bool:
    """A time, a rate, or a ratio of times."""
    unit = words_and_unit(column)[1]
    return unit in ("s", "ms", "µs", "ns") or unit.endswith("/s") or is_ratio(column)


def is_ratio(column: str) -> bool:
    return column in ("ratio", "relative") or bool(re.fullmatch(r"relative_[a-z]+_\d+", column))
