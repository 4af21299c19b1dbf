"""Tells from the bytes of a set that calls have changed whether they kept within their arguments."""

import numpy as np

from steadybench.errors import WrongOutput
from steadybench.hat.inputs import InputSets
from steadybench.hat.signature import Argument, Passing

# Before the first set and after the last. The byte makes a harmless number in every type.
MARGIN_BYTES, MARGIN_FILL = 4096, 0x3F
AFTER, BEFORE, WITHIN = "past the end", "before the start", "into the padding"


def zones(inputs: InputSets) -> list[slice]:
    """The stretches of a set that hold every byte outside the arguments' values."""
    buffers = (argument for argument in inputs.function.arguments if argument.passing is Passing.BUFFER)
    padded = (inputs.spans[a.name] for a in buffers if not inputs.layouts[a.name].is_dense)
    return [*(zone for _, zone in inputs.guards), *padded]


def require_intact(inputs: InputSets, changes: np.ndarray) -> None:
    """`changes` is not zero at each byte of a set that has changed. The arguments' own bytes are cleared in it."""
    pointers = _pointers(inputs)
    for argument in pointers:
        if argument.passing is Passing.BUFFER:
            inputs.bits(changes, argument)[...] = 0
        else:
            changes[inputs.spans[argument.name]] = 0
    if changes.any():
        raise _overrun(inputs, *_nearest(inputs, pointers, np.flatnonzero(changes)))


def require_margins(inputs: InputSets, *margins: np.ndarray) -> None:
    pointers = _pointers(inputs)
    for margin, argument, side in zip(margins, pointers[:1] + pointers[-1:], (BEFORE, AFTER), strict=False):
        if (margin != MARGIN_FILL).any():
            raise _overrun(inputs, argument, side)


def _pointers(inputs: InputSets) -> list[Argument]:
    return [argument for argument in inputs.function.arguments if argument.passing is not Passing.VALUE]


def _nearest(inputs: InputSets, pointers: list[Argument], damaged: np.ndarray) -> tuple[Argument, str]:
    """One guard zone lies between two arguments, and a set's last one comes before the next set."""
    ranked = []
    for argument in pointers:
        span, size = inputs.spans[argument.name], argument.element.size_bytes
        distances = {
            AFTER: ((damaged - span.stop) % inputs.set_bytes).min() // size,
            BEFORE: ((span.start - 1 - damaged) % inputs.set_bytes).min() // size,
        }
        if ((span.start <= damaged) & (damaged < span.stop)).any():
            distances[WITHIN] = 0
        ranked += [
            ((distance, not argument.is_written), argument, side) for side, distance in distances.items()
        ]
    return min(ranked, key=lambda entry: entry[0])[1:]


def _overrun(inputs: InputSets, argument: Argument, side: str) -> WrongOutput:
    layout = inputs.layouts.get(argument.name)
    shape = f", whose shape is {list(layout.shape)}" if layout and layout.shape else ""
    return WrongOutput(
        f"it writes {side} of `{argument.name}`{shape}. Mend the function, or the argument's description."
    )
