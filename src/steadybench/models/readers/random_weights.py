"""Seeded random weights, for timing an architecture that has not been trained."""

from __future__ import annotations

import functools
import zlib

import numpy as np

from steadybench.models.architecture import ROUTER_CORRECTION, Architecture, is_matrix, weight_shapes
from steadybench.models.readers.stored import StoredModel

SEED = 0
# Weights are runs from one pool of draws: drawing each would take longer than all else that a worker does.
_DRAWS, _RUN = 1 << 18, 30_011
_VECTOR_SPREAD = 0.1  # not zero, so that the output checks would notice a dropped bias
_CORRECTION_SPREAD = 0.001  # a larger one would send most tokens to the same experts


def random_model(model: Architecture) -> StoredModel:
    return StoredModel(model, {name: functools.partial(_fill, name) for name in weight_shapes(model)})


@functools.cache
def _draws() -> np.ndarray:
    return np.random.default_rng(SEED).standard_normal(_DRAWS, np.float32)


def _fill(name: str, target: np.ndarray) -> None:
    """Scaled to keep activations near 1: overflows and subnormals would change the timing."""
    generator = np.random.default_rng([SEED, zlib.crc32(name.encode())])
    spread = np.float32(target.shape[-1] ** -0.5 if is_matrix(name) else _VECTOR_SPREAD)
    if name.endswith(ROUTER_CORRECTION):
        spread = np.float32(_CORRECTION_SPREAD)
    flat = target.reshape(-1)
    for first in range(0, flat.size, _RUN):
        chunk = flat[first : first + _RUN]
        values = _draws()[generator.integers(_DRAWS - _RUN) :][: chunk.size] * spread
        chunk[...] = values + 1 if name.endswith(".scale") else values
