"""A trainer's gradient against finite differences, and its update against AdamW's formula.

The gradient is read from the optimiser's first moment, so it is the one that the timed step really uses.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from steadybench.errors import WrongOutput
from steadybench.models.training.trainer import (
    BETA1,
    BETA2,
    EPSILON,
    WEIGHT_DECAY,
    Arrays,
    Held,
    Reference,
    Trainer,
)
from steadybench.plugin.logits import TOLERANCES

SAMPLED = 1024  # elements of each weight whose update is checked
_PROBE_RATE = 1e-4  # large enough for the decay to show in float32
_LEAST_SIZE = 0.02  # stands in for the size of a weight that is all zeros, such as a new bias
_LEAST_CHANGE = (
    0.02  # of the aim. A gradient that gives less may be mere rounding, as that of a key's bias is
)
_RETRIES = (1 / 4, 1 / 16)  # shorter moves, for a loss that bends sharply or has kinks, as with ReLU
_MOST_SLACK = 0.1  # for the doubt in those, as a share of the change
_FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Limits:
    error: float  # allowed in a change of the loss, as a share of it
    move: float  # the farthest that weights are moved, as a share of their size
    change: float  # of the loss, that a move along the gradient aims for
    noise: float  # a change that rounding alone may cause, as a share of the loss


LIMITS = {"float32": Limits(0.03, 2e-3, 4e-3, 5e-7), "bfloat16": Limits(0.4, 8e-3, 2e-2, 2e-6)}


def require_finite(losses: np.ndarray) -> None:
    if not np.isfinite(losses).all():
        raise WrongOutput("the loss is not finite: the weights hold NaN or overflow")


def sample(trainer: Trainer) -> dict[str, Held]:
    """A copy of the same few elements of each weight."""

    def some(array: np.ndarray) -> np.ndarray:
        places = np.linspace(0, array.size - 1, min(array.size, SAMPLED)).astype(np.int64)
        return array.flat[places].astype(np.float64)

    return {name: Held(*map(some, held)) for name, held in trainer.held()}


def require_adamw(before: dict[str, Held], after: dict[str, Held], number: int, rate: float) -> None:
    """For step `number`, counted from 1."""
    if not any((new.mean != before[name].mean).any() for name, new in after.items()):
        raise WrongOutput("the step left the optimiser's state as it was")
    for name, new in after.items():
        old = before[name]
        if not np.isfinite(new).all():
            raise WrongOutput(f"the gradient of {name} is not finite")
        gradient = (new.mean - BETA1 * old.mean) / (1 - BETA1)
        square = BETA2 * old.square + (1 - BETA2) * gradient**2
        scaled = new.mean / (1 - BETA1**number) / (np.sqrt(square / (1 - BETA2**number)) + EPSILON)
        weight = old.weight - rate * (scaled + WEIGHT_DECAY * old.weight)
        if not (
            np.allclose(new.square, square, rtol=1e-3, atol=1e3 * _FLOAT32.tiny)
            and np.allclose(new.weight, weight, rtol=3 * _FLOAT32.eps, atol=1e-3 * abs(rate))
        ):
            raise WrongOutput(f"the update of {name} is not AdamW's")


def gradient_error(trainer: Trainer, dtype: str) -> float:
    """The largest over all kinds of weight, or WrongOutput. The trainer must be started again afterwards."""
    trainer.start()
    require_finite(losses := trainer.probe(0.0))  # so that the next step has moments, and the same gradient
    before = sample(trainer)
    trainer.probe(_PROBE_RATE)
    require_adamw(before, sample(trainer), 2, _PROBE_RATE)
    means = {name: held.mean for name, held in trainer.held()}
    trainer.release()
    gradients = {name: means.pop(name) / np.float32(1 - BETA1**2) for name in list(means)}

    reference = trainer.reference()
    expected = reference.losses({})
    require_finite(expected)
    if (apart := _rms(losses - expected)) > TOLERANCES[dtype] * max(expected.std(), 0.1 * expected.mean()):
        raise WrongOutput(f"a token's loss in the step differs from the forward pass's by about {apart:.2g}")
    kinds: dict[str, list[str]] = defaultdict(list)
    for name in reference.weights:
        kinds[re.sub(r"(?<=\.)\d+(?=\.)", "*", name)].append(name)
    differences = _Differences(reference, gradients, LIMITS[dtype], float(expected.mean()))
    return max(error for kind, names in kinds.items() for error in differences.errors(kind, names))


def _rms(array: np.ndarray) -> float:
    return float(np.linalg.norm(array)) / math.sqrt(max(array.size, 1))


@dataclass
class _Differences:
    reference: Reference
    gradients: Arrays  # a weight that is absent has none
    limits: Limits
    loss: float

    def errors(self, kind: str, names: list[str]) -> Iterator[float]:
        """Along the gradient, which tests its size, and along random signs, which show a part that it lacks."""
        weights, limits = self.reference.weights, self.limits
        moves = {name: limits.move * max(_rms(weights[name]), _LEAST_SIZE) for name in names}
        norms = {name: float(np.linalg.norm(self.gradients.get(name, 0.0))) for name in names}
        if not math.isfinite(norm := math.hypot(*norms.values())):
            raise WrongOutput(f"the gradient of {kind} is not finite")

        def signs(name: str) -> np.ndarray:
            bits = np.random.default_rng(names.index(name)).integers(2, size=weights[name].shape, dtype=bool)
            return np.where(bits, np.float32(moves[name]), np.float32(-moves[name]))

        yield self._error(kind, names, signs, math.hypot(*(moves[name] * norms[name] for name in names)))
        farthest = math.hypot(*(moves[name] * math.sqrt(weights[name].size) for name in names))
        if farthest * norm > _LEAST_CHANGE * limits.change:
            length = min(limits.change / norm, farthest)
            moved = [name for name in names if norms[name]]
            yield self._error(kind, moved, lambda name: self.gradients[name] / norm * length, length * norm)

    def _error(self, kind: str, names: list[str], move: Callable[[str], np.ndarray], usual: float) -> float:
        """`usual` is the size of the change that the gradient predicts for such a move."""
        limits, found = self.limits, list[np.ndarray]()
        for share in (1.0, *_RETRIES):
            ahead, behind = (self._moved(names, move, factor) for factor in (share, -share))
            measured, predicted = slopes = (ahead - behind) / (2 * share)
            if found:  # a reference that changes with the length of the move is itself that unsure
                slack = min(2 * abs(measured - found[-1][0]), _MOST_SLACK * usual)
            else:
                slack = limits.noise * max(self.loss, 1.0)
            if (error := abs(measured - predicted)) <= limits.error * usual + slack:
                return float(error and error / (usual if found else usual + slack / limits.error))
            found.append(slopes)
        raise WrongOutput(
            f"the gradient of {kind} disagrees with finite differences: it predicts a change of "
            f"{found[0][1]:.3g} in the loss, and the forward pass gives {found[0][0]:.3g}"
        )

    def _moved(self, names: list[str], move: Callable[[str], np.ndarray], factor: float) -> np.ndarray:
        """The loss after the move, and the change that the gradient predicts for the move as it was rounded."""
        weights = self.reference.weights
        moved = {name: weights[name] + factor * move(name) for name in names}
        predicted = sum(
            float(np.vdot(self.gradients[name], moved[name] - weights[name]))
            for name in names
            if name in self.gradients
        )
        return np.array([self.reference.losses(moved).mean(dtype=np.float64), predicted])
