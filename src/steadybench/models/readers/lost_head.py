"""Rebuild the output head that DantinoX up to 0.3.13 did not save.

Its "tied" head was a frozen copy of the *initial* embedding. That was one draw from the run's
seed, so it can be drawn again, and recognised by its likeness to the trained embedding.
"""

from __future__ import annotations

import math

import numpy as np

from steadybench.models.architecture import Architecture
from steadybench.models.readers.stored import Fill, StoredArray

# An unrelated draw correlates by 0 +- 1/sqrt(values). Passing 6 of those by chance has odds of
# 1 in 10^9 a draw.
_MIN_STANDARD_ERRORS = 6.0
# LoRA and other Flax releases change the number of earlier draws, but not threefold.
_SEARCH_FACTOR = 3


def replay_head(model: Architecture, seed: int, embedding: StoredArray) -> Fill | None:
    """The initial embedding, or None if no draw from `seed` resembles the trained one."""
    import jax

    def draw(index: int, rows: int) -> np.ndarray:
        # With this generator, a draw of fewer rows is the start of the full one.
        with jax.threefry_partitionable(True), jax.default_device(jax.devices("cpu")[0]):
            key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), index)
            return np.asarray(jax.random.normal(key, (rows, model.dim), np.float32))

    _, first_rows = next(embedding.row_blocks())
    trained = first_rows.astype(np.float32).ravel()
    trained -= trained.mean()
    threshold = _MIN_STANDARD_ERRORS * float(trained.std()) * math.sqrt(trained.size)
    expected = _draws_before_embedding(model)
    for index in sorted(range(_SEARCH_FACTOR * expected), key=lambda n: abs(n - expected)):
        if float(draw(index, len(first_rows)).ravel() @ trained) > threshold:
            break
    else:
        return None

    def fill(target: np.ndarray) -> None:
        np.divide(draw(index, model.vocab_size), math.sqrt(model.dim), out=target, casting="unsafe")

    return fill


def _draws_before_embedding(model: Architecture) -> int:
    """As Flax 0.12 counts them, without LoRA."""
    feed_forward = 5 * model.experts.count + 1 if model.experts else 5
    block = 17 + (8 if model.latent else 0) + (4 if model.norm == "layernorm" else 0)
    return 2 + model.num_blocks * (block + feed_forward)
