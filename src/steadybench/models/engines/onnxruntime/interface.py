"""What a decoder's inputs and outputs are for."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from steadybench.errors import Unsupported
from steadybench.models.engines.onnxruntime.graph import BRANCH_INPUT, Graph, numpy_type

LOGITS = "logits"
_PLAIN_INPUTS = ("input_ids", "attention_mask", "position_ids", "num_logits_to_keep", BRANCH_INPUT)
_PAST = re.compile(r"^past(_key_values?)?")


@dataclass(frozen=True)
class State:
    """A part of the cache."""

    past: str
    present: str
    dtype: np.dtype
    dims: tuple[int | None, ...]  # after the batch's; None is the sequence's
    in_place: bool  # one array is both past and present

    def zeros(self, batch_size: int, length: int) -> np.ndarray:
        return np.zeros([batch_size, *self._shape(length)], self.dtype)

    def bytes(self, length: int) -> int:
        return math.prod(self._shape(length)) * self.dtype.itemsize

    def _shape(self, length: int) -> list[int]:
        return [length if each is None else each for each in self.dims]


class Interface:
    """`sizes` has `head_size` and `num_key_value_heads`, for a graph that leaves them open."""

    def __init__(self, graph: Graph, sizes: Mapping[str, Any]) -> None:
        self._path = graph.path
        top = graph.model.graph
        inputs = {each.name: each.type.tensor_type for each in top.input if each.name not in graph.stored}
        outputs = {each.name: each.type.tensor_type for each in top.output}
        if "input_ids" not in inputs:
            raise self._refuse("it takes no input_ids, so it is no whole language model")
        if LOGITS not in outputs or len(outputs[LOGITS].shape.dim) not in (0, 3):
            raise self._refuse("it gives no logits for each token, so it is no causal language model")
        pasts = [name for name in inputs if _PAST.match(name) and _PAST.sub("present", name) in outputs]
        if unknown := [name for name in inputs if name not in (*_PLAIN_INPUTS, *pasts)]:
            raise self._refuse(f"it takes {unknown[0]!r}, so it is no plain causal language model")
        if not pasts:
            raise self._refuse("it takes no cache, so it has no decode step to time")
        if any(each.HasField("dim_value") for each in inputs["input_ids"].shape.dim):
            raise self._refuse("it takes a fixed number of tokens, so it cannot both prefill and decode")
        self.inputs = {name: numpy_type(inputs[name].elem_type) for name in _PLAIN_INPUTS if name in inputs}
        self.states = [self._state(graph, name, inputs[name], sizes) for name in pasts]
        for kind in (numpy_type(outputs[LOGITS].elem_type), *(each.dtype for each in self.states)):
            if kind.name not in ("float32", "float16", "int8"):
                raise Unsupported(f"{graph.path}: its cache or logits are {kind.name}. Export it in float16.")

    def _refuse(self, cause: str) -> Unsupported:
        return Unsupported(
            f"{self._path}: {cause}. Give a decoder that was exported for text-generation-with-past."
        )

    def _state(self, graph: Graph, name: str, tensor: Any, sizes: Mapping[str, Any]) -> State:
        shape, dims = tensor.shape.dim, []
        if len(shape) < 2 or shape[0].HasField("dim_value") or "head" in shape[0].dim_param:
            raise self._refuse(f"the first axis of {name} is not the batch")
        for axis, each in enumerate(shape[1:], 1):
            is_open = len(shape) == 4 and axis != 2 and "seq" not in each.dim_param
            size = each.dim_value or None
            if size is None and is_open:
                size = sizes.get("num_key_value_heads" if axis == 1 else "head_size")
                if not isinstance(size, int) or size < 1:
                    raise Unsupported(
                        f"{self._path}: the shape of {name} is open. "
                        "Put the model's genai_config.json or config.json beside it."
                    )
            dims.append(size)
        present = _PAST.sub("present", name)
        readers = [node for node in graph.model.graph.node if name in node.input]
        appends = [node.op_type == "GroupQueryAttention" and present in node.output for node in readers]
        if appends == [True] and None not in dims:
            raise self._refuse(f"{name} has a fixed length")
        return State(name, present, numpy_type(tensor.elem_type), tuple(dims), appends == [True])

    def feeds(self, tokens: np.ndarray, start: int) -> dict[str, np.ndarray]:
        """For `tokens` [batch, length] that follow `start` others."""
        batch_size, length = tokens.shape
        values = {
            "input_ids": tokens,
            "attention_mask": np.ones((batch_size, start + length)),
            "position_ids": np.tile(np.arange(start, start + length), (batch_size, 1)),
            "num_logits_to_keep": length,
            BRANCH_INPUT: [start > 0],
        }
        return {name: np.array(values[name], kind) for name, kind in self.inputs.items()}
