"""Tables of rotary and sinusoid positions.

They are made on the host and passed in: given the formula, XLA recomputes it in every block.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import Array

from steadybench.models.architecture import Architecture
from steadybench.models.readers.rope import frequencies

_SINUSOID_BASE = 10_000.0


def position_tables(model: Architecture, length: int) -> dict[str, np.ndarray]:
    """Each table has a row for each position."""
    positions = np.arange(length, dtype=np.float32)[:, None]
    tables = {}
    if rotary := model.rotary:
        angles = positions * np.array(rotary.frequencies, np.float32)
        cos, sin = rotary.amplitude * np.cos(angles), rotary.amplitude * np.sin(angles)
        pair_axis = -1 if rotary.adjacent_pairs else -2
        tables["cos"] = np.stack([cos, cos], pair_axis).reshape(length, -1)
        tables["sin"] = np.stack([-sin, sin], pair_axis).reshape(length, -1)
    if model.added_positions == "sinusoid":
        angles = positions * frequencies(_SINUSOID_BASE, model.dim)
        waves = np.stack([np.sin(angles), np.cos(angles)], -1)
        tables["sinusoid"] = waves.reshape(length, -1)[:, : model.dim]
    return tables


def rotate(model: Architecture, x: Array, tables: dict[str, Array]) -> Array:
    """Turn x [batch, T, heads, width] by the tables' T rows, if the model has rotary positions."""
    if model.rotary is None:
        return x
    pair_shape, pair_axis = ((-1, 2), -1) if model.rotary.adjacent_pairs else ((2, -1), -2)
    partners = jnp.flip(x.reshape(*x.shape[:-1], *pair_shape), pair_axis).reshape(x.shape)
    return x * tables["cos"][:, None] + partners * tables["sin"][:, None]
