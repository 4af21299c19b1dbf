"""Seeded random weights, for timing an architecture that has not been trained."""

from __future__ import annotations

import zlib
from functools import partial

import numpy as np

from steadybench.models.architecture import Architecture, is_matrix, weight_shapes
from steadybench.models.readers.stored import CHUNK_BYTES, StoredModel

SEED = 0
_VECTOR_SPREAD = 0.1  # not zero, so that the output checks would notice a dropped bias


def random_model(model: Architecture) -> StoredModel:
    return StoredModel(model, {name: partial(_fill, name) for name in weight_shapes(model)})


def _fill(name: str, target: np.ndarray) -> None:
    """Scaled to keep activations near 1: overflows and subnormals would change the timing."""
    generator = np.random.default_rng([SEED, zlib.crc32(name.encode())])
    spread = target.shape[-1] ** -0.5 if is_matrix(name) else _VECTOR_SPREAD
    centre = 1.0 if name.endswith(".scale") else 0.0
    flat = target.reshape(-1)
    step = CHUNK_BYTES // 4
    for first in range(0, flat.size, step):
        chunk = flat[first : first + step]
        chunk[...] = centre + spread * generator.standard_normal(chunk.size, np.float32)
