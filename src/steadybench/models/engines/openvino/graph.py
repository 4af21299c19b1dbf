"""The graph of optimum's stateful export: its weights, and where its head begins."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openvino as ov
from openvino import opset13 as ops

from steadybench.errors import BenchmarkError, Unsupported

MODEL_FILE = "openvino_model.xml"
FIRST_SCORED = "first_scored"  # the input that `slice_before_head` adds
_NEEDED, _OPTIONAL = {"input_ids", "attention_mask", "beam_idx"}, {"position_ids"}
_EXPORT_AGAIN = "Export it with `optimum-cli export openvino --task text-generation-with-past`"
_NOT_CONSTANT = ("Parameter", "ReadValue", "ShapeOf", "Result", "Assign")
# What may come between the head and the logits: a bias, a scale, a soft cap.
_AFTER_HEAD = ("Add", "Multiply", "Divide", "Tanh", "Convert")
_FLOATS = ("f32", "f16", "bf16")


def cause(error: Exception) -> str:
    """OpenVINO's message without the places in its own source."""
    lines = [
        line for line in str(error).splitlines() if line.strip() and not re.search(r" src/\S+:\d+", line)
    ]
    return f"{' '.join(lines):.300}"


def read(files: Sequence[Path]) -> ov.Model:
    """From the .xml, which comes first."""
    try:
        return ov.Core().read_model(files[0], *[path for path in files if path.suffix.lower() == ".bin"][:1])
    except RuntimeError as error:
        raise BenchmarkError(
            f"{files[0]}: OpenVINO cannot read it or its .bin ({cause(error)}). Copy or export the model again."
        ) from error


def require_stateful_decoder(model: ov.Model) -> None:
    inputs = {
        next(iter(each.get_names() & (_NEEDED | _OPTIONAL) or each.get_names()), "?") for each in model.inputs
    }
    if "input_ids" not in inputs or not any("logits" in each.get_names() for each in model.outputs):
        raise Unsupported("this OpenVINO model is no language model from input_ids to logits")
    if not model.get_sinks():
        raise Unsupported(f"this OpenVINO model keeps no cache of its own. {_EXPORT_AGAIN}")
    if odd := sorted((inputs - _OPTIONAL) ^ _NEEDED):
        raise Unsupported(
            f"this OpenVINO model's inputs differ from a plain decoder's in {', '.join(odd[:3])}"
        )
    if any(each.partial_shape.is_static for each in model.inputs):
        raise Unsupported(f"this OpenVINO model has fixed shapes. {_EXPORT_AGAIN}")


@dataclass(frozen=True)
class Weight:
    """A constant tensor as the rest of the graph gets it."""

    output: ov.Output  # after any dequantising
    constants: tuple[ov.op.Constant, ...]  # all that it is made from, such as scales; the values come first
    users: tuple[tuple[ov.Node, int], ...]  # each with the number of its input

    @property
    def stored(self) -> ov.op.Constant:
        return self.constants[0]

    @property
    def kind(self) -> str:
        return self.stored.get_element_type().to_string()

    @property
    def is_quantised(self) -> bool:
        return self.kind not in _FLOATS

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.output.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return sum(each.get_byte_size() for each in self.constants if each is self.stored or _is_data(each))

    @property
    def products(self) -> list[ov.Node]:
        return self._used_by("MatMul", 1)

    @property
    def lookups(self) -> list[ov.Node]:
        return self._used_by("Gather", 0)

    @property
    def is_table(self) -> bool:
        return bool(self.lookups) and not self.products

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) > 1 and (self.is_table or bool(self.products))

    @property
    def row_length(self) -> int:
        """What a product sums over."""
        return self.shape[-1 if all(map(has_rows_last, self.products)) else -2]

    def _used_by(self, kind: str, number: int) -> list[ov.Node]:
        return [node for node, index in self.users if (node.get_type_name(), index) == (kind, number)]

    def values(self) -> np.ndarray:
        """In float32, by OpenVINO's own arithmetic."""
        if self.kind == "f32" and self.output.get_node() is self.stored:
            return self.stored.get_data(copy=True)
        alone = ov.Model([ops.result(self.output)], [])
        request = (
            ov.Core().compile_model(alone, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
        )
        return np.asarray(request.infer()[0], np.float32)


def has_rows_last(product: ov.Node) -> bool:
    return bool(product.get_attributes()["transpose_b"])


def _is_data(constant: ov.op.Constant) -> bool:
    """And no shape or axis."""
    return constant.get_element_type().to_string() not in ("i32", "i64")


def weights(model: ov.Model) -> list[Weight]:
    """Every constant of more than one float, but for RoPE's frequencies and masks."""
    made_from: dict[str, tuple[ov.op.Constant, ...]] = {}
    nodes = model.get_ordered_ops()
    for node in nodes:
        sources = [each.get_node().get_name() for each in node.input_values()]
        if node.get_type_name() == "Constant":
            made_from[node.get_name()] = (node,)
        elif (
            node.get_type_name() not in _NOT_CONSTANT
            and sources
            and all(map(made_from.__contains__, sources))
        ):
            made_from[node.get_name()] = tuple(each for name in sources for each in made_from[name])
    found = []
    for node in (each for each in nodes if each.get_name() in made_from):
        for output in node.outputs():
            users = tuple(
                (each.get_node(), each.get_index())
                for each in output.get_target_inputs()
                if each.get_node().get_name() not in made_from
                and each.get_node().get_type_name() not in (*_NOT_CONSTANT, "Select", "Slice", "Broadcast")
                and "rotary" not in each.get_node().get_friendly_name()
            )
            if users and output.element_type.is_real() and output.partial_shape.is_static:
                largest_first = sorted(made_from[node.get_name()], key=lambda each: -math.prod(each.shape))
                found.append(Weight(output, tuple(largest_first), users))
    return [each for each in found if each.size > 1 and math.prod(each.stored.shape) > 1]


def rounds_rope(model: ov.Model) -> bool:
    """As optimum's `--weight-format fp16` does. The angles then drift with the position."""
    constants = (node for node in model.get_ops() if node.get_type_name() == "Constant")
    return any(
        "rotary" in each.get_friendly_name()
        and each.get_element_type() == ov.Type.f16
        and math.prod(each.shape) > 1
        for each in constants
    )


def slice_before_head(model: ov.Model, axis: int = 1) -> ov.Model:
    """Adds an input that says from which position on logits are wanted, so that one compiled model serves all."""
    node = model.output("logits").get_node().input_value(0).get_node()
    while node.get_type_name() in _AFTER_HEAD:
        node = next(each.get_node() for each in node.input_values() if each.partial_shape.is_dynamic)
    if node.get_type_name() != "MatMul" or node.input_value(0).partial_shape.rank != ov.Dimension(3):
        raise Unsupported(
            "this OpenVINO model's head cannot be found, so a prefill would score every position"
        )
    first = ops.parameter([1], np.int64, name=FIRST_SCORED)
    first.output(0).set_names({FIRST_SCORED})
    end, one, axes = (np.array([each], np.int64) for each in (np.iinfo(np.int64).max, 1, axis))
    node.input(0).replace_source_output(ops.slice(node.input_value(0), first, end, one, axes).output(0))
    model.add_parameters([first])
    model.validate_nodes_and_infer_types()
    return model
