"""An ONNX file: its nodes, its tensors and where their data lie."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from steadybench.errors import BenchmarkError

# Of optimum's merged decoders, which hold one graph with a past, and one without.
BRANCH_INPUT = "use_cache_branch"
_SUB_BYTE_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}


def attribute(node: Any, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def graphs_in(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for each in node.attribute:
            if each.HasField("g"):
                yield from graphs_in(each.g)


def numpy_type(data_type: int) -> np.dtype:
    return np.dtype(helper.tensor_dtype_to_np_dtype(data_type))


def bits_of(tensor: Any) -> int:
    name = TensorProto.DataType.Name(tensor.data_type)
    return _SUB_BYTE_BITS.get(name) or 8 * numpy_type(tensor.data_type).itemsize


def bytes_of(tensor: Any) -> int:
    return -(-math.prod(tensor.dims) * bits_of(tensor) // 8)


def unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """The values in the bytes of the last axis, low bits first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return ((packed[..., None] >> shifts) & (2**bits - 1)).reshape(*packed.shape[:-1], -1)


class Graph:
    """External data stay on disk. `folder` holds all of them, and the tensors name them from there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.model = onnx.load(str(path), format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise self._damaged("it is no ONNX graph, or is cut short") from error
        top = self.model.graph
        if not top.node:
            raise self._damaged("it holds no graph")
        self.folder = self._locate_data()
        switch = next((node for node in top.node if list(node.input) == [BRANCH_INPUT]), None)
        self.branches = [attribute(switch, f"{each}_branch") for each in ("then", "else")] if switch else []
        scopes = [top, *self.branches[:1]]
        self.nodes = [node for scope in scopes for node in scope.node if node is not switch]
        self.stored = {tensor.name: tensor for scope in scopes for tensor in scope.initializer}
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self.fixed = fixed_values(self.nodes, set(self.stored))

    def _damaged(self, cause: str) -> BenchmarkError:
        return BenchmarkError(f"{self.path}: {cause}. Download or export the model again.")

    def _tensors(self) -> Iterator[Any]:
        graphs = list(graphs_in(self.model.graph))
        for graph in graphs:
            yield from graph.initializer
            yield from (part for each in graph.sparse_initializer for part in (each.values, each.indices))
        for scope in (*graphs, *self.model.functions):
            yield from (each.t for node in scope.node for each in node.attribute if each.HasField("t"))

    def _locate_data(self) -> Path:
        # In the Hub's cache, the graph and its data are links into one folder.
        homes = [self.path.parent.resolve(), self.path.resolve().parent]
        found = []
        for tensor in self._tensors():
            if tensor.data_location != TensorProto.EXTERNAL:
                continue
            entries = {entry.key: entry for entry in tensor.external_data}
            name = entries["location"].value if "location" in entries else ""
            offset = entries["offset"].value if "offset" in entries else "0"
            if not (name and offset.isdecimal()) or "\0" in name:
                raise self._damaged(f"it does not say where the data of {tensor.name!r} are")
            file = Path(os.path.realpath(self.path.parent / name))
            if os.path.isabs(name) or not any(map(file.is_relative_to, homes)):
                raise BenchmarkError(
                    f"{self.path}: its data file {name!r} leads outside the model's folder. "
                    "Keep the data beside the graph."
                )
            if not file.is_file() or file.stat().st_size < int(offset) + bytes_of(tensor):
                raise self._damaged(f"its data file {name!r} is missing or cut short")
            found.append((entries["location"], file))
        folder = Path(os.path.commonpath([file.parent for _, file in found] or homes[:1]))
        for entry, file in found:
            entry.value = str(file.relative_to(folder))
        return folder

    def array(self, tensor: Any) -> np.ndarray:
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        offset, dims = int(entries.get("offset", 0)), tuple(tensor.dims)
        raw = np.memmap(self.folder / entries["location"], np.uint8, "r", offset, (bytes_of(tensor),))
        if bits_of(tensor) < 8:
            inline = TensorProto(data_type=tensor.data_type, dims=dims, raw_data=raw.tobytes())
            return numpy_helper.to_array(inline)
        return np.asarray(raw).view(numpy_type(tensor.data_type)).reshape(dims)

    def constant(self, name: str) -> np.ndarray | None:
        node = self.producers.get(name)
        tensor = attribute(node, "value") if node and node.op_type == "Constant" else self.stored.get(name)
        return None if tensor is None else self.array(tensor)


def fixed_values(nodes: Any, known: set[str]) -> set[str]:
    """The values that depend on no input, given some that do not."""
    fixed = {"", *known}
    for node in nodes:
        if fixed.issuperset(node.input):
            fixed.update(node.output)
    return fixed
