"""The frequencies of rotary positions, with the scalings of Hugging Face configs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from steadybench.models.architecture import Rotary
from steadybench.models.readers.hf_support import unsupported
from steadybench.models.readers.options import Options

_BASE = 10_000.0
_TRAINED_CONTEXT = "original_max_position_embeddings"


def frequencies(base: float, width: int) -> np.ndarray:
    """In float32, as training computed them: at far positions the rounding shows."""
    exponents = np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
    return 1 / (base ** exponents.astype(np.float64)).astype(np.float32)


def rope_options(config: Options) -> Options:
    """From `rope_scaling` and `rope_theta`, or the `rope_parameters` of transformers 5."""
    given = _section(config, "rope_scaling") or _section(config, "rope_parameters")
    if any(isinstance(value, dict) for value in given.values()):
        raise unsupported(config.path, config.values, "`rope_parameters` per layer type")
    values = {key: config.values.get(key) for key in ("rope_theta", "partial_rotary_factor")} | given
    if config.has(_TRAINED_CONTEXT):
        values[_TRAINED_CONTEXT] = config.values[_TRAINED_CONTEXT]
    return Options(config.path, values)


def rope_options_by_layer_type(config: Options) -> tuple[Options, Options]:
    """Gemma 3's, for the blocks without a window and for those with one."""
    nested = Options(config.path, _section(config, "rope_parameters"))

    def options(kind: str, base_key: str, scaling: dict[str, Any]) -> Options:
        own = _section(nested, kind) or {"rope_type": "default"}
        shared = {"partial_rotary_factor": config.values.get("partial_rotary_factor")}
        return Options(config.path, shared | {"rope_theta": config.values.get(base_key)} | own | scaling)

    return (
        options("full_attention", "rope_theta", _section(config, "rope_scaling")),
        options("sliding_attention", "rope_local_base_freq", {}),
    )


def scaled_rotary(config: Options, rope: Options, width: int, max_context: int) -> Rotary:
    """For a family that turns whole heads."""
    if rope.number("partial_rotary_factor", 1.0) != 1:
        raise unsupported(config.path, config.values, "`partial_rotary_factor`")
    return _rotary(config, rope, width, max_context)


def phi_rotary(config: Options, head_size: int, max_context: int) -> Rotary:
    """Phi-3 may turn a part of each head, and has LongRoPE, which its older configs call `su` or `yarn`."""
    rope = rope_options(config)
    width = int(head_size * rope.positive("partial_rotary_factor", 1.0))
    if width % 2 or not 0 < width <= head_size:
        config.fail(f"`partial_rotary_factor` must leave an even part of the {head_size} values of a head.")
    if _kind(rope) not in ("longrope", "su", "yarn"):
        return _rotary(config, rope, width, max_context)
    short, long = (_factors(rope, key, width // 2) for key in ("short_factor", "long_factor"))
    trained_context = rope.integer(_TRAINED_CONTEXT, max_context, least=2)
    stretch = max(1.0, rope.positive("factor", max_context / trained_context))
    return Rotary(
        tuple(
            (frequencies(rope.positive("rope_theta", _BASE), width) / np.array(short, np.float32)).tolist()
        ),
        adjacent_pairs=False,
        amplitude=rope.positive("attention_factor", math.sqrt(1 + math.log(stretch, trained_context))),
        longest=None if short == long else trained_context,
    )


def score_growth(rope: Options) -> float:
    """DeepSeek's factor on all of a score, where YaRN's amplitude scales only the rotary part."""
    weight = rope.number("mscale_all_dim", 0)
    return _growth(rope.positive("factor"), weight) ** 2 if weight and _kind(rope) != "default" else 1.0


def _section(config: Options, key: str) -> dict[str, Any]:
    given = config.values.get(key) or {}
    if not isinstance(given, dict):
        config.fail(f"`{key}` must be a JSON object.")
    return given


def _kind(rope: Options) -> str:
    return rope.word("rope_type", rope.word("type", "default"))


def _factors(rope: Options, key: str, count: int) -> list[float]:
    given = rope.values.get(key)
    if not isinstance(given, list) or len(given) != count:
        rope.fail(f"`{key}` must list {count} numbers, one for each pair that turns.")
    return [Options(rope.path, {key: factor}).positive(key) for factor in given]


def _rotary(config: Options, rope: Options, width: int, max_context: int) -> Rotary:
    kind, base = _kind(rope), rope.positive("rope_theta", _BASE)
    trained_context = rope.integer(_TRAINED_CONTEXT, max_context)
    turns, amplitude = frequencies(base, width), 1.0
    if kind == "linear":
        turns = turns / rope.positive("factor")
    elif kind == "llama3":
        turns = _llama3(rope, turns, trained_context)
    elif kind == "yarn":
        factor = rope.positive("factor", max_context / trained_context)
        turns = _yarn(rope, turns, base, factor, trained_context)
        amplitude = _yarn_amplitude(rope, factor)
    elif kind not in ("default", "dynamic"):  # dynamic acts only beyond the longest context
        raise unsupported(config.path, config.values, f"`rope_type: {kind}`")
    return Rotary(tuple(turns.tolist()), adjacent_pairs=False, amplitude=amplitude)


def _slowed(turns: np.ndarray, factor: float, kept: np.ndarray) -> np.ndarray:
    """Each frequency, blended from turns / factor (kept <= 0) to unchanged (kept >= 1)."""
    kept = np.clip(kept, 0, 1)
    return turns * kept + turns / factor * (1 - kept)


def _llama3(rope: Options, turns: np.ndarray, trained_context: int) -> np.ndarray:
    low, high = rope.positive("low_freq_factor"), rope.positive("high_freq_factor")
    revolutions = trained_context * turns / (2 * math.pi)
    kept = (revolutions - low) / (high - low) if high > low else 1.0 * (revolutions >= low)
    return _slowed(turns, rope.positive("factor"), kept)


def _yarn(rope: Options, turns: np.ndarray, base: float, factor: float, trained_context: int) -> np.ndarray:
    def pair_with(revolutions: float) -> float:
        return len(turns) * math.log(trained_context / (2 * math.pi * revolutions), base)

    if base <= 1:
        rope.fail("`rope_theta` must be above 1.")
    first = pair_with(rope.positive("beta_fast", 32))
    last = pair_with(rope.positive("beta_slow", 1))
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(turns) - 1)
    span = (last - first) or 0.001  # transformers' value for an empty ramp
    return _slowed(turns, factor, 1 - (np.arange(len(turns)) - first) / span)


def _growth(factor: float, weight: float) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def _yarn_amplitude(rope: Options, factor: float) -> float:
    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    implied = _growth(factor, above) / _growth(factor, below) if above and below else _growth(factor, 1)
    return rope.positive("attention_factor", implied)
