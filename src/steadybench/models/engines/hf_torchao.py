"""Quantises a loaded model's linear layers with torchao, weights only, as transformers' own recipes do."""

from __future__ import annotations

from typing import Any

from steadybench.measure.devices import Device

_GROUP_SIZES = (128, 64, 32)  # weights that share an int4 scale; the first that divides a row is taken
_PACKED_ROWS = 16  # the int4 kernels take a multiple of this


def _config(dtype: str, layer: Any, device: Device) -> Any:
    """None if the layer's shape does not fit the format."""
    from torchao.quantization import Int4WeightOnlyConfig, Int8WeightOnlyConfig

    if dtype == "int8":
        return Int8WeightOnlyConfig()
    size = next((size for size in _GROUP_SIZES if layer.in_features % size == 0), None)
    if size is None or layer.out_features % _PACKED_ROWS:
        return None
    if device.kind == "cuda":  # the default packing needs a further library
        return Int4WeightOnlyConfig(group_size=size, int4_packing_format="tile_packed_to_4d")
    from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig

    return PrototypeInt4WeightOnlyConfig(group_size=size)


def _as_linear(layer: Any) -> Any:
    """GPT-2's Conv1D is a linear layer with its matrix transposed, and torchao would pass over it."""
    import torch

    linear = torch.nn.Linear(*layer.weight.shape, device="meta")
    linear.weight, linear.bias = torch.nn.Parameter(layer.weight.detach().T.contiguous()), layer.bias
    return linear


def quantise(model: Any, dtype: str, device: Device) -> Any:
    """All but the head. Layers go to the device one by one, so it never holds the whole model."""
    import torch
    from torchao.quantization import quantize_
    from transformers.pytorch_utils import Conv1D

    for name in [name for name, _ in model.named_modules()]:
        if isinstance(layer := model.get_submodule(name), Conv1D):
            model.set_submodule(name, layer := _as_linear(layer))
        is_plain = type(layer) is torch.nn.Linear and layer is not model.get_output_embeddings()
        if is_plain and (config := _config(dtype, layer, device)):
            quantize_(layer.to(device.torch), config)
    return model.to(device.torch)
