"""Which experts each token goes to, and the share of each in its output."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax

from steadybench.models.architecture import Experts

_TINY = 1e-20  # sigmoids can all round to 0


def route(experts: Experts, logits: Array, correction: Array | None) -> tuple[Array, Array]:
    """(shares, experts), each [rows, chosen], from the router's logits [rows, count]."""
    if experts.scoring == "sigmoid":
        scores = jax.nn.sigmoid(logits)
        _, chosen = _best(experts, scores + correction, leaders=2)
        shares = jnp.take_along_axis(scores, chosen, axis=1, mode="promise_in_bounds")
        if experts.normalised:
            shares /= shares.sum(1, keepdims=True) + _TINY
    else:
        best, chosen = _best(experts, logits, leaders=1)
        if experts.normalised:  # a softmax over the chosen alone equals the full one, rescaled over them
            shares = jax.nn.softmax(best)
        else:
            shares = jnp.exp(best - jax.nn.logsumexp(logits, axis=1, keepdims=True))
    return (shares if experts.scale == 1 else shares * experts.scale), chosen


def _best(experts: Experts, merits: Array, leaders: int) -> tuple[Array, Array]:
    """The highest merits and their places. A group is worth the sum of its `leaders` highest."""
    if experts.chosen_groups < experts.groups:
        grouped = merits.reshape(len(merits), experts.groups, -1)
        _, groups = lax.top_k(lax.top_k(grouped, leaders)[0].sum(2), experts.chosen_groups)
        is_open = (groups[:, :, None] == jnp.arange(experts.groups)).any(1)
        merits = jnp.where(is_open[:, :, None], grouped, -jnp.inf).reshape(merits.shape)
    return lax.top_k(merits, experts.chosen)
