"""Tables of rotary and sinusoid positions.

They are made on the host and passed in: given the formula, XLA recomputes it in every block.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from steadybench.models.architecture import Architecture
from steadybench.models.readers.rope import frequencies

_SINUSOID_BASE = 10_000.0
_WINDOW = "window_"  # starts the names of the tables of `window_rotary`


class Rotation(NamedTuple):
    """Rows [T, width] for one block. If they are narrower than a head, only its leading elements turn."""

    cos: Array
    sin: Array  # negative for the first element of each pair
    adjacent_pairs: bool


def position_tables(model: Architecture, length: int) -> dict[str, np.ndarray]:
    """Each table has a row for each position."""
    positions = np.arange(length, dtype=np.float32)[:, None]
    tables = {}
    for prefix, rotary in (("", model.rotary), (_WINDOW, model.window_rotary)):
        if rotary is None:
            continue
        angles = positions * np.array(rotary.frequencies, np.float32)
        cos, sin = rotary.amplitude * np.cos(angles), rotary.amplitude * np.sin(angles)
        pair_axis = -1 if rotary.adjacent_pairs else -2
        tables[f"{prefix}cos"] = np.stack([cos, cos], pair_axis).reshape(length, -1)
        tables[f"{prefix}sin"] = np.stack([-sin, sin], pair_axis).reshape(length, -1)
    if model.added_positions == "sinusoid":
        angles = positions * frequencies(_SINUSOID_BASE, model.dim)
        waves = np.stack([np.sin(angles), np.cos(angles)], -1)
        tables["sinusoid"] = waves.reshape(length, -1)[:, : model.dim]
    return tables


def block_rotation(model: Architecture, index: int, tables: dict[str, Array]) -> Rotation | None:
    has_own = model.window_rotary and model.windows[index]
    prefix, rotary = (_WINDOW, model.window_rotary) if has_own else ("", model.rotary)
    return Rotation(tables[f"{prefix}cos"], tables[f"{prefix}sin"], rotary.adjacent_pairs) if rotary else None


def rotate(x: Array, rotation: Rotation | None) -> Array:
    """Turn x [batch, T, heads, width]."""
    if rotation is None:
        return x
    if (width := rotation.cos.shape[-1]) < x.shape[-1]:
        return jnp.concatenate([rotate(x[..., :width], rotation), x[..., width:]], -1)
    pair_shape, pair_axis = ((-1, 2), -1) if rotation.adjacent_pairs else ((2, -1), -2)
    partners = jnp.flip(x.reshape(*x.shape[:-1], *pair_shape), pair_axis).reshape(x.shape)
    return x * rotation.cos[:, None] + partners * rotation.sin[:, None]
