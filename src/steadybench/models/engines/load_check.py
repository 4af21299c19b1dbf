"""The load check of a `Runtime`, which must tell honest rounding from a broken model.

No limit against the original weights can: 4 bits move the logits further than a wrong RoPE base does. So the
engine is held against float32 on its own dequantised weights. What it still rounds, such as its activations, is
imitated in that model, and the limit is a multiple of what the imitation costs.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from steadybench.errors import SkipCase, WrongOutput
from steadybench.models.engines import reference
from steadybench.models.engines.runtime import Facts, Rounding, Runtime, Unreadable
from steadybench.models.readers.hf_support import sections
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import ROUTED_BFLOAT16_TOLERANCE, TOLERANCES, prompt, require_agreement

FLOAT32, DEQUANTISED, OWN_PASS = "float32", "dequantised", "own_pass"  # the column `check`
TOKENS = 256  # a halved RoPE base shows over this many
# Every error here is a share of the logits' spread. The engine's may be a multiple of the imitation's, plus a floor.
# On SmolLM2 with 8-bit activations, honest engines have about the imitation's, and a halved RoPE base twice that.
MARGIN, LOOSE_MARGIN = 1.5, 3.0
FLOOR = 0.005  # for approximate functions, such as a table for GELU
# Against the original weights. Unrelated logits give 1.4.
GROSS_LIMIT = 1.0
# Between two ways to one token's logits in one engine, by the coarsest type that it rounds to.
_STEP_TOLERANCES = {
    "float32": TOLERANCES["float32"],
    "float16": 0.05,
    "bfloat16": 0.4,
    "int8": 0.5,
    "int4": 1.0,
}
_ONE_SCALE_TOLERANCE = 0.9  # distilgpt2 gives up to 0.45
_EXPERTS = re.compile(r"(num|n)_(local_|routed_)?experts")


def has_experts(config: Mapping[str, Any] | None) -> bool:
    return any(
        _EXPERTS.fullmatch(str(key)) and each[key] for _, each in sections(config or {}) for key in each
    )


def step_tolerance(rounding: Rounding, routed: bool) -> float:
    if rounding.one_scale:
        return _ONE_SCALE_TOLERANCE
    kinds = [rounding.floats, rounding.cache, "float32" if rounding.activation_block is None else "int8"]
    allowed = max(_STEP_TOLERANCES.get(kind, _STEP_TOLERANCES["int4"]) for kind in kinds)
    # Any rounding can send a token to another expert.
    return max(allowed, ROUTED_BFLOAT16_TOLERANCE) if routed and rounding != Rounding() else allowed


def errors(logits: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each position. A shift of all logits changes no prediction, and does not count."""
    if not (np.isfinite(logits).all() and np.isfinite(expected).all()):
        raise WrongOutput("the logits are not finite: the weights hold NaN or overflow")
    spread = np.maximum(expected.std(-1), 0.01 * np.abs(expected).max(-1))
    return (logits - expected).std(-1) / np.maximum(spread, np.finfo(np.float32).tiny)


def _require_within(error: float, allowed: float, what: str) -> None:
    if error > allowed:
        raise WrongOutput(
            f"{what}: the logits differ by {error:.2g} of their spread, and {allowed:.2g} is allowed"
        )


def _own_pass(runtime: Runtime, tokens: np.ndarray, allowed: float) -> np.ndarray:
    """The logits of the full pass, once the calls that get timed agree with it."""
    full = np.concatenate([np.array(piece) for piece in runtime.scores(tokens)])
    require_agreement(
        runtime.prefill(tokens).run(),
        full[-1:],
        allowed,
        "the prefill disagrees with the full pass",
        may_shift=True,
    )
    for length in sorted({min(2, len(tokens)), len(tokens) // 2 or 1, len(tokens)}):
        stepped = runtime.step(tokens[: length - 1], tokens[length - 1 : length]).run()
        what = "cached decoding disagrees with the full pass"
        require_agreement(stepped, full[length - 1 : length], allowed, what, may_shift=True)
    return full


def _against(model: Any, full: np.ndarray, tokens: np.ndarray, facts: Facts, routed: bool, what: str) -> None:
    rounding, exact = facts.rounding, reference.logits(model, tokens)
    width = min(full.shape[1], exact.shape[1])  # either may have padded its vocabulary
    found, noise = errors(full[:, :width], exact[:, :width]), np.zeros(1)
    if rounding != Rounding():
        noise = errors(reference.imitation(model, tokens, rounding), exact)
    # Each library chooses where it sums in bfloat16, and the imitation does not reach inside experts.
    margin = LOOSE_MARGIN if routed or rounding.floats == "bfloat16" else MARGIN
    floor = TOLERANCES["float32"] if rounding == Rounding() else FLOOR
    # The second finds a fault at a few positions, but with experts it would count changes of route.
    for share, factor in [(0.5, margin)] + [(0.9, LOOSE_MARGIN)] * (not routed):
        allowed = factor * float(np.quantile(noise, share)) + floor
        _require_within(float(np.quantile(found, share)), allowed, f"the engine disagrees with {what}")


def run(
    runtime: Runtime, source: Source, config: Mapping[str, Any] | None, routed: bool
) -> tuple[str, list[str]]:
    """Which check ran, and why not a stronger one. Raises WrongOutput."""
    facts = runtime.facts
    tokens = prompt(facts.vocab_size, min(TOKENS, facts.max_context or TOKENS))
    full = _own_pass(runtime, tokens, step_tolerance(facts.rounding, routed))
    is_float32 = facts.format.lower() in ("float32", "f32", "fp32")
    weaker = "checked only against the engine's own full pass"
    try:
        if find_spec("transformers") is None:
            raise Unreadable("transformers is not installed")
        if source.ready_made:
            model, is_rounded = reference.from_stored(runtime, source, config), not is_float32
        else:
            model = reference.original(source)
            try:
                is_rounded = reference.rounded_like(runtime, model)
            except Unreadable as cause:
                del model  # it may hold some of the engine's weights by now
                model, is_rounded = reference.original(source), False
                if not is_float32:
                    exact = reference.logits(model, tokens)
                    error = float(np.median(errors(full[:, : exact.shape[1]], exact[:, : full.shape[1]])))
                    _require_within(error, GROSS_LIMIT, "the engine is far from the checkpoint in float32")
                    return OWN_PASS, [f"{weaker}, and loosely against the checkpoint: {cause}"]
    except Unreadable as cause:
        return OWN_PASS, [f"{weaker}: {cause}"]
    except SkipCase:
        return OWN_PASS, [f"{weaker}: the model does not fit in memory in float32"]
    what = "float32 on its dequantised weights" if is_rounded else "transformers in float32"
    _against(model, full, tokens, facts, routed, what)
    return DEQUANTISED if is_rounded else FLOAT32, []
