"""Training in `xla`: our decoder's forward pass, its gradient and optax's AdamW as one compiled program."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from steadybench.measure.devices import Device
from steadybench.measure.memory import require_memory
from steadybench.models.architecture import ROUTER_CORRECTION, Architecture, parameter_count, weight_shapes
from steadybench.models.decoder.cache import PromptCache
from steadybench.models.decoder.layer import Pass, Weight, as_params
from steadybench.models.decoder.loaded import Program
from steadybench.models.decoder.model import Decoder
from steadybench.models.decoder.ops import aligned_zeros
from steadybench.models.decoder.positions import position_tables
from steadybench.models.engines.xla import abilities
from steadybench.models.readers.formats import read_model
from steadybench.models.training.ops import RoutedOps, TrainingOps
from steadybench.models.training.steps import case_maker
from steadybench.models.training.trainer import (
    BETA1,
    BETA2,
    EPSILON,
    PROBED_TOKENS,
    WEIGHT_DECAY,
    Arrays,
    Held,
    Reference,
)
from steadybench.plugin.kinds import Source

Weights = dict[str, Array]
State = tuple[Weights, Any]  # with the optimiser's
_FLOAT32 = np.dtype(np.float32)
WIDENED = "on this device XLA rounds to bfloat16 and multiplies in float32, so it gains no speed"


class Learner(Decoder):
    def __call__(self, tokens: Array, tables: dict[str, Array]) -> Array:
        """Logits [batch * T, vocabulary]."""
        batch, length = tokens.shape
        return self._logits(self._blocks(tokens, Pass(batch, length, None, tables, PromptCache())))


def adamw(rate: Array | float) -> optax.GradientTransformation:
    return optax.adamw(rate, BETA1, BETA2, EPSILON, weight_decay=WEIGHT_DECAY)


def _variables(weights: Weights) -> dict[str, Any]:
    return {"params": as_params({name: Weight(array, array.shape) for name, array in weights.items()})}


class XlaTrainer:
    framework = "jax"

    def __init__(self, source: Source, dtype: str, device: Device, **_: Any) -> None:
        jax.config.update("jax_cpu_enable_async_dispatch", False)  # as in `DecoderEngine`
        self._stored, self._dtype, self._device = read_model(source), dtype, device
        self._model = model = self._stored.architecture
        self.architecture: Architecture | None = model
        self.max_context: int | None = model.max_context
        self.vocab_size, self.parameters = model.vocab_size, parameter_count(model)
        self._shapes = weight_shapes(model)
        self._trained = [name for name in self._shapes if not name.endswith(ROUTER_CORRECTION)]
        self._fixed = self._put({name: self._read(name) for name in self._shapes.keys() - self._trained})
        self._state: Any = None

    def _put(self, value: Any) -> Any:
        return jax.device_put(value, self._device.jax())

    def _own(self, host: np.ndarray) -> Array:
        """A buffer that JAX shares with NumPy cannot be donated."""
        return jax.device_put(self._put(host), self._device.jax(), may_alias=False).block_until_ready()

    def _read(self, name: str) -> np.ndarray:
        self._stored.fills[name](host := aligned_zeros(self._shapes[name], _FLOAT32))
        return host

    def _abstract(self, make: Any) -> Any:
        sharding = jax.sharding.SingleDeviceSharding(self._device.jax())
        return jax.tree.map(
            lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=sharding), jax.eval_shape(make)
        )

    def _ops(self) -> TrainingOps:
        return TrainingOps(self._dtype, **abilities(self._device))

    def _outline(self) -> State:
        weights = {name: jnp.zeros(self._shapes[name], _FLOAT32) for name in self._trained}
        return weights, adamw(0.0).init(weights)

    def _update(
        self, state: State, rate: Array, shares: Array, tokens: Array, tables: Weights, fixed: Weights
    ) -> tuple[State, Array, list[Array]]:
        """`shares` [batch, T] weigh the tokens' losses."""

        def loss(weights: Weights) -> tuple[Array, tuple[Array, list[Array]]]:
            ops = self._ops()
            logits = Learner(self._model, ops).apply(_variables(weights | fixed), tokens[:, :-1], tables)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:].reshape(-1))
            losses = losses.reshape(shares.shape)
            return (shares * losses).sum(), (losses, ops.choices)

        weights, moments = state
        gradients, (losses, choices) = jax.grad(loss, has_aux=True)(weights)
        updates, moments = adamw(rate).update(gradients, moments, weights)
        return (optax.apply_updates(weights, updates), moments), losses, choices

    def prepare(self, tokens: np.ndarray) -> dict[str, Any]:
        self._tokens, (batch, length) = tokens, tokens[:, 1:].shape
        self._even = self._put(np.full((batch, length), 1 / (batch * length), _FLOAT32))
        self._inputs = *self._put((tokens, position_tables(self._model, length))), self._fixed
        arguments = self._abstract(self._outline), self._put(np.float32(0)), self._even, *self._inputs
        self._program = program = Program(self._update, arguments, 0, f"train-{batch}-{length}")
        held = sum(each.size * each.dtype.itemsize for each in jax.tree.leaves(arguments[0]))
        require_memory(held + program.working_bytes, self._device, "a step")
        compute_type = self._ops().compute_type
        note = WIDENED if compute_type != self._dtype else None
        return {"compute_type": compute_type, "compile_ms": program.compile_ms, "note": note}

    def start(self) -> None:
        moments = self._abstract(self._outline)[1]
        self._state = (
            {name: self._own(self._read(name)) for name in self._trained},
            jax.tree.map(lambda each: self._own(aligned_zeros(each.shape, each.dtype)), moments),
        )

    def release(self) -> None:
        self._state = None

    def _step(self, rate: float, shares: Array) -> tuple[Array, list[Array]]:
        self._state, losses, choices = self._program.compiled(
            self._state, np.float32(rate), shares, *self._inputs
        )
        return losses, choices

    def step(self, rate: float) -> Array:
        # The harness waits for what is returned, and all of a program's outputs become ready together.
        return self._step(rate, self._even)[0]

    def probe(self, rate: float) -> np.ndarray:
        """By the timed program: no token sees a later one, so those that do not count change nothing."""
        shares = np.zeros(self._even.shape, _FLOAT32)
        shares[-1, :PROBED_TOKENS] = 1
        losses, choices = jax.device_get(self._step(rate, self._put(shares / shares.sum())))
        self._choices = [each.reshape(*shares.shape, -1)[-1, :PROBED_TOKENS] for each in choices]
        return losses[-1, :PROBED_TOKENS]

    def held(self) -> Iterator[tuple[str, Held]]:
        weights, (moments, *_) = self._state
        for name in self._trained:
            yield name, Held(*(np.asarray(each[name]) for each in (weights, moments.mu, moments.nu)))

    def reference(self) -> Reference:
        """The program of a prefill, which has none of the trainer's own operations."""
        tokens = self._tokens[-1, : PROBED_TOKENS + 1]
        positions = np.arange(len(tokens) - 1)

        def prefill(weights: Weights, tables: Weights, choices: list[Array]) -> Array:
            decoder = Decoder(self._model, RoutedOps(self._device.kind == "cpu", iter(choices)))
            return decoder.apply(_variables(weights), tokens[None, :-1], positions, tables, method="prefill")[
                0
            ]

        host = {name: self._read(name) for name in self._trained}
        weights = self._put(host) | self._fixed
        rest = self._put((position_tables(self._model, len(positions)), self._choices))
        program = jax.jit(prefill).lower(weights, *rest).compile()

        def losses(moved: Arrays) -> np.ndarray:
            logits = np.asarray(program(weights | self._put(dict(moved)), *rest), np.float64)[0]
            logits -= logits.max(1, keepdims=True)
            return np.log(np.exp(logits).sum(1)) - logits[positions, tokens[1:]]

        return Reference(host, losses)


build = functools.partial(case_maker, XlaTrainer)
