"""Which of a graph's tensors are weights, what they weigh, and their values in float32."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from steadybench.errors import Unsupported
from steadybench.models.engines.onnxruntime.graph import (
    Graph,
    attribute,
    bits_of,
    bytes_of,
    numpy_type,
    unpacked,
)
from steadybench.models.engines.runtime import Unreadable

INTEGER_PRODUCTS = {"MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"}
PRODUCTS = {"MatMul", "FusedMatMul", "Gemm", "MatMulNBits", "MatMulBnb4", *INTEGER_PRODUCTS}  # weights second
_LOOKUPS = {"Gather", "GatherBlockQuantized"}  # weights first
# Tables of positions and masks are known by their names, or by what reads them.
_TABLE_NAME = re.compile(r"(^|[._/])(cos|sin|rotary|inv_freq|mask|constants)([._/]|$)", re.IGNORECASE)
_TABLE_READERS = {"Expand", "RotaryEmbedding", "Shape", "Slice", "Tile", "Where"}
_ROTARY_INPUTS = (7, 8)  # of GroupQueryAttention
_SCALE_NAME = re.compile(r"[._](scales?|zero_points?|qzeros|absmax|g_idx)$")
_POSITIONS_NAME = re.compile("wpe|position")
_TIE_ROWS = 256


@dataclass(frozen=True)
class Matrix:
    """A weight, where a product or a look-up uses it."""

    node: Any
    value: str
    tensor: Any  # what `value` is made from
    parameters: int
    format: str

    @property
    def is_table(self) -> bool:
        return self.node.op_type in _LOOKUPS


class Inventory:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.matrices: list[Matrix] = []
        self.others: dict[str, int] = {}  # the parameters of each other weight, such as a norm's
        sizes: dict[str, int] = {}
        read: set[str] = set()  # the tensors that are not only looked up
        for node in graph.nodes:
            if graph.fixed.issuperset(node.input) or node.op_type in _TABLE_READERS:
                continue
            for slot, value in enumerate(node.input):
                is_rotary = node.op_type == "GroupQueryAttention" and slot in _ROTARY_INPUTS
                tensors = self._sources(value) if value in graph.fixed and not is_rotary else []
                if not tensors or not _may_be_weight(tensors[0]):
                    continue
                sizes |= {each.name: bytes_of(each) for each in tensors if _may_be_weight(each)}
                if node.op_type not in _LOOKUPS:
                    read.update(each.name for each in tensors)
                self._add(node, slot, value, tensors[0])
        self.products = [each for each in self.matrices if not each.is_table]
        if not self.products:
            raise Unsupported(f"{graph.path}: it multiplies by no weights that can be recognised.")
        self.weight_bytes = sum(sizes.values())
        self.lookup_bytes = sum(size for name, size in sizes.items() if name not in read)

    def _sources(self, value: str) -> list[Any]:
        if value in self.graph.stored:
            return [self.graph.stored[value]]
        node = self.graph.producers.get(value)
        return [tensor for name in (node.input if node else ()) if name for tensor in self._sources(name)]

    def _add(self, node: Any, slot: int, value: str, tensor: Any) -> None:
        count, kind = math.prod(tensor.dims), numpy_type(tensor.data_type).name.removeprefix("u")
        if (node.op_type in PRODUCTS and slot == 1) or (node.op_type in _LOOKUPS and slot == 0):
            if node.op_type in ("MatMulNBits", "MatMulBnb4"):
                count = attribute(node, "K") * attribute(node, "N")
                kind = f"int{attribute(node, 'bits', 4)}" if node.op_type == "MatMulNBits" else "bnb4"
            elif node.op_type == "GatherBlockQuantized" and bits_of(tensor) == 8:
                count, kind = count * 8 // attribute(node, "bits", 4), f"int{attribute(node, 'bits', 4)}"
            if len(tensor.dims) > 1 or node.op_type == "MatMulBnb4":
                self.matrices.append(Matrix(node, value, tensor, count, kind))
        elif node.op_type == "MatMulNBits":
            self.others |= {tensor.name: count} if slot == 5 else {}  # its bias
        elif node.op_type not in _LOOKUPS | INTEGER_PRODUCTS and not _SCALE_NAME.search(tensor.name):
            is_packed = node.op_type == "QMoE" and kind == "int8"
            self.others[tensor.name] = (
                count * 8 // attribute(node, "expert_weight_bits", 4) if is_packed else count
            )

    @property
    def head(self) -> Matrix:
        return self.products[-1]

    @property
    def embedding(self) -> Matrix | None:
        tables = [
            each
            for each in self.matrices
            if each.is_table and (each.parameters == self.head.parameters or each.tensor is self.head.tensor)
        ]
        return next((each for each in tables if not _POSITIONS_NAME.search(each.tensor.name)), None)

    def is_tied(self, stated: bool | None) -> bool:
        """A head that is rounded apart from the embedding still resembles it."""
        if self.embedding is None or self.embedding.tensor.name == self.head.tensor.name:
            return self.embedding is not None
        if stated is False:
            return False
        try:
            head, table = (self.values(each, _TIE_ROWS) for each in (self.head, self.embedding))
        except Unreadable:
            return bool(stated)
        return head.shape == table.shape and bool(np.linalg.norm(head - table) < 0.5 * np.linalg.norm(table))

    def parameters(self, tied: bool) -> int:
        counts = self.others | {each.tensor.name: each.parameters for each in self.matrices}
        if tied and self.embedding and self.embedding.tensor.name != self.head.tensor.name:
            del counts[self.head.tensor.name]
        return sum(counts.values())

    @property
    def usual(self) -> Matrix:
        """The smallest product of the kind that holds the most parameters in the layers."""
        inner, counts = self.products[:-1] or self.products, Counter[str]()
        for each in inner:
            counts[each.format] += each.parameters
        format = counts.most_common(1)[0][0]
        return min((each for each in inner if each.format == format), key=lambda each: each.parameters)

    def values(self, matrix: Matrix, rows: int | None = None) -> np.ndarray:
        """As [outputs, inputs], or a table as it is."""
        node, kind = matrix.node, matrix.node.op_type
        if kind in ("MatMulNBits", "GatherBlockQuantized"):
            return self._blocks(matrix, rows)
        if kind == "MatMulBnb4" or attribute(node, "alpha", 1.0) != 1.0 or attribute(node, "axis", 0):
            raise Unreadable(f"the weights of {kind} are not read")
        stored = self.evaluate(matrix.value)
        if stored.ndim != 2:
            raise Unreadable(f"{matrix.tensor.name} is no matrix")
        values = (stored if matrix.is_table or attribute(node, "transB") else stored.T)[:rows].astype(
            np.float32
        )
        if stored.dtype.kind not in "iu":
            return values
        stem = matrix.tensor.name.removesuffix("_quantized")  # as ONNX Runtime's quantiser names them
        scale, zero = (self.evaluate(f"{stem}_{each}").reshape(-1, 1) for each in ("scale", "zero_point"))
        if len(scale) > 1 and (matrix.is_table or matrix.value != matrix.tensor.name):
            raise Unreadable(f"the scales of {stem} are not read")
        return (values - zero[:rows]) * scale[:rows].astype(np.float32)

    def _blocks(self, matrix: Matrix, rows: int | None) -> np.ndarray:
        node, stored = matrix.node, self.evaluate(matrix.value)
        scales, zeros, order = (list(node.input) + [""] * 2)[2:5]
        along_rows = attribute(node, "gather_axis", 0) == 0 and attribute(node, "quantize_axis", 1) in (1, -1)
        if order or not along_rows or attribute(node, "weight_prepacked"):
            raise Unreadable(f"the layout of {matrix.tensor.name} is not read")
        count, bits, is_packed = len(stored), attribute(node, "bits", 4), stored.dtype == np.uint8

        def by_row(array: np.ndarray) -> np.ndarray:
            array = array.reshape(count, -1)[:rows]
            return (unpacked(array, bits) if array.dtype == np.uint8 else array).astype(np.float32)

        values, scale = by_row(stored), by_row(self.evaluate(scales))
        zero = by_row(self.evaluate(zeros)) if zeros else np.full_like(scale, 2 ** (bits - 1) * is_packed)
        block = np.arange(values.shape[1]) // attribute(node, "block_size", 128)
        values -= zero[:, block]
        values *= scale[:, block]
        return values[:, : attribute(node, "K")]

    def evaluate(self, value: str) -> np.ndarray:
        if (array := self.graph.constant(value)) is not None:
            return array
        node = self.graph.producers.get(value)
        if node is None or node.op_type not in (
            "Identity",
            "Cast",
            "Transpose",
            "Reshape",
            "DequantizeLinear",
        ):
            raise Unreadable(f"{value} cannot be worked out")
        first, *rest = (self.evaluate(name) for name in node.input if name)
        if node.op_type == "Transpose":
            return first.transpose(attribute(node, "perm"))
        if node.op_type == "Reshape":
            return first.reshape(rest[0])
        if node.op_type != "DequantizeLinear":
            return first.astype(numpy_type(attribute(node, "to"))) if node.op_type == "Cast" else first
        axis, block = attribute(node, "axis", 1) % first.ndim, attribute(node, "block_size", 0)

        def spread(array: np.ndarray) -> np.ndarray:
            if block:
                return array.astype(np.float32).take(np.arange(first.shape[axis]) // block, axis)
            return array.astype(np.float32).reshape(-1, *[1] * (first.ndim - axis - 1))

        return (first.astype(np.float32) - (spread(rest[1]) if rest[1:] else 0)) * spread(rest[0])


def _may_be_weight(tensor: Any) -> bool:
    is_index = numpy_type(tensor.data_type).name in ("bool", "int64")
    return math.prod(tensor.dims) > 1 and not is_index and not _TABLE_NAME.search(tensor.name)
