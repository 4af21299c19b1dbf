"""The KV cache: how it lies in memory, and how a pass writes to it.

A *slot* is one block's keys, or values, or latent: [batch * heads, capacity, width]. An array of the cache
holds one slot, or the slots of several blocks with one window, one after another.

A sliding window bounds a slot's capacity. The slot is then a ring, in which position p lies at p % capacity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from steadybench.models.architecture import Architecture, Shape


class Slot(NamedTuple):
    array: Array
    first: int  # its first row in the array
    rows: int  # batch * heads


def array_shape(rows: int, capacity: int, width: int) -> Shape:
    """With no leading axis of size 1: XLA would drop that, and copy the array on every update."""
    return (capacity, width) if rows == 1 else (rows, capacity, width)


def slot_windows(model: Architecture) -> list[int | None]:
    return [window for window in model.windows for _ in range(model.cache_slots_per_block)]


def slot_groups(model: Architecture, most_arrays: int | None) -> list[list[int]]:
    """The slots that each array holds. Each further size of window may add an array."""
    windows = slot_windows(model)
    size = model.cache_slots_per_block * math.ceil(model.num_blocks / most_arrays) if most_arrays else 1
    alike = [[slot for slot, own in enumerate(windows) if own == window] for window in dict.fromkeys(windows)]
    return [slots[first : first + size] for slots in alike for first in range(0, len(slots), size)]


def bounded(array: Any, window: int | None) -> Any:
    """What a slot keeps of all positions, [..., positions, width], in NumPy or JAX."""
    length = array.shape[-2]
    if window is None or length <= window:
        return array
    return array.__array_namespace__().roll(array[..., -window:, :], length % window, axis=-2)


def own_slot(entry: Array) -> Slot:
    """A slot that holds just `entry`, [batch, T, heads, width]."""
    batch, length, heads, width = entry.shape
    return Slot(entry.swapaxes(1, 2).reshape(array_shape(batch * heads, length, width)), 0, batch * heads)


class PromptCache:
    """All positions of a prompt, in one array a slot. Blocks write to it in order."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def write(self, entries: Sequence[Array]) -> list[Slot]:
        slots = [own_slot(entry) for entry in entries]
        self.arrays += [slot.array for slot in slots]
        return slots


class StepCache:
    """A filled cache, of which a step replaces one position. Blocks write to it in order."""

    def __init__(self, arrays: Sequence[Array], groups: Sequence[Sequence[int]], position: Array) -> None:
        self.arrays = list(arrays)
        self.position = position
        places = {
            slot: (index, place) for index, group in enumerate(groups) for place, slot in enumerate(group)
        }
        self._places = (places[slot] for slot in sorted(places))

    def write(self, entries: Sequence[Array]) -> list[Slot]:
        written = []
        for entry in entries:
            index, place = next(self._places)
            old, rows = self.arrays[index], entry.shape[0] * entry.shape[2]
            new = entry.reshape((rows, 1, entry.shape[3])[-old.ndim :])
            at = lax.rem(self.position, np.int32(old.shape[-2]))
            corner = (np.int32(place * rows), at, np.int32(0))[-old.ndim :]
            self.arrays[index] = lax.dynamic_update_slice(old, new, corner, allow_negative_indices=False)
            written.append((index, place * rows, rows))
        # Only now: to read an array as it was before a later write, XLA would have to copy it.
        return [Slot(self.arrays[index], first, rows) for index, first, rows in written]

    def hand_over(self, rows: int, kernel: Callable[[Slot], Sequence[Array]]) -> Array:
        """Lets `kernel` write a block's keys and the values that follow them. It returns its result and the array."""
        (index, place), _ = next(self._places), next(self._places)
        result, self.arrays[index] = kernel(Slot(self.arrays[index], place * rows, rows))
        return result
