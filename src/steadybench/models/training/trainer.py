"""What an engine implements in order to train, and the optimiser's settings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from steadybench.models.architecture import Architecture

BETA1, BETA2, EPSILON, WEIGHT_DECAY = 0.9, 0.95, 1e-8, 0.1
STATE_BYTES = 16  # for each parameter: its weight, its gradient and two moments, in float32
PROBED_TOKENS = 48  # the gradient is checked on so many at the start of the last sequence

Arrays = Mapping[str, np.ndarray]


class Held(NamedTuple):
    """A trained weight and AdamW's moments. They may be views, which the next step overwrites."""

    weight: np.ndarray
    mean: np.ndarray
    square: np.ndarray


class Reference(NamedTuple):
    """The forward pass alone, in float32, with each token sent to the experts that it had in the last probe."""

    weights: Arrays  # as they are before any step
    losses: Callable[[Arrays], np.ndarray]  # of the probed tokens, given the weights that differ


class Trainer(Protocol):
    framework: str
    architecture: Architecture | None
    max_context: int | None
    vocab_size: int
    parameters: int

    def prepare(self, tokens: np.ndarray) -> dict[str, Any]:
        """Take [batch, T + 1] tokens as the batch, or skip it if it would not fit. Returns further columns."""

    def start(self) -> None:
        """Load the checkpoint's weights, with a new optimiser."""

    def release(self) -> None:
        """Let go of the weights and the optimiser."""

    def step(self, rate: float) -> Any:
        """Update the weights. Returns the losses [batch, T] from before that."""

    def probe(self, rate: float) -> np.ndarray:
        """A step in which only the probed tokens count. Returns their losses."""

    def held(self) -> Iterator[tuple[str, Held]]:
        """The weights that the optimiser has moments for."""

    def reference(self) -> Reference: ...
