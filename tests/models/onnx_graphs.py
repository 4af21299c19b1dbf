"""A decoder of one layer with the inputs of optimum's exports. Its attention is a running sum."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY, WIDTH = 40, 32
_RANDOM = np.random.default_rng(0)
TABLE = _RANDOM.standard_normal((VOCABULARY, WIDTH), np.float32)
LAYER = _RANDOM.standard_normal((WIDTH, WIDTH), np.float32)
_PAST, _PRESENT = "past_key_values.0.key", "present.0.key"


def expected_logits(tokens):
    return TABLE[tokens].cumsum(0) @ LAYER @ TABLE.T


def _value(name, shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def _body(has_past, last_op):
    node = helper.make_node
    return [
        node("Gather", ["table", "input_ids"], ["embedded"]),
        node("Unsqueeze", ["embedded", "ones"], ["keys"]),
        node("Concat", [_PAST] * has_past + ["keys"], [_PRESENT], axis=2),
        node("Squeeze", [_PRESENT, "ones"], ["all"]),
        node("CumSum", ["all", "one"], ["sums"]),
        node("GatherND", ["sums", "places"], ["attended"], batch_dims=1),
        node("MatMul", ["attended", "layer"], ["hidden"]),
        node("MatMul", ["hidden", "head"], ["scores"]),
        node(last_op, ["scores"], ["logits"]),
    ]


def save(path, merged=False, last_op="Identity", rename=None, external=False):
    constants = {"table": TABLE, "layer": LAYER, "head": TABLE.T.copy()}
    constants |= {"one": np.array(1), "ones": np.array([1]), "twos": np.array([2])}
    inputs = [
        _value(name, ["batch", "sequence"], TensorProto.INT64) for name in ("input_ids", "position_ids")
    ]
    inputs.append(_value(_PAST, ["batch", 1, "past_sequence", WIDTH]))
    outputs = [
        _value("logits", ["batch", "sequence", VOCABULARY]),
        _value(_PRESENT, ["batch", 1, "total", WIDTH]),
    ]
    nodes = _body(True, last_op)
    if merged:
        inputs.append(_value("use_cache_branch", [1], TensorProto.BOOL))
        branches = {
            f"{name}_branch": helper.make_graph(_body(name == "then", last_op), name, [], outputs)
            for name in ("then", "else")
        }
        nodes = [helper.make_node("If", ["use_cache_branch"], ["logits", _PRESENT], **branches)]
    nodes.insert(0, helper.make_node("Unsqueeze", ["position_ids", "twos"], ["places"]))
    for value in (*inputs, *outputs):
        value.name = (rename or {}).get(value.name, value.name)
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    onnx.save(model, str(path), save_as_external_data=external, location="data")
    return path
