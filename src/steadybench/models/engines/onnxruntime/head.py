"""Gives a graph an input that says which positions' logits to compute, so that one session times and scores."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto, helper

from steadybench.models.engines.onnxruntime.graph import BRANCH_INPUT, Graph, attribute, fixed_values
from steadybench.models.engines.onnxruntime.inventory import PRODUCTS

POSITIONS = "steadybench_positions"
_CHOSEN = "steadybench_chosen"
_CONVERSIONS = {"Cast", "Identity", "DynamicQuantizeLinear", "QuantizeLinear", "DequantizeLinear"}
_PER_POSITION = {"Add", "Sub", "Mul", "Div", "Tanh", "Where", *_CONVERSIONS, *PRODUCTS} - {"Gemm"}


def _head(graph: Graph, scope: Any, logits: str) -> tuple[list[int], str] | None:
    """The places of the nodes from the last hidden states to the logits, and the name of those states."""
    fixed = fixed_values(scope.node, {*graph.stored, *(each.name for each in scope.initializer)})
    fixed |= fixed_values(graph.model.graph.node, set(graph.stored))
    places: list[int] = []
    needed, multiplied = {logits}, False
    for place, node in reversed(list(enumerate(scope.node))):
        if needed.isdisjoint(node.output):
            continue
        if multiplied and len(needed) == 1 and node.op_type not in _CONVERSIONS:
            made = {name for each in places for name in scope.node[each].output}
            others = (each for index, each in enumerate(scope.node) if index not in places)
            return (places, needed.pop()) if all(made.isdisjoint(each.input) for each in others) else None
        if node.op_type not in _PER_POSITION:
            break
        multiplied |= node.op_type in PRODUCTS
        needed = needed.difference(node.output) | (set(node.input) - fixed)
        places.append(place)
    return None


def _unpruned(graph: Graph, hidden: str) -> str:
    """What the builder's `prune_lm_head` takes the last position of, if it was used."""
    last = graph.producers.get(hidden)
    gather = graph.producers.get(last.input[0]) if last and last.op_type == "Unsqueeze" else None
    if gather and gather.op_type == "Gather" and attribute(gather, "axis") == 1:
        index = graph.constant(gather.input[1])
        if index is not None and index.tolist() == -1:
            return gather.input[0]
    return hidden


def add_positions(graph: Graph, logits: str) -> bool:
    """False, with the graph as it was, if its head is not recognised."""
    top = graph.model.graph
    scopes = [(top, logits)]
    if graph.branches:
        outputs = next(list(node.output) for node in top.node if list(node.input) == [BRANCH_INPUT])
        if logits not in outputs:
            return False
        scopes = [(branch, branch.output[outputs.index(logits)].name) for branch in graph.branches]
    heads = [head for scope, name in scopes if (head := _head(graph, scope, name))]
    if len(heads) < len(scopes):
        return False
    for (scope, _), (places, hidden) in zip(scopes, heads, strict=True):
        made = {name for place in places for name in scope.node[place].output}
        for node in (scope.node[place] for place in places):
            node.input[:] = [_CHOSEN if name == hidden else name for name in node.input]
        inputs = [_unpruned(graph, hidden), POSITIONS]
        scope.node.insert(min(places), helper.make_node("Gather", inputs, [_CHOSEN], _CHOSEN, axis=1))
        # The library plans its buffers by these shapes.
        for value in (*scope.value_info, *scope.output, *top.output):
            if value.name in made or value.name == logits:
                value.type.tensor_type.ClearField("shape")
    top.input.append(helper.make_tensor_value_info(POSITIONS, TensorProto.INT64, [POSITIONS]))
    return True
