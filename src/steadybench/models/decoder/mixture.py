"""A mixture of experts in plain JAX that computes only the chosen experts.

With 2 of 8 chosen, that beat running all of them at every batch size tried, from 1 to 256.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

MAX_TILE_ROWS = 128  # enough to hide the fetch of an expert's weights; more only adds padding

Expert = Callable[..., Array]  # (rows, *one expert's weights) -> rows


def run_chosen(expert: Expert, x: Array, chosen: Array, weights: tuple[Any, ...]) -> Array:
    """[rows, k, out] from x [rows, in], chosen [rows, k] and weights stacked by expert."""
    if len(x) == 1:  # nothing to sort, and a GPU need not ask the host how long the loop is
        return lax.map(lambda index: expert(x, *_pick(weights, index)), chosen[0]).swapaxes(0, 1)
    return _run_tiles(expert, x, chosen, weights)


def _pick(weights: tuple[Any, ...], index: Array) -> tuple[Any, ...]:
    return jax.tree.map(lambda stack: stack[index], weights)


def _run_tiles(expert: Expert, x: Array, chosen: Array, weights: tuple[Any, ...]) -> Array:
    """Sort the rows by expert into tiles, and loop over the tiles that hold any."""
    count = len(jax.tree.leaves(weights)[0])
    share = chosen.size / count
    # Room for two standard deviations above an even share, so that most experts need one tile.
    tile = min(len(x), MAX_TILE_ROWS, math.ceil(share + 2 * math.sqrt(share)))
    picks = chosen.reshape(-1)
    so_far = jnp.cumsum(picks[:, None] == jnp.arange(count), axis=0, dtype=jnp.int32)
    rank = jnp.take_along_axis(so_far, picks[:, None], axis=1)[:, 0] - 1
    tiles_of = (so_far[-1] + tile - 1) // tile
    tile_ends = jnp.cumsum(tiles_of)
    slots = (tile_ends - tiles_of)[picks] * tile + rank
    most_tiles = min(picks.size, picks.size // tile + count)
    row_of = jnp.arange(picks.size, dtype=jnp.int32) // chosen.shape[1]
    sources = jnp.zeros(most_tiles * tile, jnp.int32).at[slots].set(row_of, unique_indices=True)

    def run_tile(index: Array, tiles: Array) -> Array:
        picked = _pick(weights, (tile_ends <= index).sum())
        return lax.dynamic_update_index_in_dim(tiles, expert(tiles[index], *picked), index, 0)

    # An expert's output is as wide as its input, so each tile is replaced in place.
    tiles = lax.fori_loop(0, tile_ends[-1], run_tile, x[sources].reshape(most_tiles, tile, -1))
    return tiles.reshape(most_tiles * tile, -1)[slots].reshape(*chosen.shape, -1)
