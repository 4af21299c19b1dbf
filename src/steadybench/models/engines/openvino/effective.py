"""What a compiled model really does. Its properties repeat what was asked for, even where that is ignored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import openvino as ov
from openvino import opset13 as ops

from steadybench.errors import Unsupported
from steadybench.models.engines.openvino import graph
from steadybench.models.engines.openvino.steps import Sequences

GROUP_SIZE = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
_SCALE_AND_ZERO_BYTES = 8
_PROBE_ROWS = 64


def own_type(compiled: ov.CompiledModel, name: str) -> str:
    return compiled.get_property(name).to_string()


def _layers(compiled: ov.CompiledModel, kind: str) -> list[ov.Node]:
    nodes = compiled.get_runtime_model().get_ordered_ops()
    return [each for each in nodes if each.get_rt_info()["layerType"].astype(str) == kind]


def float_weights(compiled: ov.CompiledModel) -> str | None:
    """The type in which most float matrices are multiplied. Compiling may have widened or narrowed them."""
    sizes = Counter[str]()
    for matrix in (each.input_value(1) for each in _layers(compiled, "FullyConnected")):
        if matrix.element_type.is_real() and matrix.element_type.bitwidth >= 16:
            sizes[matrix.element_type.to_string()] += int(np.prod(list(matrix.shape)))
    return max(sizes, key=sizes.__getitem__, default=None)


def cache(compiled: ov.CompiledModel, sequences: Sequences, tokens: np.ndarray) -> tuple[str, float, int]:
    """Its type, the bytes of a value, and how many share a scale. A float type shows in the values' last bits."""
    if (asked := compiled.get_property("KV_CACHE_PRECISION")).bitwidth < 8:  # putting it back crashes
        raise Unsupported(
            "OpenVINO cannot restore a 4-bit cache, so no step can be repeated. Give a `cache_type`"
        )
    sequences.clear()
    sequences.feed(tokens[None])
    states = [each for each in sequences.save() if each.size]
    width = states[0].shape[-1]
    # Only the fused attention, which also puts out the cache, quantises it.
    is_fused = any(len(each.outputs()) > 1 for each in _layers(compiled, "ScaledDotProductAttention"))
    if asked.is_integral() and is_fused:
        block = int(compiled.get_property("VALUE_CACHE_GROUP_SIZE"))
        block = block if block and width % block == 0 else width
        return asked.to_string(), 1 + _SCALE_AND_ZERO_BYTES / block, block
    if states[0].element_type != ov.Type.f32:
        return states[0].element_type.to_string(), states[0].element_type.size, width
    values = np.concatenate([each.data.ravel() for each in states])
    for name, kind in (("bf16", ml_dtypes.bfloat16), ("f16", np.float16)):
        with np.errstate(over="ignore"):
            if values.any() and np.array_equal(values.astype(kind).astype(np.float32), values):
                return name, 2, width
    return "f32", 4, width


def activation_group(
    compiled: ov.CompiledModel, weights: Sequence[graph.Weight], asked: Mapping[str, Any]
) -> int:
    """How many 8-bit activations share a scale, or 0 if they stay floats, as they do on some CPUs.

    One quantised matrix of each kind is multiplied with the setting and without it.
    """
    size = int(compiled.get_property(GROUP_SIZE))
    matrices = (each for each in weights if each.is_quantised and each.products and len(each.shape) == 2)
    kinds = {(each.kind, each.row_length): each for each in matrices}
    options = {**asked, "INFERENCE_PRECISION_HINT": own_type(compiled, "INFERENCE_PRECISION_HINT")}
    for weight in kinds.values() if size else ():
        inputs = np.random.default_rng(0).normal(size=(1, _PROBE_ROWS, weight.row_length)).astype(np.float32)
        given = ops.parameter([-1, -1, weight.row_length], np.float32)
        product = ops.matmul(given, weight.output, False, graph.has_rows_last(weight.products[0]))
        alone = ov.Model([ops.result(product)], [given])
        exact, found = (
            ov.Core().compile_model(alone, "CPU", options | {GROUP_SIZE: each})(inputs)[0]
            for each in (0, size)
        )
        if np.abs(found - exact).max() > 1e-4 * np.abs(exact).max():  # 8 bits give a hundred times that
            return size
    return 0
