"""A graph's weights under transformers' names. Each node is named after the module that it was traced from."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from steadybench.models.engines.openvino.graph import Weight, has_rows_last
from steadybench.models.engines.runtime import Unreadable

_TRACED = re.compile(r"__module\.([^/]+)/(.*)")
_CONV1D = re.compile(r"addmm|conv1d")  # GPT-2's layers, whose matrices are [inputs, outputs]
# The export splits the two.
_GATE_OR_UP = re.compile(r"__module\.([^/]+\.experts)/.*VariadicSplit\.([01])(_compressed)?")
# Their norms multiply by 1 + weight, which the export has summed.
_NORMS_FROM_ONE = re.compile(r"gemma($|2|3$|3_text)|nemotron|qwen3_next|qwen3_5")

Shapes = Mapping[str, tuple[int, ...]]


def _known(name: str, names: Shapes) -> str | None:
    """Some versions of optimum trace a wrapper around the model."""
    return next((each for each in (name, name.removeprefix("model.")) if each in names), None)


def _names_of(weight: Weight, names: Shapes) -> dict[str, bool]:
    """Each with whether the stored matrix is its transpose. A tied head has two."""
    found = {}
    for node, _ in weight.users:
        if traced := _TRACED.fullmatch(node.get_friendly_name()):
            attribute = "bias" if node.get_type_name() == "Add" else "weight"
            own = weight.stored.get_friendly_name().removeprefix("self.").removesuffix("_compressed")
            if name := _known(f"{traced[1]}.{attribute}", names) or _known(own, names):
                is_product = node.get_type_name() == "MatMul"
                found[name] = is_product and has_rows_last(node) == bool(_CONV1D.search(traced[2]))
    return found


def _shaped(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if np.squeeze(values).shape != tuple(size for size in shape if size != 1):
        raise Unreadable(f"the stored {name} has another shape")
    return values.reshape(shape)


def named(
    weights: Sequence[Weight], names: Shapes, model_type: str | None
) -> Iterator[tuple[str, np.ndarray]]:
    """With a `model_type`, every weight must be placed: AWQ, say, adds scales that the model has no name for.

    Without one the original is at hand, and gives all that is not rounded.
    """
    halves: dict[str, dict[str, Weight]] = {}
    for weight in weights:
        if model_type is None and not weight.is_matrix:
            continue
        if half := _GATE_OR_UP.fullmatch(weight.stored.get_friendly_name()):
            halves.setdefault(f"{half[1]}.gate_up_proj", {})[half[2]] = weight
        elif found := _names_of(weight, names):
            values = weight.values()
            for name in sorted(found, key=list(names).index):  # an embedding before its tied head
                shaped = _shaped(name, values.swapaxes(-1, -2) if found[name] else values, names[name])
                from_one = (
                    "norm" in name and name.endswith("weight") and _NORMS_FROM_ONE.match(model_type or "")
                )
                yield name, shaped - 1 if from_one else shaped
        elif model_type is not None or weight.kind != "f32":
            raise Unreadable(f"the model has no name for the stored {weight.stored.get_friendly_name()}")
    for name, parts in halves.items():
        if name not in names or len(parts) != 2:
            raise Unreadable(f"the stored {name} does not fit the model")
        yield name, _shaped(name, np.concatenate([parts[key].values() for key in "01"], -2), names[name])
