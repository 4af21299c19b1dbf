"""State outside a call's inputs that is meant to move on, so that an honest late call may differ from the first."""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

_ACCESSORS = (("getstate", "setstate"), ("get_state", "set_state"), ("get_rng_state", "set_rng_state"))


def _accessors(generator: Any) -> Iterator[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    if hasattr(generator, "bit_generator"):
        bits = generator.bit_generator
        yield partial(getattr, bits, "state"), partial(setattr, bits, "state")
    for get, put in _ACCESSORS:
        if hasattr(generator, get) and hasattr(generator, put):
            yield getattr(generator, get), getattr(generator, put)


def _comparable(state: Any) -> Any:
    return state.tolist() if hasattr(state, "tolist") else pickle.dumps(state)


class Drift:
    """Make it before the first call. `values` are the generators, modules and tensors that the call can reach."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values, self._generators = values, []
        torch, cuda = sys.modules.get("torch"), sys.modules.get("torch.cuda")
        on_gpu = cuda if cuda and cuda.is_initialized() else None  # asking for its state would start it
        for generator in (random, sys.modules.get("numpy.random"), torch, on_gpu, *values):
            with contextlib.suppress(Exception):  # such as a SystemRandom
                self._generators += [(get, put, get()) for get, put in _accessors(generator)]
        self._writes = self._count_writes()

    def rewind(self) -> None:
        for _, put, state in self._generators:
            put(state)

    def has_drawn(self) -> bool:
        return any(_comparable(get()) != _comparable(state) for get, _, state in self._generators)

    def has_learnt(self) -> bool:
        """Whether gradients have added up, or a torch module's weights have moved."""
        return self._count_writes() != self._writes

    def _count_writes(self) -> list[Any]:
        counts = []
        for value in self._values:
            for tensor in (*value.parameters(), *value.buffers()) if hasattr(value, "buffers") else (value,):
                with contextlib.suppress(Exception):  # no tensor, or one that torch keeps no count of
                    grad = tensor.grad if tensor.is_leaf else None
                    counts.append((tensor._version, None if grad is None else grad._version))
        return counts
