"""The frequencies of rotary positions, with the scalings of Hugging Face configs."""

from __future__ import annotations

import math

import numpy as np

from steadybench.models.architecture import Rotary
from steadybench.models.readers.hf_support import unsupported
from steadybench.models.readers.options import Options


def frequencies(base: float, width: int) -> np.ndarray:
    """In float32, as training computed them: at far positions the rounding shows."""
    exponents = np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
    return 1 / (base ** exponents.astype(np.float64)).astype(np.float32)


def scaled_rotary(config: Options, width: int, max_context: int) -> Rotary:
    """From `rope_scaling` and `rope_theta`, or the `rope_parameters` of transformers 5."""
    given = config.values.get("rope_scaling") or config.values.get("rope_parameters") or {}
    if not isinstance(given, dict):
        config.fail("`rope_scaling` or `rope_parameters` must be a JSON object.")
    shared = ("rope_theta", "partial_rotary_factor", "original_max_position_embeddings")
    rope = Options(config.path, {key: config.values.get(key) for key in shared} | given)
    kind = rope.word("rope_type", rope.word("type", "default"))
    if rope.number("partial_rotary_factor", 1.0) != 1:
        raise unsupported(config.path, config.values, "`partial_rotary_factor`")
    if any(isinstance(value, dict) for value in given.values()):
        raise unsupported(config.path, config.values, "`rope_parameters` per layer type")
    base = rope.positive("rope_theta", 10_000.0)
    trained_context = rope.integer("original_max_position_embeddings", max_context)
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


def _yarn_amplitude(rope: Options, factor: float) -> float:
    def growth(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    above, below = rope.number("mscale", 0), rope.number("mscale_all_dim", 0)
    implied = growth(above) / growth(below) if above and below else growth(1)
    return rope.positive("attention_factor", implied)
