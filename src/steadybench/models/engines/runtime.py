"""What a library that runs models in a format of its own must offer. `RuntimeModel` makes an engine of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np


class Unreadable(Exception):
    """The weights cannot be dequantised or named, so the weaker check runs. The message says why."""


@dataclass(frozen=True)
class Rounding:
    """What an honest run rounds, apart from the weights. The checks imitate it to learn how far it may stray."""

    floats: str = "float32"  # the type that the inputs of a product are cut to
    # If those inputs are quantised to 8 bits: how many share a scale. 0 is a whole row.
    activation_block: int | None = None
    cache: str = "float32"  # a float type, or int8 or int4 in blocks of `cache_block`
    cache_block: int = 32
    # Where products differ: given transformers' name of a module, its own `activation_block`.
    block_of: Callable[[str], int | None] | None = field(default=None, compare=False)
    # All tokens of a call share one scale, so that each token's logits depend on what else is in the call.
    one_scale: bool = False


@dataclass(frozen=True)
class Facts:
    """What really runs, as read from the files and the library, never from what was asked for."""

    format: str  # the engine's own name, such as Q4_K_M
    vocab_size: int
    max_context: int | None
    parameters: int  # of the model: a tied head counts once, however it is stored
    weight_bytes: int  # with scales and copies
    lookup_bytes: (
        int  # of those, in tables of which a token reads one row, such as an embedding that is no head
    )
    cache_type: str
    cache_value_bytes: float
    compute_type: str  # what the products multiply: a float type, or int8
    rounding: Rounding
    config: Mapping[str, Any] | None = None  # as Hugging Face's config.json, for a ready-made file
    columns: Mapping[str, Any] = field(default_factory=dict)  # such as the settings in effect
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prepared:
    """A call that gives the last token's logits, [batch, vocabulary], however often it is made."""

    run: Callable[[], np.ndarray]
    cache_bytes: int | None  # as allocated
    # If `run` must first undo the last call: gives the seconds of a number of calls, without that undoing.
    timer: Callable[[int], float] | None = None
    note: str = ""


class Runtime(Protocol):
    """Tokens are int32. Making a call ready may end the one before it, so that only one cache is held."""

    @property
    def facts(self) -> Facts: ...

    def scores(self, tokens: np.ndarray) -> Iterator[np.ndarray]:
        """The logits after each of `tokens`, in order, as float32 pieces [positions, vocabulary]."""

    def prefill(self, tokens: np.ndarray) -> Prepared:
        """Fills an empty cache, and computes no logits but the last token's."""

    def step(self, history: np.ndarray, tokens: np.ndarray) -> Prepared:
        """One step of `len(tokens)` sequences, each with its own cache of `history`, which may be empty."""

    def weights(self, names: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, np.ndarray]]:
        """The stored weights in float32, under those of transformers' `names`, and in those shapes.

        It gives every one that is rounded, a tied head too if that is stored apart, or raises Unreadable.
        """
