"""The decoder's operations as a trainer needs them, and as the check of its gradients does."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from steadybench.models.architecture import Experts
from steadybench.models.decoder.ops import Dense, Ops, activate
from steadybench.models.training.experts import Product, by_owner, sort_into_tiles

_CPU_FETCH_ROWS, _ACCELERATOR_FETCH_ROWS = 8, 512


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _both_ways(product: Product, subscripts: str, left: Array, right: Array) -> Array:
    """The gradient's two products go through `product` too. JAX would do them in float32, the result's type."""
    return product(subscripts, left, right)


def _forward(product: Product, subscripts: str, *operands: Array) -> tuple[Array, tuple[Array, ...]]:
    return product(subscripts, *operands), operands


def _backward(product: Product, subscripts: str, kept: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    (left, right), (of_left, of_right, of_result) = kept, subscripts.replace("->", ",").split(",")
    return (
        product(f"{of_result},{of_right}->{of_left}", dy, right).astype(left.dtype),
        product(f"{of_result},{of_left}->{of_right}", dy, left).astype(right.dtype),
    )


_both_ways.defvjp(_forward, _backward)


class TrainingOps(Ops):
    """For float32 weights, which each product rounds to the dtype. `choices` gains each block's routing."""

    def __init__(self, dtype: str, **abilities: Any) -> None:
        super().__init__(dtype, **abilities)
        self.choices: list[Array] = []

    def product(self, subscripts: str, left: Array, right: Array) -> Array:
        return _both_ways(super().product, subscripts, left, right)

    def experts(self, x: Array, chosen: Array, up: Dense, down: Dense, activation: str) -> Array:
        self.choices.append(chosen)
        count, product = up.shape[0], super().product
        tiles = sort_into_tiles(chosen, count, _CPU_FETCH_ROWS if self._on_cpu else _ACCELERATOR_FETCH_ROWS)

        def linear(rows: Array, dense: Dense) -> Array:
            y = by_owner(product, rows, dense.weight.reshape(count, -1, dense.shape[-1]), tiles)
            return y if dense.bias is None else y + dense.bias.reshape(count, 1, -1)[tiles.owners]

        wide = linear(x[tiles.sources], up)
        if len(up.shape) == 4:
            gate, value = jnp.split(wide, 2, axis=-1)
            wide = activate(activation)(gate) * value
        else:
            wide = activate(activation)(wide)
        return linear(wide, down).reshape(tiles.sources.size, -1)[tiles.slots]


class RoutedOps(Ops):
    """Inference in float32 with given experts. A token that changed its own would make the loss jump."""

    def __init__(self, on_cpu: bool, choices: Iterator[Array]) -> None:
        super().__init__("float32", on_cpu)
        self._choices = choices

    def route(self, experts: Experts, logits: Array, correction: Array | None) -> tuple[Array, Array]:
        chosen = next(self._choices)
        logs = jax.nn.log_sigmoid(logits) if experts.scoring == "sigmoid" else jax.nn.log_softmax(logits)
        logs = jnp.take_along_axis(logs, chosen, axis=1)
        return experts.scale * (jax.nn.softmax(logs) if experts.normalised else jnp.exp(logs)), chosen
