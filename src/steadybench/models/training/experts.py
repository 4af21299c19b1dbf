"""A mixture of experts that can be differentiated, drops no token, and computes only the chosen experts.

The decoder's own loop has a length that depends on the routing, which JAX cannot reverse. On a CPU,
`lax.ragged_dot` runs every expert on every token.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_ROW_MULTIPLE = 16

Product = Callable[[str, Array, Array], Array]


class Tiles(NamedTuple):
    """The tokens sorted by expert, in tiles of equal size that each belong to one."""

    sources: Array  # [tiles, rows]: the token in each row. Padding repeats token 0, and nothing reads it
    slots: Array  # [tokens, chosen]: where each choice lies among all rows
    owners: Array  # [tiles]
    used: Array  # how many tiles hold a token


def sort_into_tiles(chosen: Array, count: int, fetch_rows: int) -> Tiles:
    """Fetching an expert's weights takes as long as computing `fetch_rows` rows."""
    picks = chosen.reshape(-1)
    # An expert pays for a fetch with each tile and for half a tile of padding. This makes the sum least.
    best = min(math.sqrt(2 * fetch_rows * picks.size / count), len(chosen))
    rows = _ROW_MULTIPLE * math.ceil(best / _ROW_MULTIPLE)
    most = min(picks.size, (picks.size + count * (rows - 1)) // rows)
    sizes, order = jnp.bincount(picks, length=count), jnp.argsort(picks)
    tiles_of = (sizes + rows - 1) // rows
    ends = jnp.cumsum(tiles_of)
    padding_before = (ends - tiles_of) * rows - (jnp.cumsum(sizes) - sizes)
    places = jnp.arange(picks.size) + padding_before[picks[order]]
    sources = jnp.zeros(most * rows, order.dtype).at[places].set(order // chosen.shape[1])
    slots = jnp.zeros_like(places).at[order].set(places)
    owners = (ends[:-1] <= jnp.arange(most)[:, None]).sum(1)
    return Tiles(sources.reshape(most, rows), slots.reshape(chosen.shape), owners, ends[-1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def by_owner(product: Product, x: Array, weights: Array, tiles: Tiles) -> Array:
    """Each tile of x [tiles, rows, in] times its owner's matrix in weights [experts, out, in]."""

    def one(index: Array, y: Array) -> Array:
        own = product("ri,oi->ro", x[index], weights[tiles.owners[index]])
        return lax.dynamic_update_index_in_dim(y, own, index, 0)

    return lax.fori_loop(0, tiles.used, one, jnp.zeros((*x.shape[:2], weights.shape[1]), jnp.float32))


def _forward(product: Product, *operands: Array) -> tuple[Array, tuple[Array, ...]]:
    return by_owner(product, *operands), operands


def _backward(product: Product, kept: tuple[Array, Array, Tiles], dy: Array) -> tuple[Array, Array, None]:
    x, weights, tiles = kept

    def one(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        (dx, dw), owner = sums, tiles.owners[index]
        return (
            lax.dynamic_update_index_in_dim(dx, product("ro,oi->ri", dy[index], weights[owner]), index, 0),
            lax.dynamic_update_index_in_dim(
                dw, dw[owner] + product("ro,ri->oi", dy[index], x[index]), owner, 0
            ),
        )

    dx, dw = lax.fori_loop(0, tiles.used, one, (jnp.zeros_like(x), jnp.zeros_like(weights)))
    return dx, dw, None


by_owner.defvjp(_forward, _backward)
