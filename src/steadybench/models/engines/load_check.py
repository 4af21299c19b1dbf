"""The load check of a `Runtime`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from steadybench.models.engines.runtime import Rounding, Runtime
from steadybench.plugin.kinds import Source
from steadybench.plugin.logits import prompt, require_agreement


def step_tolerance(rounding: Rounding, config: Mapping[str, Any] | None) -> float:
    return 1e-3 if rounding == Rounding() else 0.5


def run(runtime: Runtime, source: Source, config: Mapping[str, Any] | None) -> tuple[str, list[str]]:
    facts = runtime.facts
    tokens = prompt(facts.vocab_size, min(12, facts.max_context or 12))
    full = np.concatenate([np.array(piece) for piece in runtime.scores(tokens)])
    stepped = np.array(runtime.step(tokens[:-1], tokens[-1:]).run())
    what = "cached decoding disagrees with the full pass"
    require_agreement(stepped, full[-1:], step_tolerance(facts.rounding, config), what)
    return "own_pass", []
