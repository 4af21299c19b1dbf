"""Opens a graph in the library, and finds out in which type the library multiplies."""

from __future__ import annotations

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from steadybench.errors import SkipCase, Unsupported
from steadybench.measure.devices import Device
from steadybench.models.engines.onnxruntime.graph import Graph, attribute, numpy_type
from steadybench.models.engines.onnxruntime.inventory import INTEGER_PRODUCTS, Inventory

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_LEVELS = {"off": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_HEAVY = re.compile("MatMul|Gemm|Attention|MoE")
_FATAL_ONLY = 4  # errors are raised too
_ROUNDED_AWAY = 0.003  # beside a 1, in 8 bits


@dataclass(frozen=True)
class Sessions:
    device: Device
    graph_optimization: str = "all"
    accuracy_level: int | None = None
    spinning: bool = True
    prepacking: bool = True

    def require_provider(self) -> None:
        if _PROVIDERS[self.device.kind] not in ort.get_available_providers():
            raise SkipCase(
                "this build of ONNX Runtime has no CUDA provider: install onnxruntime-gpu in place of onnxruntime",
                transient=True,
            )
        if self.device.kind == "cuda":
            ort.preload_dlls()  # or it would not find the CUDA that pip installed

    def open(self, model: Any, folder: Path, optimised: Path | None = None) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.device.thread_count
        options.log_severity_level = _FATAL_ONLY
        level = _LEVELS[self.graph_optimization]
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
        entries = {
            "model_external_initializers_file_folder_path": str(folder),
            "intra_op.allow_spinning": str(int(self.spinning)),
            "disable_prepacking": str(int(not self.prepacking)),
        }
        if self.accuracy_level is not None:
            entries["qdq_matmulnbits_accuracy_level"] = str(self.accuracy_level)
        if self.device.kind == "cuda":
            entries["record_ep_graph_assignment_info"] = "1"
        for name, value in entries.items():
            options.add_session_config_entry(f"session.{name}", value)
        if optimised:
            options.optimized_model_filepath = str(optimised)
        provider = _PROVIDERS[self.device.kind]
        # With TensorFloat-32, which is on by default, float32 would not be float32.
        own = {"device_id": self.device.index, "use_tf32": 0} if self.device.kind == "cuda" else {}
        session = ort.InferenceSession(model.SerializeToString(), options, [(provider, own)])
        if session.get_providers()[0] != provider:
            raise SkipCase(
                "ONNX Runtime could not start its CUDA provider, and would have run on the CPU. "
                "Install the CUDA and cuDNN that it needs",
                transient=True,
            )
        if self.device.kind == "cuda" and (left := _heavy_on_cpu(session)):
            raise Unsupported(f"ONNX Runtime's CUDA provider would leave this graph's {left} to the CPU.")
        session.disable_fallback()
        session._model_bytes = None  # kept only for that fallback, and may hold every weight
        return session

    def compute_type(self, inventory: Inventory) -> tuple[str, int | None]:
        """With how many inputs share a scale, if they are quantised. What a graph asks for may not be granted."""
        graph, matrix = inventory.graph, inventory.usual
        node, source = matrix.node, graph.producers.get(matrix.node.input[0])
        if node.op_type in INTEGER_PRODUCTS or (source and source.op_type == "DequantizeLinear"):
            return "int8", 0
        kind = float_type(inventory)
        maker = graph.producers.get(matrix.value)
        if node.op_type == "MatMulNBits" and self._quantises(graph, node, attribute(node, "K"), kind):
            return "int8", attribute(node, "block_size")
        may_fuse = node.op_type == "MatMul" and maker and maker.op_type == "DequantizeLinear"
        if may_fuse and self._quantises(graph, node, matrix.tensor.dims[0], kind):
            return "int8", attribute(maker, "block_size") or 32  # the library's, where it makes the blocks
        if kind == TensorProto.FLOAT16 and self.device.kind == "cpu" and self._widens_float16():
            return "float32", None
        return numpy_type(kind).name, None

    def _quantises(self, graph: Graph, node: Any, width: int, kind: int) -> bool:
        """Runs the one product, to see whether small inputs beside a large one are lost."""
        nodes, tensors, names = [node], [], list(node.input[1:])
        for name in names:
            if name in graph.stored:
                tensors.append(graph.stored[name])
            elif name:
                nodes.insert(0, graph.producers[name])
                names += nodes[0].input
        model = _model(nodes, tensors, kind, graph.model.opset_import, graph.model.ir_version)
        inputs = np.zeros((1, 2, width), numpy_type(kind))
        inputs[0, 1, :16] = _ROUNDED_AWAY
        inputs[0, :, 0] = 1
        outputs = self.open(model, graph.folder).run(None, {node.input[0]: inputs})[0]
        return bool(np.array_equal(outputs[0, 0], outputs[0, 1]))

    def _widens_float16(self) -> bool:
        """A CPU without a float16 product gets casts around a float32 one."""
        weights = [numpy_helper.from_array(np.ones((64, 64), np.float16), "w")]
        product = helper.make_node("MatMul", ["x", "w"], ["y"])
        model = _model([product], weights, TensorProto.FLOAT16, [helper.make_opsetid("", 21)], 10)
        with tempfile.TemporaryDirectory() as name:
            optimised = Path(name, "optimised.onnx")
            replace(self, graph_optimization="basic").open(model, Path(name), optimised)
            return any(node.op_type == "Cast" for node in onnx.load(str(optimised)).graph.node)


def _heavy_on_cpu(session: Any) -> str:
    """Arithmetic on shapes belongs there."""
    parts = (
        part for part in session.get_provider_graph_assignment_info() if part.ep_name == _PROVIDERS["cpu"]
    )
    kinds = {node.op_type for part in parts for node in part.get_nodes()}
    return " and ".join(sorted(filter(_HEAVY.search, kinds)))


def float_type(inventory: Inventory) -> int:
    """That of the values between the layers, which the norms' weights have too."""
    stored = inventory.graph.stored
    node, floats = inventory.usual.node, (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
    maker = inventory.graph.producers.get(inventory.usual.value)
    names = [*node.input[1:], *(maker.input if maker else ()), *inventory.others]
    kinds = (stored[name].data_type for name in names if name in stored)
    return next((kind for kind in kinds if kind in floats), TensorProto.FLOAT)


def _model(nodes: list[Any], tensors: list[Any], kind: int, opsets: Any, ir_version: int) -> Any:
    ends = (
        [helper.make_tensor_value_info(name, kind, None)]
        for name in (nodes[-1].input[0], nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, "probe", next(ends), next(ends), tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
