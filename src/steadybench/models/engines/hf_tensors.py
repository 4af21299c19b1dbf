"""What a quantised model of transformers really holds: its size, its format and its weights' values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from steadybench.models.engines.runtime import Unreadable

DYNAMIC_INT8 = "int8"  # activations with a scale for each token, found as it runs
_PROBED_ROWS = 256


def _parts(value: Any) -> Iterator[Any]:
    """The plain tensors in it. torchao wraps them in one, and bitsandbytes hangs its scales on one."""
    import torch

    if isinstance(value, torch.Tensor) and hasattr(value, "__tensor_flatten__"):
        for name in value.__tensor_flatten__()[0]:
            yield from _parts(getattr(value, name))
    elif value is not None:
        yield from [value] if isinstance(value, torch.Tensor) else []
        for name in ("quant_state", "absmax", "state2", "SCB"):
            yield from _parts(getattr(value, name, None))


def size(values: Iterable[Any]) -> int:
    """In bytes, of memory that is counted once."""
    return sum({part.data_ptr(): part.nbytes for value in values for part in _parts(value)}.values())


def weight_bytes(model: Any, outline: Any) -> int:
    """Some libraries keep weights as buffers. Those that the plain model has too are no weights."""
    plain = dict(outline.named_buffers())
    buffers = [each for name, each in model.named_buffers() if name not in plain]
    return size([*model.parameters(), *buffers, *(vars(each).get("state") for each in model.modules())])


def lookup_bytes(model: Any) -> int:
    import torch

    head = getattr(model.get_output_embeddings(), "weight", None)
    tables = (each.weight for each in model.modules() if isinstance(each, torch.nn.Embedding))
    return size(table for table in tables if table is not head)


def _is_plain(weight: Any) -> bool:
    import torch

    wrapped = type(weight) not in (torch.nn.Parameter, torch.Tensor) or hasattr(weight, "__tensor_flatten__")
    return not wrapped and weight.is_floating_point() and weight.element_size() > 1


def quantised_share(model: Any, outline: Any) -> float:
    """Of the parameters."""
    held = dict(model.named_parameters(remove_duplicate=False))
    packed = (each for name, each in outline.named_parameters() if not _is_plain(held.get(name)))
    return sum(each.numel() for each in packed) / outline.num_parameters()


def wrapped_type(model: Any) -> str | None:
    """Of torchao's weights, such as int8."""
    kinds = set()
    for each in model.parameters():
        if hasattr(each, "qdata"):
            kind = str(getattr(each, "target_dtype", each.qdata.dtype)).removeprefix("torch.")
            kinds.add("int4" if "Int4" in type(each).__name__ else kind)
    return "+".join(sorted(kinds)) or None


def _rounds_to(layer: Any) -> str | None:
    weight = getattr(layer, "weight", None)
    if type(layer).__name__ == "Linear8bitLt":
        return DYNAMIC_INT8
    if type(layer).__name__.startswith(("FP8", "FbgemmFp8")):
        return "float8"
    if inputs := getattr(getattr(layer, "quantization_scheme", None), "input_activations", None):
        kind = f"{'int' if inputs.type == 'int' else 'float'}{inputs.num_bits}"
        return kind if inputs.dynamic else f"static {kind}"
    if getattr(weight, "act_quant_kwargs", None) or getattr(weight, "activation_quantization", None):
        if "Float8" in type(weight).__name__:
            return "float8"
        return DYNAMIC_INT8 if getattr(weight, "act_quant_scale", None) is None else "static int8"
    return None


def activations(model: Any) -> str | None:
    """What its layers round their inputs to, if anything."""
    return "+".join(sorted({kind for layer in model.modules() if (kind := _rounds_to(layer))})) or None


def dequantised(layer: Any, name: str, may_probe: bool) -> Any:
    """One of a layer's weights, in float32.

    A packing that only its kernel knows can be probed, by running the layer on the identity. That proves
    nothing of the kernel, unless the result is then compared with the original weights.
    """
    import torch

    weight: Any = getattr(layer, name, None)
    if _is_plain(weight):
        return weight.detach().float()
    if type(weight).__name__ in ("Params4bit", "Int8Params"):
        from transformers.integrations.bitsandbytes import dequantize_bnb_weight

        return dequantize_bnb_weight(weight, getattr(layer, "state", None)).detach().float()
    if "dequantize" in vars(type(weight)) and getattr(weight, "act_pre_scale", None) is None:
        return weight.dequantize().detach().float()
    if not may_probe:
        raise Unreadable("its weights are packed in a way that only their kernels read")
    identity = torch.eye(layer.in_features, dtype=weight.dtype, device=weight.device)
    with torch.no_grad():
        return torch.cat(
            [torch.nn.functional.linear(rows, weight) for rows in identity.split(_PROBED_ROWS)]
        ).T.float()
