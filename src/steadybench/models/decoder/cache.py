"""The KV cache: how it lies in memory, and how a pass writes to it.

A *slot* is one block's keys, or values, or latent: [batch * heads, capacity, width]. All slots of a
model have one shape. An array of the cache holds one slot, or several one after another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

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


def slot_groups(model: Architecture, most_arrays: int | None) -> list[range]:
    """The slots that each array holds."""
    slots = model.num_blocks * model.cache_slots_per_block
    size = math.ceil(slots / (most_arrays or slots))
    return [range(first, min(first + size, slots)) for first in range(0, slots, size)]


def own_slot(entry: Array) -> Slot:
    """A slot that holds just `entry`, [batch, T, heads, width]."""
    batch, length, heads, width = entry.shape
    return Slot(entry.swapaxes(1, 2).reshape(array_shape(batch * heads, length, width)), 0, batch * heads)


class PromptCache:
    """A new cache, of one array a slot. Blocks write to it in order."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def write(self, entries: Sequence[Array]) -> list[Slot]:
        slots = [own_slot(entry) for entry in entries]
        self.arrays += [slot.array for slot in slots]
        return slots


class StepCache:
    """A filled cache, of which a step replaces one position. Blocks write to it in order."""

    def __init__(self, arrays: Sequence[Array], groups: list[range], position: Array) -> None:
        self.arrays = list(arrays)
        self._position = position
        self._places = iter(
            [(index, place) for index, group in enumerate(groups) for place in range(len(group))]
        )

    def write(self, entries: Sequence[Array]) -> list[Slot]:
        written = []
        for entry in entries:
            index, place = next(self._places)
            old, rows = self.arrays[index], entry.shape[0] * entry.shape[2]
            new = entry.reshape((rows, 1, entry.shape[3])[-old.ndim :])
            corner = (np.int32(place * rows), self._position, np.int32(0))[-old.ndim :]
            self.arrays[index] = lax.dynamic_update_slice(old, new, corner, allow_negative_indices=False)
            written.append((index, place * rows, rows))
        # Only now: to read an array as it was before a later write, XLA would have to copy it.
        return [Slot(self.arrays[index], first, rows) for index, first, rows in written]
